ckptcheck_library(classify SOURCES aliases.cpp classify.cpp derive.cpp roles.cpp rules.cpp suggest.cpp
  PUBLIC ckptcheck_compare ckptcheck_transform)
ckptcheck_test(classify SOURCES derive_test.cpp LINK ckptcheck_classify)
