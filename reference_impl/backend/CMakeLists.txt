ckptcheck_library(backend SOURCES buffer.cpp PUBLIC ckptcheck_tree)
ckptcheck_library(backend_cpu SOURCES cpu/cpu_backend.cpp cpu/kernels.cpp
  PUBLIC ckptcheck_backend PRIVATE PkgConfig::openblas)
