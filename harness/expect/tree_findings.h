#pragma once

#include "harness/expect/evidence.h"
#include "harness/explain/findings.h"

// What the expectations on trees and traces share.
namespace ckptcheck {

// Throws Unproven if the run wrote none.
const Trace& trace_of(const Record& run);

// Throws Unproven if the tree holds a file whose keys we cannot see.
void require_visible_keys(const Tree& tree, const View& view);

// A FAIL about a difference between two trees, labelled with the component that its first key suggests.
Finding difference_finding(std::string code, std::string message, const Differences& differences,
                           const View& view);

}  // namespace ckptcheck
