# CPack reads this once for each generator. The .deb depends on the system's libraries, and the archive brings its own.
if(CPACK_GENERATOR STREQUAL TGZ)
  list(GET CPACK_INSTALL_CMAKE_PROJECTS 0 build_folder)
  list(APPEND CPACK_INSTALL_CMAKE_PROJECTS "${build_folder}" ckptcheck libraries /)
endif()
