ckptcheck_library(inspect SOURCES digest.cpp survey.cpp verify.cpp PUBLIC ckptcheck_compare PRIVATE OpenSSL::Crypto)
