#pragma once

#include "harness/audit/row.h"
#include "harness/audit/run_logs.h"

// Which checkpoints descend from each other. Only those are compared.
namespace ckptcheck::audit {

struct Lineage {
  History history;
  Rows rows;  // one for each snapshot
};

// `series` are those of one run's folder, each with the oldest first. A last.pt joins the series beside it.
std::vector<Lineage> lineages_of(const std::vector<Rows>& series);

// Lightning resumes into a new folder, version_N. If `later` went on from `earlier`, this puts the
// checkpoints that it descends from before its own, and returns true. Each `start` is the first step that the
// folder's log has.
bool continue_lineage(Lineage& later, std::optional<std::int64_t> later_start, const Lineage& earlier,
                      std::optional<std::int64_t> earlier_start);

// Trainer's checkpoints each carry the log of the attempt that wrote them. Marks `newer` if the log of
// `older` is not the start of it, and otherwise frees that log and returns true.
bool share_trainers_log(Row& older, Row& newer, const std::vector<LoggedLoss>& log);

}  // namespace ckptcheck::audit
