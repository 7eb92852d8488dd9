ckptcheck_library(formats
  SOURCES
    checkpoint.cpp dcp.cpp disk.cpp encoding.cpp file.cpp folder.cpp gguf.cpp hash.cpp json.cpp manifest.cpp
    model_files.cpp npy.cpp open.cpp region.cpp safetensors.cpp shards.cpp spool.cpp text_errors.cpp toml.cpp
    torch.cpp unparsed.cpp zip.cpp
    pickle/length.cpp pickle/literal.cpp pickle/machine.cpp pickle/numpy.cpp pickle/object.cpp pickle/size.cpp
    pickle/python_type.cpp pickle/torch.cpp pickle/walk.cpp python_types.cpp replacement.cpp
  PUBLIC ckptcheck_secrets
  PRIVATE ckptcheck_header_libraries tomlplusplus::tomlplusplus PkgConfig::xxhash ZLIB::ZLIB)
ckptcheck_test(formats SOURCES formats_test.cpp open_test.cpp LINK ckptcheck_formats)
