ckptcheck_library(inspect
  SOURCES completeness.cpp digest.cpp inventory.cpp non_finite.cpp ranks.cpp resume_files.cpp rivals.cpp subclasses.cpp survey.cpp verify.cpp
  PUBLIC ckptcheck_compare
  PRIVATE PkgConfig::re2)
