ckptcheck_library(sweep
  SOURCES
    examination.cpp offline.cpp recoveries.cpp sweep_tally.cpp write_errors.cpp
  PUBLIC ckptcheck_run)
