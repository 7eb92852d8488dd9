ckptcheck_library(metrics
  SOURCES
    choose_columns.cpp column_names.cpp csv_log.cpp find_logs.cpp json_log.cpp logs.cpp pattern_log.cpp rows.cpp
    tensorboard_log.cpp
  PUBLIC ckptcheck_formats PRIVATE PkgConfig::re2 ${CKPTCHECK_CSV})
target_include_directories(ckptcheck_metrics SYSTEM PRIVATE
  ${CKPTCHECK_BOOST_INCLUDE} ${CKPTCHECK_CSV_INCLUDE} ${CKPTCHECK_PROTOZERO_INCLUDE})
ckptcheck_test(metrics SOURCES logs_test.cpp LINK ckptcheck_metrics)
