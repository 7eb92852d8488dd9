# The emulation builds these same files.
set(sources cuda_backend.cpp elementwise.cu embedding.cu optimizer.cu rms_norm.cu softmax.cu)
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set(cuda_sources ${sources} PARENT_SCOPE)

if(NOT CMAKE_CUDA_COMPILER_LOADED)
  ckptcheck_library(backend_cuda SOURCES absent.cpp PUBLIC ckptcheck_backend)
  return()
endif()

ckptcheck_library(backend_cuda SOURCES ${sources} PUBLIC ckptcheck_backend PRIVATE CUDA::cudart_static CUDA::cublas)
target_compile_definitions(ckptcheck_backend_cuda PRIVATE CKPTCHECK_CUDA_NAME="cuda")
# Without fused multiply-adds, the kernels round as they do under the emulation.
target_compile_options(ckptcheck_backend_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;-lineinfo>"
  "$<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${CKPTCHECK_WERROR}>>:--Werror=all-warnings;-Xcompiler=-Wall,-Wextra,-Werror>")
# clang-tidy cannot follow nvcc's commands; it checks these files as the emulation compiles them.
set_target_properties(ckptcheck_backend_cuda PROPERTIES CUDA_STANDARD 17 EXPORT_COMPILE_COMMANDS OFF)

if(CKPTCHECK_TESTS)
  # It needs a device, so ci/gpu runs it and ctest does not.
  add_executable(cuda_backend_test EXCLUDE_FROM_ALL cuda_backend_test.cpp)
  add_dependencies(extras cuda_backend_test)
  target_link_libraries(cuda_backend_test PRIVATE ckptcheck_backend_cuda ckptcheck_backend_cpu GTest::gtest_main)
  set_target_properties(cuda_backend_test PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests EXPORT_COMPILE_COMMANDS OFF)
endif()
