ckptcheck_library(run
  SOURCES
    actual_cut.cpp best_checkpoints.cpp disk_space.cpp execute.cpp observations.cpp plan.cpp run_checks.cpp
    run_files.cpp runs.cpp stop_after_save.cpp workspace.cpp
  PUBLIC ckptcheck_case ckptcheck_crash ckptcheck_explain ckptcheck_launch Threads::Threads)
