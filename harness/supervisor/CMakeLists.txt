ckptcheck_library(supervisor SOURCES orders.cpp PUBLIC ckptcheck_crash ckptcheck_isolate)

add_executable(ckptcheck-supervisor main.cpp tracer.cpp)
target_link_libraries(ckptcheck-supervisor PRIVATE ckptcheck_record ckptcheck_redirect ckptcheck_supervisor)
