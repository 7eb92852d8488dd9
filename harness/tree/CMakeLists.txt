ckptcheck_library(tree
  SOURCES
    assemble.cpp dequantise.cpp dtype.cpp finding.cpp glob.cpp layout.cpp limits.cpp load_report.cpp node.cpp packed.cpp
    parallel.cpp recode.cpp tensor.cpp text.cpp tree.cpp value.cpp
  PUBLIC Threads::Threads
  PRIVATE ckptcheck_header_libraries)
ckptcheck_test(tree SOURCES layout_test.cpp tree_test.cpp LINK ckptcheck_tree)
