ckptcheck_library(formats
  SOURCES file.cpp hash.cpp json.cpp manifest.cpp open.cpp safetensors.cpp toml.cpp
  PUBLIC ckptcheck_tree
  PRIVATE nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus PkgConfig::xxhash)
ckptcheck_test(formats SOURCES formats_test.cpp LINK ckptcheck_formats)
