ckptcheck_library(train
  SOURCES accumulation.cpp adamw.cpp attributes.cpp checkpoint.cpp checkpoint_store.cpp commit.cpp data.cpp ema.cpp
          load.cpp loader.cpp loop.cpp observer.cpp preemption.cpp progress.cpp save.cpp settings.cpp
          shadow.cpp training.cpp
  PUBLIC ckptcheck_model ckptcheck_trace_writer Threads::Threads)
ckptcheck_test(training SOURCES options_test.cpp training_test.cpp
  LINK ckptcheck_train ckptcheck_backend_cpu ckptcheck_compare)

ckptcheck_benchmark(checkpoint LINK ckptcheck_train ckptcheck_backend_cpu)
ckptcheck_benchmark(step LINK ckptcheck_train ckptcheck_backend_cpu ckptcheck_backend_cuda)
