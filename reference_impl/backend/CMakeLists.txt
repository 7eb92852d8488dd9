ckptcheck_library(backend SOURCES buffer.cpp PUBLIC ckptcheck_tree)
ckptcheck_library(backend_cpu SOURCES cpu/cpu_backend.cpp cpu/kernels.cpp cpu/gemm.cpp cpu/thread_pool.cpp
  PUBLIC ckptcheck_backend PRIVATE PkgConfig::openblas)
# These let its loops be vectorised, and change no result.
target_compile_options(ckptcheck_backend_cpu PRIVATE -fopenmp-simd -fno-math-errno -fno-trapping-math)
# Without inlining, each element would cost several calls.
target_compile_options(ckptcheck_backend_cpu PRIVATE $<$<CONFIG:Coverage>:-O1>)
ckptcheck_test(kernels SOURCES cpu/kernels_test.cpp LINK ckptcheck_backend_cpu)

add_subdirectory(cuda)
if(CKPTCHECK_TESTS AND CKPTCHECK_EMULATION)
  add_subdirectory(emulation)
endif()
