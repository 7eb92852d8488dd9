ckptcheck_library(crash
  SOURCES cause.cpp fault_injection.cpp image.cpp journal.cpp object_changes.cpp operation.cpp recipe.cpp recording.cpp replay.cpp
    search.cpp
  PUBLIC ckptcheck_formats
  PRIVATE PkgConfig::xxhash)

ckptcheck_library(crash_recorder
  SOURCES record/calls.cpp record/io_uring.cpp record/laggards.cpp record/observer.cpp record/recorder.cpp
    record/tracee.cpp
  PUBLIC ckptcheck_crash ckptcheck_syscalls)

ckptcheck_test(crash SOURCES crash_test.cpp object_changes_test.cpp LINK ckptcheck_launch
  NEEDS ckptcheck-supervisor ckptcheck-trainer file_calls)
