ckptcheck_library(judge
  SOURCES
    divergence.cpp harmless.cpp lost_state.cpp
  PUBLIC ckptcheck_record)
