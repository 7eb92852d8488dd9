#pragma once

#include <optional>
#include <string>

#include "harness/classify/derive.h"
#include "harness/compare/diff.h"

// The commands that read checkpoints. Each returns the exit code, or throws before anything has been printed.
namespace ckptcheck {

struct Output {
  bool json = false;
  bool all = false;
};

struct InspectArguments {
  std::string path;
  std::optional<std::string> subtree;
  bool sha256 = false, verify = false, consolidate = false;
};

struct DiffArguments {
  std::string a, b;
  DiffOptions options;
  std::optional<std::string> adapter;
};

struct ClassifyArguments {
  std::string source, target;
  std::optional<std::string> rules, source_subtree, target_subtree, report;
  DeriveOptions options;
  bool consolidate = false;
};

int inspect_command(const InspectArguments& arguments, const Output& output);
int diff_command(const DiffArguments& arguments, const Output& output);
int classify_command(const ClassifyArguments& arguments, const Output& output);

}  // namespace ckptcheck
