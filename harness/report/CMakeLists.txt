ckptcheck_library(report SOURCES json_report.cpp progress.cpp terminal.cpp PUBLIC ckptcheck_cases)
