ckptcheck_library(cases
  SOURCES
    alter/alter.cpp alter/damage.cpp alter/edit.cpp
    best_checkpoints.cpp moved_cuts.cpp
    actual_cut.cpp case_file.cpp discover.cpp evidence.cpp execute.cpp expectations.cpp fault_matrix.cpp
    known_failures.cpp matrix.cpp observations.cpp plan.cpp room.cpp run_checks.cpp run_files.cpp run_spec.cpp runner.cpp runs.cpp
    step_ref.cpp stopper.cpp suite.cpp traced_load.cpp workspace.cpp
    crash/examination.cpp crash/ledger.cpp crash/likeness.cpp crash/offline.cpp crash/recoveries.cpp crash/sweep.cpp
    crash/write_errors.cpp
    expect/advice.cpp expect/agrees_with.cpp expect/complains.cpp expect/continues.cpp expect/course.cpp
    expect/continues_untraced.cpp expect/diagnose.cpp expect/differs_from.cpp expect/disturbed.cpp expect/explain.cpp expect/fails.cpp
    expect/final_checkpoint.cpp expect/forwards.cpp expect/history.cpp expect/keys.cpp expect/leaves.cpp
    expect/metadata.cpp expect/probed_cause.cpp expect/rejects.cpp expect/restores.cpp
    expect/resumes_samples_of.cpp expect/same_as.cpp expect/starts_after_step.cpp expect/status.cpp
    expect/survives.cpp expect/values.cpp
    kept_folder.cpp
  PUBLIC ckptcheck_classify ckptcheck_crash ckptcheck_launch ckptcheck_trace Threads::Threads)
ckptcheck_test(cases SOURCES case_file_test.cpp crash/survives_test.cpp runner_test.cpp saves_test.cpp LINK ckptcheck_cases
  NEEDS ckptcheck ckptcheck-supervisor ckptcheck-trainer file_calls)
