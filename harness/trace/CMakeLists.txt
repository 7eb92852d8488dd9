ckptcheck_library(trace_writer SOURCES writer.cpp PUBLIC ckptcheck_formats)
