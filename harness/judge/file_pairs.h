#pragma once

#include "harness/judge/trial.h"

// Which of a run's files is held against which of the control's, and whether it holds state.
namespace ckptcheck {

struct FilePair {
  std::string expected;               // its path among the control's files
  std::optional<std::string> actual;  // empty if the run has no such file
  bool is_last_checkpoint = false;
  std::optional<std::string> surplus;  // instead of `actual`: a further file of that family
};

// The last checkpoints first. Checkpoints that the resume only inherited are left out, and so are those that
// rotation removed because the stop saved one more.
std::vector<FilePair> pair_files(const Trial& trial);

// The same file among those of another execution, where a number in its name may differ.
const RunFile* counterpart(const FilePair& pair, const Record& control, const Record& other);

// The same, or else the most similar name, for a file that carries any random id.
const RunFile* likest(const FilePair& pair, const Record& control, const Record& other);

// With the keys that it would have at another path.
Contents open_as(const RunFile& file, const RunFile::Members& except, const std::string& path);

// The members of two folders that say nothing about training: logs, and what an earlier run left there.
RunFile::Members leftovers(const FilePair& pair, const Trial& trial);

// A state file holds tensors, is opened by a resume, or is written as part of a save. Any other is an output.
bool holds_state(const FilePair& pair, const Contents& actual, const Contents& expected, const Trial& trial,
                 const Policy& policy);

// JSON has only lists for weights. A history has another length after a resume, or differs in a few rows.
bool differ_like_tensors(const Contents& actual, const Contents& expected);

}  // namespace ckptcheck
