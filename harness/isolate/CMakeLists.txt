ckptcheck_library(isolate
  SOURCES caches.cpp landlock.cpp overlays.cpp sandbox.cpp user_namespace.cpp view.cpp written_files.cpp
  PUBLIC ckptcheck_formats)

ckptcheck_library(redirect
  SOURCES redirect/calls.cpp redirect/listings.cpp redirect/redirector.cpp redirect/rewrite.cpp
  PUBLIC ckptcheck_isolate ckptcheck_syscalls)
