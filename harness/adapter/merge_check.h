#pragma once

#include "harness/adapter/config.h"
#include "harness/compare/diff.h"
#include "harness/tree/finding.h"

namespace ckptcheck::peft {

// A merged model held against its base and its adapter: docs/prove-an-export.md.
struct MergeCheck {
  Diff diff;  // A has the tensors that the merge starts from, and B has the merged model's
  Findings findings;
  fs::path folder;  // the adapter's
  LoraConfig config;
  std::size_t adapted = 0, saved = 0, untouched = 0;  // the tensors that were compared
  std::uint64_t updated = 0,
                visible = 0;  // elements of those that fit: with an update, and with one that shows

  Status status() const { return status_of(findings); }
};

// Of the options, it takes the subtrees and `ignore`. Throws an Error if it cannot repeat the merge.
MergeCheck check_merge(const fs::path& base, const fs::path& merged, const fs::path& adapter,
                       const DiffOptions& options, const Meter& meter = {});

}  // namespace ckptcheck::peft
