ckptcheck_library(trainer_cli SOURCES trainer_main.cpp PUBLIC ckptcheck_faults PRIVATE CLI11::CLI11)
target_compile_definitions(ckptcheck_trainer_cli PRIVATE CKPTCHECK_VERSION="${PROJECT_VERSION}")

add_executable(ckptcheck-trainer cpu_main.cpp)
target_link_libraries(ckptcheck-trainer PRIVATE ckptcheck_trainer_cli ckptcheck_backend_cpu)
ckptcheck_test(trainer SOURCES trainer_test.cpp LINK ckptcheck_launch ckptcheck_judge NEEDS ckptcheck-trainer)

add_executable(ckptcheck-trainer-cuda cuda_main.cpp)
target_link_libraries(ckptcheck-trainer-cuda PRIVATE ckptcheck_trainer_cli ckptcheck_backend_cuda)

if(TARGET ckptcheck_backend_emulated)
  add_executable(ckptcheck-trainer-cuda-emulated cuda_main.cpp)
  target_link_libraries(ckptcheck-trainer-cuda-emulated PRIVATE ckptcheck_trainer_cli ckptcheck_backend_emulated)
  ckptcheck_test(devices SOURCES devices_test.cpp LINK ckptcheck_launch ckptcheck_compare
    NEEDS programs ckptcheck-trainer-cuda-emulated)
endif()
