ckptcheck_library(case
  SOURCES
    alter/alter.cpp alter/damage.cpp alter/edit.cpp case_file.cpp matrix.cpp run_spec.cpp scope.cpp
    step_ref.cpp sweep.cpp
  PUBLIC ckptcheck_classify ckptcheck_launch ckptcheck_pin)
