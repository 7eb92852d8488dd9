add_executable(ckptcheck annotate.cpp audit_command.cpp check_command.cpp discovery.cpp file_commands.cpp init_command.cpp
  judge_command.cpp main.cpp pin_command.cpp pinned_trainer.cpp rebuild_command.cpp run_command.cpp suite_setup.cpp)
target_link_libraries(ckptcheck PRIVATE ckptcheck_report CLI11::CLI11 PkgConfig::re2)
add_dependencies(ckptcheck ckptcheck-supervisor)
add_executable(ckptcheck::ckptcheck ALIAS ckptcheck)
set_target_properties(ckptcheck PROPERTIES CKPTCHECK_PROGRAM ${PROJECT_BINARY_DIR}/bin/ckptcheck)
target_compile_definitions(ckptcheck PRIVATE CKPTCHECK_VERSION="${PROJECT_VERSION}")

# The program finds its cases, the probe and the reference's trainer file in ../share/ckptcheck.
# Links keep them live.
set(share ${PROJECT_BINARY_DIR}/share/ckptcheck)
file(MAKE_DIRECTORY ${share})
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/cases ${share}/cases SYMBOLIC)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/harness/python ${share}/python SYMBOLIC)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/reference_impl ${share}/reference_impl SYMBOLIC)

ckptcheck_test(cli SOURCES as_saved_test.cpp cli_test.cpp fault_matrix_test.cpp file_commands_test.cpp
  judge_command_test.cpp moved_cuts_test.cpp own_folders_test.cpp report_folder_test.cpp rotation_test.cpp secrets_test.cpp
  text_limits_test.cpp unruly_test.cpp LINK ckptcheck_report NEEDS programs)
ckptcheck_test(upgrade SOURCES restarts_test.cpp upgrade_test.cpp LINK ckptcheck_launch NEEDS programs)
ckptcheck_test(isolation SOURCES isolation_test.cpp isolation_choice_test.cpp
               LINK ckptcheck_launch NEEDS ckptcheck file_calls forbid)
ckptcheck_test(disk SOURCES disk_test.cpp LINK ckptcheck_launch NEEDS ckptcheck)
ckptcheck_test(verify SOURCES folder_weights_test.cpp verify_test.cpp LINK ckptcheck_launch NEEDS ckptcheck)
ckptcheck_test(shards SOURCES subclasses_test.cpp zero_test.cpp LINK ckptcheck_launch ckptcheck_record NEEDS ckptcheck)
