ckptcheck_library(run
  SOURCES
    best_checkpoints.cpp blocked_save.cpp bucket.cpp command_line.cpp disk_budget.cpp disk_space.cpp execute.cpp
    experiment_log.cpp experiment_runs.cpp experiments.cpp file_list.cpp file_stops.cpp file_watch.cpp hearing.cpp in_place.cpp logs.cpp
    observations.cpp old_runs.cpp plan.cpp probe_settings.cpp run_checks.cpp run_cuts.cpp run_files.cpp run_result.cpp
    run_source.cpp runs.cpp shared_files.cpp signal_checks.cpp signal_watch.cpp stop_after_save.cpp stored_run.cpp workspace.cpp
  PUBLIC ckptcheck_case ckptcheck_crash ckptcheck_explain ckptcheck_launch Threads::Threads)
