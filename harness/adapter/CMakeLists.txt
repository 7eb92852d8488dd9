ckptcheck_library(adapter
  SOURCES adapter.cpp cause.cpp config.cpp findings.cpp merge.cpp merge_check.cpp model.cpp names.cpp plan.cpp recognise.cpp
    sample.cpp ties.cpp unused.cpp update.cpp
  PUBLIC ckptcheck_compare
  PRIVATE PkgConfig::re2)
# Lets the compiler vectorise comparisons of floats. No result changes.
set_source_files_properties(merge.cpp PROPERTIES COMPILE_OPTIONS -fno-trapping-math)
ckptcheck_test(adapter SOURCES adapter_test.cpp LINK ckptcheck_adapter)
