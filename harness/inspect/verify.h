#pragma once

#include <set>

#include "harness/formats/checkpoint.h"
#include "harness/tree/finding.h"
#include "harness/tree/parallel.h"

namespace ckptcheck {

struct Verification {
  std::size_t checksums = 0;
  Findings findings;  // what is missing, unread, stale or not finite
  Words notes;        // what could not be checked, and what is not finite on purpose
};

// Reads everything. Throws an Error, naming the file, if a checksum does not hold, a rank's file is missing
// or something cannot be read. A caller who has read the tensors already gives the keys of those that are not
// finite, and the others are then not read for their values.
Verification verify(const Checkpoint& checkpoint, const Meter& meter = {},
                    const std::set<std::string>* non_finite = nullptr);

// The line that follows the status.
std::string summary_of(const Verification& verification);

}  // namespace ckptcheck
