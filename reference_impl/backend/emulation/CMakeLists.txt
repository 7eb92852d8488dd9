find_library(CKPTCHECK_BOOST_CONTEXT NAMES libboost_context.a boost_context REQUIRED)

ckptcheck_library(emulation SOURCES blas.cpp memory.cpp streams.cpp threads.cpp PRIVATE ${CKPTCHECK_BOOST_CONTEXT})
target_include_directories(ckptcheck_emulation SYSTEM PUBLIC include)
# It switches fibers millions of times a step, so it stays fast, and uncounted, in a coverage build.
target_compile_options(ckptcheck_emulation PRIVATE -O3)
string(REGEX REPLACE "--coverage|-fprofile-update=atomic" "" uncounted "${CMAKE_CXX_FLAGS_COVERAGE}")
set(CMAKE_CXX_FLAGS_COVERAGE ${uncounted})

set(kernels ${cuda_sources})
list(FILTER kernels INCLUDE REGEX "\\.cu$")
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
ckptcheck_library(backend_emulated SOURCES ${cuda_sources} PUBLIC ckptcheck_backend PRIVATE ckptcheck_emulation)
target_compile_definitions(ckptcheck_backend_emulated PRIVATE "CKPTCHECK_CUDA_NAME=\"emulated cuda\"")
target_compile_options(ckptcheck_backend_emulated PRIVATE $<$<CONFIG:Coverage>:--coverage -O1>)
target_link_options(ckptcheck_backend_emulated INTERFACE $<$<CONFIG:Coverage>:--coverage>)

ckptcheck_test(emulation SOURCES emulation_test.cpp ../cuda/cuda_backend_test.cpp
  LINK ckptcheck_emulation ckptcheck_backend_emulated ckptcheck_backend_cpu)
