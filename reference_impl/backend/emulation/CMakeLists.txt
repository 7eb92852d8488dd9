find_library(CKPTCHECK_BOOST_CONTEXT NAMES libboost_context.a boost_context REQUIRED)

ckptcheck_library(emulation SOURCES blas.cpp memory.cpp streams.cpp threads.cpp PRIVATE ${CKPTCHECK_BOOST_CONTEXT})
target_include_directories(ckptcheck_emulation SYSTEM PUBLIC include)
# It switches fibers millions of times a step, so it stays fast, and uncounted, in a coverage build.
target_compile_options(ckptcheck_emulation PRIVATE -O3
  "$<$<CONFIG:Coverage>:-fno-coverage-mapping;-fno-profile-instr-generate>")

set(kernels ${cuda_sources})
list(FILTER kernels INCLUDE REGEX "\\.cu$")
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
ckptcheck_library(backend_emulated SOURCES ${cuda_sources} PUBLIC ckptcheck_backend PRIVATE ckptcheck_emulation)
target_compile_definitions(ckptcheck_backend_emulated PRIVATE "CKPTCHECK_CUDA_NAME=\"emulated cuda\"")
target_compile_options(ckptcheck_backend_emulated PRIVATE $<$<CONFIG:Coverage>:-O1>)

ckptcheck_test(emulation SOURCES emulation_test.cpp ../cuda/cuda_backend_test.cpp
  LINK ckptcheck_emulation ckptcheck_backend_emulated ckptcheck_backend_cpu)
