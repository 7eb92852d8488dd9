#pragma once

#include "harness/expect/history.h"

namespace ckptcheck {

// Names the root causes in the probe's trace, and leaves out what follows from them. The run at `link` of the
// chain resumed after `cut` updates, without `lost`, and `causes` are the first differences after that.
Findings explain_probed(HistoryCheck& check, std::size_t link, std::int64_t cut, Divergences lost,
                        Divergences causes);

}  // namespace ckptcheck
