#pragma once

#include "harness/audit/history.h"

namespace ckptcheck::audit {

struct Restarts {
  Findings findings;  // a FAIL for each loss, and an INCONCLUSIVE for each suspect
  Words notes;        // the restarts that lost nothing
  Words not_checked;
};

// Finds the restarts that lost state. It is a pure function.
Restarts judge_restarts(const History& history);

}  // namespace ckptcheck::audit
