ckptcheck_library(judge
  SOURCES
    acquittal.cpp census_differences.cpp census_values.cpp chance.cpp
    culprits.cpp divergence.cpp evaluations.cpp file_bounds.cpp file_noise.cpp file_pairs.cpp final_export.cpp
    idle_generators.cpp impact.cpp investigation.cpp judge.cpp judgement.cpp late_effects.cpp late_events.cpp launch.cpp
    live_state.cpp logs.cpp lost_state.cpp measured_noise.cpp noise.cpp noise_bounds.cpp
    ranks.cpp resharding.cpp restoration.cpp state_files.cpp steps.cpp suspects.cpp
    text_changes.cpp traces.cpp upgrade/baseline.cpp upgrade/inputs.cpp upgrade/last_save.cpp upgrade/losses.cpp
    upgrade/migration.cpp upgrade/notes.cpp upgrade/restored_state.cpp upgrade/saved_values.cpp upgrade/upgrade.cpp
    upgrade/variables.cpp
  PUBLIC ckptcheck_classify ckptcheck_record)
ckptcheck_test(judge
  SOURCES
    acquittal_test.cpp census_differences_test.cpp
    culprits_test.cpp evaluations_test.cpp file_pairs_test.cpp hearing_test.cpp impact_test.cpp
    investigation_test.cpp judge_test.cpp late_effects_test.cpp late_events_test.cpp launch_values_test.cpp
    live_state_test.cpp logged_losses_test.cpp noise_test.cpp noisy_files_test.cpp properties_test.cpp ranks_test.cpp resharding_test.cpp
    restoration_test.cpp settling_noise_test.cpp settling_test.cpp state_files_test.cpp traces_test.cpp
  LINK ckptcheck_judge)
ckptcheck_test(upgrade_judge
  SOURCES
    upgrade/baseline_test.cpp upgrade/inputs_test.cpp upgrade/last_save_test.cpp upgrade/losses_test.cpp
    upgrade/migration_test.cpp upgrade/restored_state_test.cpp upgrade/steps_test.cpp upgrade/variables_test.cpp
  LINK ckptcheck_judge)
ckptcheck_benchmark(judge LINK ckptcheck_judge)
