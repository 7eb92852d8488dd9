ckptcheck_library(faults
  SOURCES data.cpp faults.cpp files.cpp history.cpp optimizer.cpp preemption.cpp progress.cpp side_effects.cpp
    weights.cpp wrappers.cpp
  PUBLIC ckptcheck_train)
ckptcheck_test(faults SOURCES faults_test.cpp LINK ckptcheck_faults ckptcheck_launch)
