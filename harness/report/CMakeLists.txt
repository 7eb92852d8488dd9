ckptcheck_library(report
  SOURCES
    audit_report.cpp causes.cpp check_report.cpp classify_report.cpp diff_report.cpp fault_report.cpp
    inspect_report.cpp json_report.cpp merge_report.cpp outline.cpp progress.cpp read_progress.cpp style.cpp
    terminal.cpp files/annotations.cpp files/digest.cpp files/divergence_figure.cpp files/files.cpp files/junit.cpp
    files/markdown.cpp files/markup.cpp files/page.cpp files/run_figure.cpp files/tables.cpp
  PUBLIC ckptcheck_adapter ckptcheck_audit ckptcheck_suite ckptcheck_discover ckptcheck_inspect
  PRIVATE PkgConfig::re2 pugixml::pugixml)
ckptcheck_test(report SOURCES causes_test.cpp suite_report_test.cpp LINK ckptcheck_report)

# The page carries its style and its script.
file(READ files/page.css style)
file(READ files/page.js script)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS files/page.css files/page.js)
configure_file(files/page_parts.h.in page_parts.h @ONLY)
target_include_directories(ckptcheck_report PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
