ckptcheck_library(launch
  SOURCES catalogue.cpp checkpoint_pattern.cpp command.cpp fork_servers.cpp frameworks.cpp isolation.cpp janitor.cpp
    log.cpp output_paths.cpp own_folder.cpp probe.cpp process.cpp process_tree.cpp processor.cpp shell_scripts.cpp
    signals.cpp slurm_command.cpp slurm_jobs.cpp srun.cpp subreaper.cpp temp_folders.cpp template.cpp trainer_file.cpp
  PUBLIC ckptcheck_compare ckptcheck_metrics ckptcheck_s3 ckptcheck_supervisor Threads::Threads
  PRIVATE ckptcheck_digest PkgConfig::re2 ${CMAKE_DL_LIBS})
# An instrumented trainer and the probe write their counts into the build folder.
target_compile_definitions(ckptcheck_launch PRIVATE $<$<CONFIG:Coverage>:CKPTCHECK_COVERAGE_FOLDER="${PROJECT_BINARY_DIR}">)
ckptcheck_test(launch SOURCES launch_test.cpp slurm_command_test.cpp LINK ckptcheck_launch)
