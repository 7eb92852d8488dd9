# The libraries behind the readers of Orbax, Flax and Keras, as the target ckptcheck_array_libraries.

pkg_check_modules(blosc REQUIRED IMPORTED_TARGET blosc)
pkg_check_modules(mpack REQUIRED IMPORTED_TARGET mpack)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd)
pkg_search_module(hdf5 REQUIRED IMPORTED_TARGET hdf5-serial hdf5)
add_library(ckptcheck_array_libraries INTERFACE)
target_link_libraries(ckptcheck_array_libraries INTERFACE PkgConfig::blosc PkgConfig::mpack PkgConfig::zstd)

# Debian's shared HDF5 loads curl and some thirty other libraries at every start, for a driver that we never use. The
# archive of release 1.10 leaves that driver out. Later releases always register it, so theirs would gain nothing.
find_library(CKPTCHECK_HDF5_ARCHIVE libhdf5.a HINTS ${hdf5_LIBRARY_DIRS})
find_library(CKPTCHECK_SZIP sz)
if(CKPTCHECK_HDF5_ARCHIVE AND CKPTCHECK_SZIP AND hdf5_VERSION VERSION_LESS 1.11)
  target_include_directories(ckptcheck_array_libraries SYSTEM INTERFACE ${hdf5_INCLUDE_DIRS})
  target_link_libraries(ckptcheck_array_libraries INTERFACE
    ${CKPTCHECK_HDF5_ARCHIVE} ${CKPTCHECK_SZIP} ZLIB::ZLIB Threads::Threads ${CMAKE_DL_LIBS})
  if(EXISTS /usr/share/doc/libhdf5-dev/copyright)
    file(REAL_PATH /usr/share/doc/libhdf5-dev/copyright ckptcheck_hdf5_licence)
  endif()
else()
  target_link_libraries(ckptcheck_array_libraries INTERFACE PkgConfig::hdf5)
endif()
