ckptcheck_library(tree
  SOURCES dtype.cpp finding.cpp glob.cpp node.cpp tensor.cpp text.cpp tree.cpp value.cpp)
