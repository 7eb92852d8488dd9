ckptcheck_library(compare
  SOURCES compare.cpp component.cpp diff.cpp explain.cpp presets.cpp relation.cpp renames.cpp scan.cpp tally.cpp
    diff_summary.cpp jax_components.cpp quantised_pairs.cpp type_changes.cpp zero_pairs.cpp
  PUBLIC ckptcheck_formats
  PRIVATE PkgConfig::re2)
# Lets the compiler vectorise comparisons of floats. No result changes.
set_source_files_properties(scan.cpp PROPERTIES COMPILE_OPTIONS -fno-trapping-math)
ckptcheck_test(compare SOURCES compare_test.cpp diff_test.cpp presets_test.cpp type_changes_test.cpp
  LINK ckptcheck_compare)
ckptcheck_benchmark(diff LINK ckptcheck_compare ckptcheck_testing)

# The programs carry the presets.
file(GLOB files CONFIGURE_DEPENDS presets/*.toml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
foreach(file IN LISTS files)
  file(READ ${file} text)
  get_filename_component(name ${file} NAME)
  string(APPEND presets "{\"${name}\", R\"toml(${text})toml\"},\n")
endforeach()
configure_file(preset_files.h.in preset_files.h @ONLY)
target_include_directories(ckptcheck_compare PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
