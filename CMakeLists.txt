cmake_minimum_required(VERSION 3.25)
project(weft VERSION 0.1.0 LANGUAGES C CXX)

include(CMakeDependentOption)
option(WEFT_BUILD_COMPILER "Build the compiler library and vmcompile; without them, only .weft files run" ON)
cmake_dependent_option(WEFT_BUILD_TESTS "Build the tests and benchmarks" ON WEFT_BUILD_COMPILER OFF)
option(WEFT_BUILD_PYTHON "Build the Python package, in python/ of the build folder" OFF)
option(WEFT_WARNINGS_AS_ERRORS "Fail the build on a warning in Weft's source" OFF)
option(CMAKE_UNITY_BUILD "Compile several files as one, which halves the time of a full build" ON)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  message(FATAL_ERROR "Weft runs on x86-64 Linux; this is ${CMAKE_SYSTEM_PROCESSOR} ${CMAKE_SYSTEM_NAME}.")
endif()
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 50)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()
find_program(MOLD mold)
if(MOLD)
  add_link_options(-fuse-ld=mold)
endif()

find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_library(ZSTD zstd REQUIRED)
find_program(FLATC flatc REQUIRED)
find_program(LLVM_CONFIG NAMES llvm-config-19 REQUIRED)

# The static archives of LLVM's components, without Polly, which llvm-config lists but Debian ships apart.
function(weft_llvm_libraries variable)
  execute_process(COMMAND ${LLVM_CONFIG} --link-static --libfiles ${ARGN} OUTPUT_VARIABLE files
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(files UNIX_COMMAND "${files}")
  list(FILTER files EXCLUDE REGEX "Polly")
  set(${variable} ${files} ZLIB::ZLIB ${ZSTD} PARENT_SCOPE)
endfunction()
weft_llvm_libraries(LLVM_LOADER orcjit)
execute_process(COMMAND ${LLVM_CONFIG} --includedir OUTPUT_VARIABLE LLVM_INCLUDE OUTPUT_STRIP_TRAILING_WHITESPACE)

set(GENERATED ${PROJECT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${GENERATED}/vm/bytecode/executable_generated.h
  COMMAND ${FLATC} --cpp --cpp-std c++17 --gen-object-api -o ${GENERATED}/vm/bytecode
          ${PROJECT_SOURCE_DIR}/vm/bytecode/executable.fbs
  DEPENDS vm/bytecode/executable.fbs)
add_custom_target(weft_schema DEPENDS ${GENERATED}/vm/bytecode/executable_generated.h)

include_directories(${PROJECT_SOURCE_DIR} include)
include_directories(SYSTEM ${GENERATED} ${LLVM_INCLUDE})
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffunction-sections -fdata-sections
                    -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
add_compile_definitions(WEFT_VERSION="${PROJECT_VERSION}")
add_link_options(-Wl,--gc-sections -Wl,--as-needed -Wl,--build-id)

# A library of the files that match the patterns.
function(weft_library name kind)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_library(${name} ${kind} ${sources})
  add_dependencies(${name} weft_schema)
  set_target_properties(${name} PROPERTIES COMPILE_WARNING_AS_ERROR ${WEFT_WARNINGS_AS_ERRORS})
endfunction()

# For code that only builds and rewrites trees. It compiles in half the time, and runs about as fast.
set(LIGHTLY_OPTIMISED $<$<CONFIG:Release>:-O1>)

# Code without state of its own, which each binary may hold a copy of.
weft_library(weft_support STATIC vm/base/*.cpp vm/bytecode/*.cpp)
get_target_property(support_sources weft_support SOURCES)
list(FILTER support_sources EXCLUDE REGEX "/tensor\\.cpp$")
set_target_properties(weft_support PROPERTIES SOURCES "${support_sources}")

# The same for what the tools, C and Python build on the public interface.
weft_library(weft_bindings STATIC bindings/*.cpp reports/*.cpp)
target_link_libraries(weft_bindings PUBLIC weft_support ${CMAKE_DL_LIBS})

weft_library(weft_runtime_objects OBJECT vm/*.cpp vm/devices/*.cpp vm/base/tensor.cpp bindings/c/*.cpp)
target_link_libraries(weft_runtime_objects PUBLIC weft_bindings ${LLVM_LOADER} Threads::Threads)

set(libraries runtime)
set(tools vmrun)
if(WEFT_BUILD_COMPILER)
  weft_llvm_libraries(LLVM_COMPILER x86codegen passes)
  weft_library(weft_ir STATIC ir/*.cpp)
  target_link_libraries(weft_ir PUBLIC weft_support)
  weft_library(weft_compiler_objects OBJECT kernels/*.cpp kernels/*/*.cpp frontend/*/*.cpp
               frontend/onnx/ops/*.cpp passes/*.cpp passes/schedule/*.cpp compiler/*.cpp)
  target_compile_options(weft_compiler_objects PRIVATE ${LIGHTLY_OPTIMISED})
  target_link_libraries(weft_compiler_objects PUBLIC weft_ir ${LLVM_COMPILER} Threads::Threads ${CMAKE_DL_LIBS})
  list(APPEND libraries compiler)
  list(APPEND tools vmcompile)
endif()

# LLVM's symbols stay hidden, so that they cannot clash with another LLVM in the process.
foreach(part ${libraries})
  add_library(weft_${part} SHARED)
  target_link_libraries(weft_${part} PRIVATE weft_${part}_objects)
  target_link_options(weft_${part} PRIVATE -Wl,--exclude-libs,ALL -Wl,-Bsymbolic-functions)
  # Clang leaves a sanitizer's functions to the program.
  if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
    target_link_options(weft_${part} PRIVATE -Wl,--no-undefined)
  endif()
  # The runtime opens the compiler by name. Threads and handlers for fork outlive any dlclose.
  target_link_options(weft_${part} PRIVATE -Wl,-z,nodelete)
  set_target_properties(weft_${part} PROPERTIES EXPORT_NAME ${part} BUILD_RPATH $ORIGIN INSTALL_RPATH $ORIGIN)
endforeach()

weft_library(weft_tool_parts STATIC tools/*/*.cpp)
target_compile_options(weft_tool_parts PRIVATE ${LIGHTLY_OPTIMISED})
target_link_libraries(weft_tool_parts PUBLIC weft_bindings ZLIB::ZLIB)
foreach(tool ${tools})
  add_executable(${tool} tools/${tool}.cpp)
  target_link_libraries(${tool} PRIVATE weft_tool_parts weft_runtime)
  set_target_properties(${tool} PROPERTIES COMPILE_WARNING_AS_ERROR ${WEFT_WARNINGS_AS_ERRORS}
                                           INSTALL_RPATH $ORIGIN/../lib)
  if(WEFT_BUILD_COMPILER)
    add_dependencies(${tool} weft_compiler)
  endif()
endforeach()
if(WEFT_BUILD_COMPILER)
  target_link_libraries(weft_compiler PUBLIC weft_runtime)
endif()

# Here, so that a runtime-only build under ThreadSanitizer has it too.
add_executable(weft_traffic bench/traffic.cpp)
target_link_libraries(weft_traffic PRIVATE weft_runtime Threads::Threads)
if(NOT WEFT_BUILD_TESTS)
  set_target_properties(weft_traffic PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

include(cmake/install.cmake)
if(WEFT_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(WEFT_BUILD_TESTS)
  add_subdirectory(tests)
  add_subdirectory(bench)
  add_subdirectory(fuzz)
endif()
