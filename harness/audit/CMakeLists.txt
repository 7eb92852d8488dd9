ckptcheck_library(audit
  SOURCES
    activity.cpp audit.cpp best_score.cpp counters.cpp data_position.cpp draws.cpp facts.cpp file_groups.cpp first_lag.cpp
    history.cpp keys.cpp learning_rate.cpp lineage.cpp log_steps.cpp names.cpp order.cpp reading.cpp references.cpp repeats.cpp
    restarts.cpp run_logs.cpp runs.cpp saves.cpp scan.cpp selection.cpp siblings.cpp
  PUBLIC ckptcheck_inspect ckptcheck_record
  PRIVATE PkgConfig::re2)
ckptcheck_test(audit SOURCES restarts_test.cpp run_logs_test.cpp saves_test.cpp LINK ckptcheck_audit)
