# The driver bindings time a bare launch.
add_executable(weft_bench weft_bench.cpp ${PROJECT_SOURCE_DIR}/vm/devices/cuda_driver.cpp)
target_link_libraries(weft_bench PRIVATE weft_tool_parts weft_runtime Threads::Threads)
