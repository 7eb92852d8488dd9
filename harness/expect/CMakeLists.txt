ckptcheck_library(expect
  SOURCES
    adapts_to.cpp agrees_with.cpp complains.cpp continues.cpp continues_pin.cpp differs_from.cpp evidence.cpp
    expectations.cpp fails.cpp forwards.cpp keys.cpp later_saves.cpp leaves.cpp rejects.cpp restores.cpp
    resumes_samples_of.cpp same_as.cpp starts_after_step.cpp status.cpp survives.cpp traced_load.cpp tree_findings.cpp
    values.cpp written_files.cpp
  PUBLIC ckptcheck_sweep)
