ckptcheck_library(cases
  SOURCES
    alter/alter.cpp alter/damage.cpp alter/edit.cpp
    case_file.cpp discover.cpp evidence.cpp execute.cpp expectations.cpp matrix.cpp plan.cpp run_checks.cpp
    run_spec.cpp runner.cpp step_ref.cpp suite.cpp
    expect/agrees_with.cpp expect/continues.cpp expect/continues_untraced.cpp expect/differs_from.cpp
    expect/explain.cpp expect/fails.cpp expect/final_checkpoint.cpp
    expect/history.cpp expect/keys.cpp expect/rejects.cpp expect/restores.cpp expect/same_as.cpp
    expect/starts_after_step.cpp expect/status.cpp expect/values.cpp
  PUBLIC ckptcheck_classify ckptcheck_launch ckptcheck_trace Threads::Threads)
ckptcheck_test(cases SOURCES case_file_test.cpp runner_test.cpp LINK ckptcheck_cases NEEDS ckptcheck-trainer)
