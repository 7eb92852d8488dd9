ckptcheck_library(syscalls SOURCES filter.cpp stopped_call.cpp PUBLIC ckptcheck_formats PRIVATE PkgConfig::seccomp)
