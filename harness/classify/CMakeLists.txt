ckptcheck_library(classify SOURCES aliases.cpp classify.cpp derive.cpp roles.cpp rules.cpp state_dict.cpp suggest.cpp
  PUBLIC ckptcheck_compare ckptcheck_transform)
ckptcheck_test(classify SOURCES derive_test.cpp state_dict_test.cpp LINK ckptcheck_classify)
