ckptcheck_library(faults
  SOURCES attribute_not_forwarded.cpp faults.cpp lenient_load_drops_keys.cpp moments_dropped.cpp
          state_not_restored.cpp steps_skipped.cpp wrapper_never_compiles.cpp wrapper_prefix_leak.cpp
  PUBLIC ckptcheck_train)
