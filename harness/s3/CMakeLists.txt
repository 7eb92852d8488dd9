ckptcheck_library(s3
  SOURCES address.cpp client.cpp credentials.cpp http.cpp object_reader.cpp proxy.cpp s3_store.cpp scratch.cpp
    session.cpp settings.cpp
  PUBLIC ckptcheck_formats
  PRIVATE CURL::libcurl OpenSSL::Crypto PkgConfig::re2 pugixml::pugixml Threads::Threads)
ckptcheck_test(s3 SOURCES s3_test.cpp LINK ckptcheck_s3)
