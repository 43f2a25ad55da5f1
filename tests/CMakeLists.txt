find_package(GTest REQUIRED)

function(weft_test_objects name)
  add_library(${name} OBJECT ${ARGN})
  # Tests are many and run briefly, so they are quicker unoptimised.
  target_compile_options(${name} PRIVATE -O0)
  target_compile_definitions(${name} PRIVATE WEFT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_link_libraries(${name} PUBLIC weft_tool_parts GTest::gmock_main)
endfunction()
file(GLOB of_runtime CONFIGURE_DEPENDS support/*.cpp vm/*.cpp bindings/*.cpp)
file(GLOB_RECURSE others CONFIGURE_DEPENDS *.cpp)
list(REMOVE_ITEM others ${of_runtime})
weft_test_objects(weft_runtime_tests ${of_runtime})
weft_test_objects(weft_other_tests ${others})

# The tests come last, so that an inline function that they share with Weft is the optimised copy.
add_executable(weft_tests)
target_link_libraries(weft_tests PRIVATE weft_runtime_objects weft_compiler_objects weft_runtime_tests weft_other_tests)
add_dependencies(weft_tests vmrun vmcompile)

# The runtime's tests under AddressSanitizer and UBSan. The compiler would take too long to build again.
set(sanitizers -fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all)
weft_library(weft_sanitized_runtime OBJECT ../vm/*.cpp ../vm/*/*.cpp ../bindings/*.cpp ../bindings/c/*.cpp)
set_target_properties(weft_sanitized_runtime PROPERTIES EXCLUDE_FROM_ALL ON COMPILE_WARNING_AS_ERROR OFF)
target_compile_options(weft_sanitized_runtime PRIVATE -Og -g1 -w ${sanitizers})
add_executable(weft_sanitized_tests EXCLUDE_FROM_ALL)
target_link_options(weft_sanitized_tests PRIVATE ${sanitizers})
target_link_libraries(weft_sanitized_tests PRIVATE weft_sanitized_runtime weft_compiler_objects weft_runtime_tests
                                                   ${LLVM_LOADER})
