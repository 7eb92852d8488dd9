add_subdirectory(metrics)
ckptcheck_library(trace_writer SOURCES writer.cpp PUBLIC ckptcheck_formats)
ckptcheck_library(record
  SOURCES
    metrics.cpp trace.cpp
  PUBLIC ckptcheck_compare ckptcheck_trace_writer)
ckptcheck_test(record SOURCES trace_test.cpp LINK ckptcheck_judge)
