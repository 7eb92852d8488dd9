ckptcheck_library(fuzz_targets SOURCES targets.cpp
  PUBLIC ckptcheck_testing PRIVATE ckptcheck_metrics ckptcheck_report)
target_include_directories(ckptcheck_fuzz_targets SYSTEM PRIVATE ${CKPTCHECK_BOOST_INCLUDE})
ckptcheck_test(fuzz SOURCES replay_test.cpp LINK ckptcheck_fuzz_targets)

# Every build compiles the entry points, so that they are linted and do not rot.
add_library(ckptcheck_fuzz_entry OBJECT entry.cpp)
target_link_libraries(ckptcheck_fuzz_entry PUBLIC ckptcheck_fuzz_targets)
if(CKPTCHECK_FUZZ)
  add_executable(ckptcheck-fuzz)
  target_link_libraries(ckptcheck-fuzz PRIVATE ckptcheck_fuzz_entry)
  target_link_options(ckptcheck-fuzz PRIVATE -fsanitize=fuzzer)
endif()
