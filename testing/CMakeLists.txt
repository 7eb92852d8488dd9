ckptcheck_library(testing SOURCES archive.cpp caps.cpp ocdbt.cpp scratch.cpp
  PUBLIC ckptcheck_formats GTest::gmock PRIVATE ckptcheck_header_libraries ZLIB::ZLIB)
target_compile_definitions(ckptcheck_testing PRIVATE CKPTCHECK_CAPS=$<CONFIG:Release>
  CKPTCHECK_SOURCE_DIR="${PROJECT_SOURCE_DIR}" CKPTCHECK_BIN_DIR="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")

add_executable(file_calls file_calls.cpp)
set_target_properties(file_calls PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(file_calls PRIVATE ckptcheck_settings Threads::Threads)

add_executable(forbid forbid.cpp)
set_target_properties(forbid PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(forbid PRIVATE ckptcheck_settings PkgConfig::seccomp)

# These span several folders of the harness.
ckptcheck_test(jax_formats SOURCES jax_formats_test.cpp LINK ckptcheck_compare ckptcheck_launch NEEDS ckptcheck)
ckptcheck_test(limits SOURCES limits_test.cpp LINK ckptcheck_launch NEEDS ckptcheck)
ckptcheck_test(properties SOURCES properties_test.cpp LINK ckptcheck_compare ckptcheck_transform rapidcheck)
add_subdirectory(fuzz)
