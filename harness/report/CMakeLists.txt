ckptcheck_library(report
  SOURCES
    classify_report.cpp diff_report.cpp fault_report.cpp inspect_report.cpp json_report.cpp outline.cpp progress.cpp
    read_progress.cpp style.cpp terminal.cpp
  PUBLIC ckptcheck_cases ckptcheck_inspect)
