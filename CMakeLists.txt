cmake_minimum_required(VERSION 3.25)
project(ckptcheck VERSION 0.1.0 LANGUAGES CXX)

option(CKPTCHECK_TESTS "Build the unit tests and register the cases with ctest" ${PROJECT_IS_TOP_LEVEL})
option(CKPTCHECK_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)
find_package(tomlplusplus REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(openblas REQUIRED IMPORTED_TARGET openblas)
pkg_check_modules(re2 REQUIRED IMPORTED_TARGET re2)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

include(cmake/Targets.cmake)

if(CKPTCHECK_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  include(GoogleTest)
  include(cmake/CaseTests.cmake)
  add_subdirectory(testing)
endif()

add_subdirectory(harness)
add_subdirectory(reference_impl)

add_custom_target(programs DEPENDS ckptcheck ckptcheck-trainer)

if(CKPTCHECK_TESTS)
  # The reference has every option, so a skip is a mistake, and ctest would show it as green.
  ckptcheck_case_tests(${PROJECT_SOURCE_DIR}/cases --no-skip)
endif()
