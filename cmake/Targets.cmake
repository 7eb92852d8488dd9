# How the project's folders become targets.

find_program(CKPTCHECK_CCACHE ccache)
if(CKPTCHECK_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros ${CKPTCHECK_CCACHE})
endif()

# Settings that every target shares. Contraction is off so that a result's bits do not depend on whether the
# compiler fused a multiply with an add.
add_library(ckptcheck_settings INTERFACE)
target_include_directories(ckptcheck_settings INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(ckptcheck_settings INTERFACE fmt::fmt)
target_compile_options(ckptcheck_settings INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers;-ffp-contract=off;-pthread>"
  "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${CKPTCHECK_WERROR}>>:-Werror>"
  # GCC's flow analysis raises these falsely inside std::string and std::variant.
  "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict;-Wno-stringop-overflow;-Wno-array-bounds;-Wno-maybe-uninitialized;-Wno-dangling-reference>")

# Each source would otherwise spend about a second on the standard headers, and a test two more on GoogleTest's.
function(ckptcheck_precompiled name)
  set(source ${PROJECT_BINARY_DIR}/precompiled.cpp)
  file(CONFIGURE OUTPUT ${source} CONTENT "")
  add_library(ckptcheck_${name} STATIC ${source})
  target_link_libraries(ckptcheck_${name} PRIVATE ckptcheck_settings)
  target_precompile_headers(ckptcheck_${name} PRIVATE <algorithm> <array> <atomic> <chrono> <deque> <filesystem>
    <fstream> <functional> <future> <map> <memory> <mutex> <optional> <set> <span> <string> <thread> <unordered_map>
    <variant> <vector> <fmt/format.h> ${ARGN})
endfunction()
ckptcheck_precompiled(headers)
if(CKPTCHECK_TESTS)
  ckptcheck_precompiled(test_headers <gmock/gmock.h>)
  target_link_libraries(ckptcheck_test_headers PRIVATE GTest::gmock)
  target_compile_options(ckptcheck_test_headers PRIVATE -O0)
endif()

# ckptcheck_library(NAME SOURCES ... [PUBLIC ...] [PRIVATE ...]) makes the static library ckptcheck_NAME.
function(ckptcheck_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;PUBLIC;PRIVATE")
  add_library(ckptcheck_${name} STATIC ${arg_SOURCES})
  target_link_libraries(ckptcheck_${name} PUBLIC ckptcheck_settings ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  if(NOT name MATCHES "^backend")
    target_precompile_headers(ckptcheck_${name} REUSE_FROM ckptcheck_headers)
  endif()
endfunction()

# ckptcheck_test(NAME SOURCES ... LINK ... [NEEDS ...]) makes the GoogleTest program NAME_test, labelled "unit".
# NEEDS lists the programs that it starts.
function(ckptcheck_test name)
  if(NOT CKPTCHECK_TESTS)
    return()
  endif()
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK;NEEDS")
  add_executable(${name}_test ${arg_SOURCES})
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(${name}_test PRIVATE ckptcheck_testing ${arg_LINK} GTest::gtest_main)
  # Optimising test bodies costs more time than it saves.
  target_compile_options(${name}_test PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
  if(NOT name MATCHES "cuda|emulation")
    target_precompile_headers(${name}_test REUSE_FROM ckptcheck_test_headers)
  endif()
  if(arg_NEEDS)
    add_dependencies(${name}_test ${arg_NEEDS})
  endif()
  gtest_discover_tests(${name}_test TEST_PREFIX "unit/" DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
    NO_PRETTY_VALUES PROPERTIES LABELS unit)
endfunction()

# ckptcheck_benchmark(NAME LINK ...) makes the Google Benchmark program NAME_bench from NAME_bench.cpp.
function(ckptcheck_benchmark name)
  if(NOT CKPTCHECK_TESTS)
    return()
  endif()
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LINK")
  add_executable(${name}_bench ${name}_bench.cpp)
  set_target_properties(${name}_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(${name}_bench PRIVATE ${arg_LINK} benchmark::benchmark)
endfunction()
