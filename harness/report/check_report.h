#pragma once

#include "harness/discover/cuts.h"
#include "harness/report/report.h"

// What `ckptcheck check` prints: docs/command-line.md.
namespace ckptcheck {

// The `discovered` of its JSON.
Value to_value(const Discovered& discovered);

// What is known so far, and if no way to resume is, what was tried.
std::string discovered_text(const Discovered& discovered);

// What a PASS says nothing about, in whole sentences.
Words not_covered(const Discovered& discovered, const Cuts& cuts, const SuiteResult& suite);

// One line, printed as soon as the case is over.
std::string check_line(const CaseResult& result, const Cuts& cuts, bool colour);

// Each cause once or what a PASS did not cover, and then the verdict.
std::string check_closing_text(const SuiteResult& suite, const Words& uncovered, bool colour);

}  // namespace ckptcheck
