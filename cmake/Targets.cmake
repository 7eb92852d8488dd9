# How the project's folders become targets.

find_program(CKPTCHECK_CCACHE ccache)
if(CKPTCHECK_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Without these settings ccache passes over every source that uses a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros ${CKPTCHECK_CCACHE})
endif()

# Settings that every target shares. Contraction is off so that a result's bits do not depend on whether the
# compiler fused a multiply with an add.
add_library(ckptcheck_settings INTERFACE)
target_include_directories(ckptcheck_settings INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(ckptcheck_settings INTERFACE fmt::fmt)
target_compile_options(ckptcheck_settings INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers;-ffp-contract=off>"
  # Some libraries bring this flag, and a precompiled header serves only if it was compiled with it too.
  "$<$<COMPILE_LANGUAGE:CXX>:-pthread>"
  "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${CKPTCHECK_WERROR}>>:-Werror>"
  # GCC's flow analysis raises these falsely inside std::string and std::variant.
  "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict;-Wno-maybe-uninitialized;-Wno-dangling-reference>")
# With a date in it, each precompiled header would be new to ccache.
target_compile_options(ckptcheck_settings INTERFACE "$<$<COMPILE_LANG_AND_ID:CXX,Clang>:SHELL:-Xclang -fno-pch-timestamp>")
# A plain char has no sign on ARM64, and the tests run where it has one.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  target_compile_options(ckptcheck_settings INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-fsigned-char>)
endif()

# A release build optimises these folders fully, since they work on every byte, key or system call. The others mostly
# wait for trainers, and get -O1.
set(ckptcheck_hot_folders
  harness/adapter harness/audit harness/classify harness/compare harness/formats harness/inspect harness/isolate
  harness/secrets harness/supervisor
  harness/syscalls harness/transform harness/tree reference_impl/backend reference_impl/model reference_impl/train)

# The flags of each level of optimisation. Optimising test bodies costs more time than it saves.
set(ckptcheck_hot_flags "")
set(ckptcheck_cold_flags $<$<CONFIG:Release>:-O1>)
set(ckptcheck_test_flags -O0)

# Each source would otherwise spend about a second on the standard headers, and a test two more on GoogleTest's. Each
# level needs its own copy: GCC 12 accepts a header that was precompiled at another level, and may then crash.
function(ckptcheck_precompile level)
  if(CMAKE_DISABLE_PRECOMPILE_HEADERS)
    return()
  endif()
  set(target ckptcheck_${level}_headers)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/empty.cpp CONTENT "")
  add_library(${target} STATIC EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/empty.cpp)
  target_link_libraries(${target} PRIVATE ckptcheck_settings)
  target_compile_options(${target} PRIVATE ${ckptcheck_${level}_flags})
  target_precompile_headers(${target} PRIVATE <algorithm> <array> <atomic> <chrono> <cmath> <deque> <filesystem>
    <fstream> <functional> <future> <map> <memory> <mutex> <numeric> <optional> <set> <span> <string> <thread>
    <unordered_map> <variant> <vector> <fmt/core.h> ${ARGN})
endfunction()
ckptcheck_precompile(hot)
ckptcheck_precompile(cold)
if(CKPTCHECK_TESTS)
  ckptcheck_precompile(test <gmock/gmock.h>)
  if(TARGET ckptcheck_test_headers)
    target_link_libraries(ckptcheck_test_headers PRIVATE GTest::gmock)
  endif()
endif()

# Gives a target the flags and the precompiled header of a level. Call it once the target is complete: a target or a
# source with flags of its own must not get a header that was compiled without them.
function(ckptcheck_set_level target level)
  get_target_property(own_flags ${target} COMPILE_OPTIONS)
  target_compile_options(${target} BEFORE PRIVATE ${ckptcheck_${level}_flags})
  get_target_property(folder ${target} SOURCE_DIR)
  # The CUDA backend's folders change the language and the flags of their sources in other ways.
  if(own_flags OR folder MATCHES "/backend/(cuda|emulation)$" OR NOT TARGET ckptcheck_${level}_headers)
    return()
  endif()

  target_precompile_headers(${target} REUSE_FROM ckptcheck_${level}_headers)
  # std::string turns these off for its own code with pragmas, which GCC drops from a precompiled header. The preset
  # `warnings` has no such header, and so keeps them.
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    target_compile_options(${target} PRIVATE -Wno-array-bounds -Wno-stringop-overflow -Wno-stringop-overread)
  endif()
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder})
    get_source_file_property(own_flags ${source} DIRECTORY ${folder} COMPILE_OPTIONS)
    if(own_flags)
      set_source_files_properties(${source} DIRECTORY ${folder} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
    endif()
  endforeach()
endfunction()

# Sets the level of every target in a folder and below it.
function(ckptcheck_set_levels folder)
  list(JOIN ckptcheck_hot_folders "|" hot)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    if(type MATCHES "UTILITY|INTERFACE")
      continue()
    elseif(target MATCHES "_test$")
      ckptcheck_set_level(${target} test)
    elseif(folder MATCHES "^(${hot})(/|$)")
      ckptcheck_set_level(${target} hot)
    else()
      ckptcheck_set_level(${target} cold)
    endif()
    if(CKPTCHECK_UNITY)
      ckptcheck_join_sources(${target})
    endif()
  endforeach()

  get_directory_property(children DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(child IN LISTS children)
    cmake_path(RELATIVE_PATH child BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    ckptcheck_set_levels(${child})
  endforeach()
endfunction()

# ckptcheck_library(NAME SOURCES ... [PUBLIC ...] [PRIVATE ...]) makes the static library ckptcheck_NAME.
function(ckptcheck_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;PUBLIC;PRIVATE")
  add_library(ckptcheck_${name} STATIC ${arg_SOURCES})
  target_link_libraries(ckptcheck_${name} PUBLIC ckptcheck_settings ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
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
  if(arg_NEEDS)
    add_dependencies(${name}_test ${arg_NEEDS})
  endif()
  gtest_discover_tests(${name}_test TEST_PREFIX "unit/" DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
    NO_PRETTY_VALUES PROPERTIES LABELS unit)
endfunction()

# ckptcheck_benchmark(NAME LINK ...) makes the Google Benchmark program NAME_bench from NAME_bench.cpp. Only the
# target `extras` builds it.
function(ckptcheck_benchmark name)
  if(NOT CKPTCHECK_TESTS)
    return()
  endif()
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LINK")
  add_executable(${name}_bench EXCLUDE_FROM_ALL ${name}_bench.cpp)
  add_dependencies(extras ${name}_bench)
  set_target_properties(${name}_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(${name}_bench PRIVATE ${arg_LINK} benchmark::benchmark)
endfunction()
