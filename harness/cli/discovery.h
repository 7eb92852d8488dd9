#pragma once

#include "harness/discover/discovered.h"
#include "harness/suite/suite.h"

namespace ckptcheck {

inline constexpr double kDefaultBudget = 600;

struct DiscoveryArguments {
  Words command;
  std::optional<std::string> resume_with;
  double budget = kDefaultBudget;  // in seconds
};

// The discovery that `check` and `init` begin with, and the workspace in which a check goes on. Make it while
// no other thread is at work.
class Discovery {
 public:
  // `file` is where the trainer file would be saved.
  Discovery(const DiscoveryArguments& arguments, const fs::path& file);

  // Returns why it failed, if it did. A terminal shows its progress.
  std::optional<Finding> run();
  // Saves the trainer file, with its secrets masked. Returns whether it had any.
  bool write() const;

  Discovered discovered;
  Setup setup;
  SuiteOptions options;
  Workspace& workspace() { return workspace_.get(); }

 private:
  std::optional<Words> resume_with_;
  GuardedWorkspace workspace_;
};

// Throws if something is at the path. `flag` is the one that chooses another.
void require_new_file(const std::string& path, std::string_view flag);

// What --json prints for a discovery that failed, and the same for people.
Value json_failure(const Discovered& discovered, const Finding& failure);
std::string failure_text(const Discovered& discovered, const Finding& failure);

inline constexpr std::string_view kMaskedNote =
    "Its secrets are written as ***; put them back, or pass them in the environment.";

}  // namespace ckptcheck
