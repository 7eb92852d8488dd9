ckptcheck_library(compare SOURCES compare.cpp component.cpp PUBLIC ckptcheck_tree)
ckptcheck_test(compare SOURCES compare_test.cpp LINK ckptcheck_compare)
