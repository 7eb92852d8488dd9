ckptcheck_library(train
  SOURCES adamw.cpp attributes.cpp checkpoint.cpp commit.cpp data.cpp load.cpp loader.cpp loop.cpp observer.cpp
          save.cpp settings.cpp training.cpp
  PUBLIC ckptcheck_model ckptcheck_trace_writer)
ckptcheck_test(training SOURCES training_test.cpp LINK ckptcheck_train ckptcheck_backend_cpu)

ckptcheck_benchmark(step LINK ckptcheck_train ckptcheck_backend_cpu ckptcheck_backend_cuda)
