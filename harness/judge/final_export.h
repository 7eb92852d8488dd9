#pragma once

#include "harness/judge/file_pairs.h"

// A script with no trace may end some steps after its last checkpoint. Only an export then shows how it
// ended.
namespace ckptcheck {

// Whether the last run and its control both wrote their weights to a file after their last step.
bool ends_with_an_export(const std::vector<FilePair>& pairs, const Trial& trial, const Policy& policy);

// A script that saves by the clock makes all its steps, and still saves after others than the control did.
bool is_of_another_step(const FilePair& pair, const Trial& trial);

// A float, or the first elements of a tensor of them.
std::vector<double> floats_in(const Leaf& leaf);

}  // namespace ckptcheck
