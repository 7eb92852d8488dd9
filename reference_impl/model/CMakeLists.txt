ckptcheck_library(model
  SOURCES compiled.cpp config.cpp llama.cpp parameter.cpp pass.cpp rope.cpp trunk.cpp wrapper.cpp
  PUBLIC ckptcheck_backend)
