ckptcheck_library(pin SOURCES paths.cpp pin.cpp PUBLIC ckptcheck_judge PRIVATE PkgConfig::re2)
ckptcheck_test(pin SOURCES paths_test.cpp LINK ckptcheck_pin)
