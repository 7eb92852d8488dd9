ckptcheck_library(secrets SOURCES escapes.cpp forms.cpp names.cpp secrets.cpp sources.cpp
  PUBLIC ckptcheck_tree PRIVATE PkgConfig::re2)
ckptcheck_test(secrets SOURCES secrets_test.cpp LINK ckptcheck_secrets)
