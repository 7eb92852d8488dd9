ckptcheck_library(train
  SOURCES adamw.cpp attributes.cpp checkpoint.cpp commit.cpp data.cpp load.cpp loader.cpp loop.cpp observer.cpp
          save.cpp settings.cpp training.cpp
  PUBLIC ckptcheck_model ckptcheck_trace_writer)
ckptcheck_test(training SOURCES training_test.cpp LINK ckptcheck_train ckptcheck_backend_cpu)

if(CKPTCHECK_TESTS)
  find_package(benchmark REQUIRED)
  add_executable(step_bench step_bench.cpp)
  target_link_libraries(step_bench PRIVATE ckptcheck_train ckptcheck_backend_cpu ckptcheck_backend_cuda benchmark::benchmark)
  set_target_properties(step_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endif()
