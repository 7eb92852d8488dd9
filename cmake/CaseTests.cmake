# ckptcheck_case_tests(FOLDER [FLAG ...] [EXCEPT FAMILY ...]) makes each case under FOLDER a test, labelled with
# its family.
function(ckptcheck_case_tests CKPTCHECK_CASES)
  set(CKPTCHECK_PROGRAM ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/ckptcheck)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" EXCEPT)
  set(CKPTCHECK_CASE_FLAGS ${arg_UNPARSED_ARGUMENTS})
  set(CKPTCHECK_EXCLUDED ${arg_EXCEPT})
  set(script ${CMAKE_CURRENT_BINARY_DIR}/CaseTests.cmake)
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/CaseTests.cmake.in ${script} @ONLY)
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${script})
endfunction()
