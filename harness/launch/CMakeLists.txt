ckptcheck_library(launch SOURCES command.cpp process.cpp trainer_file.cpp PUBLIC ckptcheck_formats)
ckptcheck_test(launch SOURCES launch_test.cpp LINK ckptcheck_launch)
