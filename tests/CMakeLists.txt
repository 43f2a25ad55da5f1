find_package(GTest REQUIRED)

file(GLOB_RECURSE tests CONFIGURE_DEPENDS *.cpp)
add_library(weft_test_objects OBJECT ${tests})
# Tests are many and run briefly, so they are quicker unoptimised.
target_compile_options(weft_test_objects PRIVATE -O0)
set_target_properties(weft_test_objects PROPERTIES UNITY_BUILD_BATCH_SIZE 30)
target_compile_definitions(weft_test_objects PRIVATE WEFT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(weft_test_objects PUBLIC weft_tool_parts GTest::gmock_main)
# For tests/support/faults.cpp.
target_link_options(weft_test_objects INTERFACE -Wl,--wrap=aligned_alloc)

# The tests come last, so that an inline function that they share with Weft is the optimised copy.
add_executable(weft_tests)
target_link_libraries(weft_tests PRIVATE weft_runtime_objects weft_compiler_objects weft_test_objects)
add_dependencies(weft_tests vmrun vmcompile)

# The same tests on a copy of Weft under AddressSanitizer and UBSan. Checks are calls, which compile faster.
set(sanitizers -fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all)
function(weft_sanitized_copy name)
  set(files)
  foreach(part ${ARGN})
    get_target_property(sources ${part} SOURCES)
    list(APPEND files ${sources})
  endforeach()
  weft_library(${name} OBJECT ${files})
  set_target_properties(${name} PROPERTIES EXCLUDE_FROM_ALL ON COMPILE_WARNING_AS_ERROR OFF)
  target_compile_options(${name} PRIVATE -Og -g1 -w ${sanitizers}
                                         $<$<CXX_COMPILER_ID:GNU>:--param=asan-instrumentation-with-call-threshold=0>)
endfunction()
weft_sanitized_copy(weft_sanitized_runtime weft_support weft_bindings weft_runtime_objects weft_tool_parts)
weft_sanitized_copy(weft_sanitized_compiler weft_ir weft_compiler_objects)
# These would add to its long build, and it does little arithmetic on pointers. `make test-sanitizers` has them.
target_compile_options(weft_sanitized_compiler PRIVATE -fno-sanitize=null,alignment,object-size,pointer-overflow)
add_executable(weft_sanitized_tests EXCLUDE_FROM_ALL)
target_link_options(weft_sanitized_tests PRIVATE ${sanitizers})
target_link_libraries(weft_sanitized_tests PRIVATE weft_sanitized_runtime weft_sanitized_compiler weft_test_objects
                                                   ${LLVM_COMPILER} ${LLVM_LOADER})
add_dependencies(weft_sanitized_tests vmrun vmcompile)
