ckptcheck_library(classify SOURCES classify.cpp rules.cpp PUBLIC ckptcheck_transform)
