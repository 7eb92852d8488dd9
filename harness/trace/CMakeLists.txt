ckptcheck_library(trace_writer SOURCES writer.cpp PUBLIC ckptcheck_formats)
ckptcheck_library(trace SOURCES divergence.cpp harmless.cpp lost_state.cpp metrics.cpp trace.cpp
  PUBLIC ckptcheck_compare ckptcheck_trace_writer)
ckptcheck_test(trace SOURCES trace_test.cpp LINK ckptcheck_trace)
