ckptcheck_library(transform SOURCES convert.cpp operation.cpp pattern.cpp program.cpp steps.cpp transform.cpp
  PUBLIC ckptcheck_tree PRIVATE PkgConfig::re2)
ckptcheck_test(transform SOURCES transform_test.cpp LINK ckptcheck_transform)
