ckptcheck_library(launch
  SOURCES catalogue.cpp checkpoint_pattern.cpp command.cpp fork_servers.cpp frameworks.cpp janitor.cpp keeper.cpp
    log.cpp probe.cpp process.cpp process_tree.cpp template.cpp trainer_file.cpp
  PUBLIC ckptcheck_compare Threads::Threads
  PRIVATE ${CMAKE_DL_LIBS})
ckptcheck_test(launch SOURCES launch_test.cpp LINK ckptcheck_launch)
