ckptcheck_library(formats
  SOURCES
    checkpoint.cpp crc.cpp dcp.cpp disk.cpp encoding.cpp file.cpp folder.cpp gguf.cpp hash.cpp inflate_cache.cpp
    json.cpp manifest.cpp model_files.cpp npy.cpp open.cpp python_types.cpp region.cpp replacement.cpp rewrite.cpp
    reflink.cpp safetensors.cpp shards.cpp store.cpp text_errors.cpp toml.cpp torch.cpp unparsed.cpp zip.cpp pickle/length.cpp
    pickle/literal.cpp pickle/numpy.cpp pickle/object.cpp pickle/python_type.cpp pickle/rewrite.cpp pickle/size.cpp
    pickle/torch.cpp pickle/unpickler.cpp pickle/walk.cpp
    quantised.cpp pickle/dtensor.cpp pickle/settings.cpp pickle/subclasses.cpp pickle/torchao.cpp ranks/items.cpp
    ranks/layouts.cpp ranks/merge.cpp ranks/placement.cpp zero/consolidate.cpp zero/partitions.cpp zero/saves.cpp
    array_type.cpp msgpack.cpp chunks/decompressed.cpp chunks/decompressor.cpp chunks/grid.cpp keras/hdf5.cpp
    keras/hdf5_driver.cpp keras/hdf5_walk.cpp keras/keras.cpp keras/parser_process.cpp orbax/commit.cpp orbax/ocdbt.cpp
    orbax/pytree.cpp orbax/zarr.cpp
  PUBLIC ckptcheck_secrets
  PRIVATE OpenSSL::Crypto ckptcheck_header_libraries tomlplusplus::tomlplusplus PkgConfig::re2 PkgConfig::xxhash ZLIB::ZLIB
    ckptcheck_array_libraries)
ckptcheck_test(formats SOURCES formats_test.cpp open_test.cpp chunks/decompressed_test.cpp keras/parser_process_test.cpp
  LINK ckptcheck_formats)
if(CKPTCHECK_FUZZ)
  set_property(SOURCE json.cpp APPEND PROPERTY COMPILE_OPTIONS -fsanitize-ignorelist=${PROJECT_SOURCE_DIR}/testing/fuzz/ignorelist.txt)
endif()
