#pragma once

#include "harness/suite/suite.h"

// A case's kept folder, which holds all that judging it again takes: docs/formats.md.
namespace ckptcheck {

// Adds the case, the trainer file and the controls that it shared with others.
void seal_case(const CaseResult& result, const Task& task, const Setup& setup, const SuiteOptions& options);

struct Rejudged {
  std::unique_ptr<Case> spec;  // which the suite points to
  SuiteResult suite;           // of this one case
  fs::path trainer_file;
  SuiteOptions options;
};

// Starts no trainer, and changes no file. Throws an Error if the folder is not a whole kept case.
Rejudged judge_kept_case(const fs::path& given);

}  // namespace ckptcheck
