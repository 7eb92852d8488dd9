ckptcheck_library(tree
  SOURCES dtype.cpp finding.cpp glob.cpp load_report.cpp node.cpp tensor.cpp text.cpp tree.cpp value.cpp)
ckptcheck_test(tree SOURCES tree_test.cpp LINK ckptcheck_tree)
