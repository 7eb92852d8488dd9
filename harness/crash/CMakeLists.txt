ckptcheck_library(crash
  SOURCES cause.cpp image.cpp journal.cpp operation.cpp orders.cpp recipe.cpp recording.cpp replay.cpp search.cpp
  PUBLIC ckptcheck_formats
  PRIVATE PkgConfig::xxhash)

add_executable(ckptcheck-record
  record/calls.cpp record/main.cpp record/observer.cpp record/queues.cpp record/tracee.cpp record/tracer.cpp)
target_link_libraries(ckptcheck-record PRIVATE ckptcheck_crash PkgConfig::seccomp)

ckptcheck_test(crash SOURCES crash_test.cpp LINK ckptcheck_crash ckptcheck_launch
  NEEDS ckptcheck-record ckptcheck-trainer file_calls)
