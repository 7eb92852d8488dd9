#pragma once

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
// or something cannot be read.
Verification verify(const Checkpoint& checkpoint, const Meter& meter = {});

// The line that follows the status.
std::string summary_of(const Verification& verification);

}  // namespace ckptcheck
