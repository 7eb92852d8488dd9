ckptcheck_library(discover
  SOURCES
    cuts.cpp discover.cpp discovered.cpp length.cpp observation.cpp resume_candidates.cpp resume_evidence.cpp
    resume_search.cpp saves.cpp side_optimizers.cpp sightings.cpp signal_choice.cpp step_lines.cpp trials.cpp
  PUBLIC ckptcheck_expect
  PRIVATE PkgConfig::re2)
ckptcheck_test(discover SOURCES discover_test.cpp LINK ckptcheck_discover)
