#pragma once

#include "harness/report/report.h"

// The objects that --json prints: docs/command-line.md.
namespace ckptcheck {

// What every command's object starts with.
Value json_envelope(std::string_view status);

Value json_report(const Report& report);
Value json_listing(const std::vector<Case>& cases);
Value json_error(const std::string& message);

}  // namespace ckptcheck
