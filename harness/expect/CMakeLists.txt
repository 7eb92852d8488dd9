ckptcheck_library(expect
  SOURCES
    agrees_with.cpp complains.cpp continues.cpp continues_untraced.cpp diagnose.cpp differs_from.cpp
    evidence.cpp expectations.cpp explain.cpp fails.cpp final_checkpoint.cpp forwards.cpp history.cpp keys.cpp
    leaves.cpp metadata.cpp rejects.cpp restores.cpp resumes_samples_of.cpp same_as.cpp starts_after_step.cpp
    status.cpp survives.cpp traced_load.cpp values.cpp
  PUBLIC ckptcheck_sweep)
