# ckptcheck_add_cases(CASES [TRAINER FILE] [PREFIX TEXT] [ARGS FLAG...] [EXCEPT FAMILY...] [CATCHES]) makes each case
# a test: docs/ci.md.
function(ckptcheck_add_cases cases)
  cmake_parse_arguments(PARSE_ARGV 1 arg CATCHES "TRAINER;PREFIX" "ARGS;EXCEPT")
  if(DEFINED arg_UNPARSED_ARGUMENTS OR DEFINED arg_KEYWORDS_MISSING_VALUES)
    message(FATAL_ERROR "ckptcheck_add_cases: cannot use \"${arg_UNPARSED_ARGUMENTS}${arg_KEYWORDS_MISSING_VALUES}\"; "
      "expected CASES [TRAINER FILE] [PREFIX TEXT] [ARGS FLAG...] [EXCEPT FAMILY...] [CATCHES]")
  endif()

  # An unset variable must not choose the reference, or the whole folder.
  if(cases STREQUAL "" OR ("TRAINER" IN_LIST ARGV AND "${arg_TRAINER}" STREQUAL ""))
    message(FATAL_ERROR "ckptcheck_add_cases: the cases or the TRAINER is empty")
  endif()

  get_filename_component(path "${cases}" ABSOLUTE)
  if(DEFINED arg_TRAINER)
    get_filename_component(trainer "${arg_TRAINER}" ABSOLUTE)
    string(REPLACE ";" "\\;" trainer "${trainer}")
    string(APPEND arg_ARGS ";--trainer;${trainer}")
  endif()
  get_target_property(program ckptcheck::ckptcheck CKPTCHECK_PROGRAM)
  if(NOT program)
    get_target_property(program ckptcheck::ckptcheck LOCATION)
  endif()

  string(MD5 name "${cases} ${arg_PREFIX} ${arg_ARGS}")
  set(script "${CMAKE_CURRENT_BINARY_DIR}/ckptcheck-cases-${name}.cmake")
  configure_file("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/ListCases.cmake.in" "${script}" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES "${script}")
endfunction()
