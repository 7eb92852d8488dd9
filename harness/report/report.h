#pragma once

#include "harness/suite/suite.h"

namespace ckptcheck {

// A finished suite, and how it was started.
struct Report {
  const SuiteResult& suite;
  fs::path trainer_file;
  Words program;  // the command, up to and including `run`, and any words with which it made its cases
  Words flags;    // those that change a verdict

  // A shell line that runs this one case again, or the whole command that made it.
  std::string rerun(const CaseResult& result) const {
    Words words = program;
    const std::string file = result.spec->file.string();
    if (!result.spec->is_generated) words.push_back(file.starts_with('-') ? "./" + file : file);
    if (!result.spec->is_generated && result.spec->name.find('@') != std::string::npos)
      words.insert(words.end(), {"--only", result.spec->name});
    words.insert(words.end(), flags.begin(), flags.end());
    if (result.seed) words.insert(words.end(), {"--seeds", std::to_string(*result.seed)});
    return shell_line(words);
  }
};

// A known failure has the status SKIP too, but it ran.
inline bool was_skipped(const CaseResult& result) {
  return result.status == Status::kSkip && !result.known_failure;
}

// How many cases have each status.
inline std::map<Status, int> count_statuses(const SuiteResult& suite) {
  std::map<Status, int> counts;
  for (const CaseResult& each : suite.cases) ++counts[each.status];
  return counts;
}

}  // namespace ckptcheck
