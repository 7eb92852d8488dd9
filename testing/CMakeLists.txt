ckptcheck_library(testing SOURCES archive.cpp scratch.cpp PUBLIC ckptcheck_formats GTest::gmock PRIVATE ZLIB::ZLIB)
target_compile_definitions(ckptcheck_testing PRIVATE
  CKPTCHECK_SOURCE_DIR="${PROJECT_SOURCE_DIR}" CKPTCHECK_BIN_DIR="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
