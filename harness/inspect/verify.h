#pragma once

#include "harness/formats/checkpoint.h"
#include "harness/tree/finding.h"
#include "harness/tree/parallel.h"

namespace ckptcheck {

struct Verification {
  std::size_t checksums = 0;
  Findings findings;  // NaN and infinity
  Words notes;        // what could not be checked, and what is not finite on purpose
};

// Reads everything. Throws an Error, naming the file, if a checksum does not hold or something cannot be
// read.
Verification verify(const Checkpoint& checkpoint, const Meter& meter = {});

}  // namespace ckptcheck
