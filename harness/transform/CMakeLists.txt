ckptcheck_library(transform SOURCES operation.cpp pattern.cpp transform.cpp
  PUBLIC ckptcheck_tree PRIVATE PkgConfig::re2)
ckptcheck_test(transform SOURCES transform_test.cpp LINK ckptcheck_transform)
