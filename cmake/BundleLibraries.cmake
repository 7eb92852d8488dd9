# Runs at install time: copies the libraries that `programs` need, but for those of the C and C++ runtimes.
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${programs} RESOLVED_DEPENDENCIES_VAR libraries
  PRE_EXCLUDE_REGEXES [[^ld-linux]] [[^lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so]])

foreach(library IN LISTS libraries)
  # A wheel cannot hold links, so each file takes the name by which it is loaded.
  get_filename_component(name "${library}" NAME)
  get_filename_component(real "${library}" REALPATH)
  file(INSTALL "${real}" DESTINATION "${CMAKE_INSTALL_PREFIX}/lib/ckptcheck" RENAME "${name}")

  get_filename_component(real_name "${real}" NAME)
  execute_process(COMMAND dpkg-query --search "*/${real_name}" OUTPUT_VARIABLE owner ERROR_QUIET)
  string(REGEX MATCH "^[^:]+" package "${owner}")
  if(package AND EXISTS "/usr/share/doc/${package}/copyright")
    get_filename_component(licence "/usr/share/doc/${package}/copyright" REALPATH)
    file(INSTALL "${licence}" DESTINATION "${CMAKE_INSTALL_PREFIX}/share/doc/ckptcheck/bundled" RENAME "${package}")
  endif()
endforeach()
