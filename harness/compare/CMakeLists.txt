ckptcheck_library(compare
  SOURCES compare.cpp component.cpp diff.cpp explain.cpp relation.cpp renames.cpp scan.cpp tally.cpp
  PUBLIC ckptcheck_formats)
# Lets the compiler vectorise comparisons of floats. No result changes.
set_source_files_properties(scan.cpp PROPERTIES COMPILE_OPTIONS -fno-trapping-math)
ckptcheck_test(compare SOURCES compare_test.cpp diff_test.cpp LINK ckptcheck_compare)
ckptcheck_benchmark(diff LINK ckptcheck_compare ckptcheck_testing)
