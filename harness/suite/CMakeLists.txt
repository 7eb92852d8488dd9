ckptcheck_library(suite
  SOURCES
    fault_matrix.cpp find_cases.cpp kept_case.cpp kept_folder.cpp known_failures.cpp make_pin.cpp moved_cuts.cpp
    pin_files.cpp runner.cpp suite.cpp upgrade_case.cpp
  PUBLIC ckptcheck_expect)
ckptcheck_test(suite SOURCES case_file_test.cpp runner_test.cpp saves_test.cpp survives_test.cpp LINK ckptcheck_suite
  NEEDS ckptcheck ckptcheck-supervisor ckptcheck-trainer file_calls)
