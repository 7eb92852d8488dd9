#pragma once

#include "harness/launch/janitor.h"
#include "harness/suite/runner.h"

namespace ckptcheck {

struct SuiteOptions {
  unsigned jobs = 1;
  fs::path work;         // a new folder is made in it for the cases' working folders
  bool keep = false;     // keep those of cases that pass, too
  bool no_skip = false;  // a skip is a failure
  bool catches = false;  // run each case under each fault that it names; it passes if that makes it fail
  bool expects_failures = false;        // so they keep no folder, and are not run again in fresh processes
  std::vector<std::int64_t> seeds;      // each case that has runs is run under each
  std::set<std::string> spare;          // the cases that are left out once another has failed
  std::map<std::string, Setup> setups;  // by case, for those that test another of the trainer's checkpoints
  Words program, flags;                 // with which a report says how to run a case again
};

// Called for one case at a time, from any thread.
struct SuiteListener {
  std::function<void(const std::string& name)> started = [](const std::string& /*name*/) {};
  std::function<void(const std::string& name, const std::string& what)> experiments =
      [](const std::string& /*name*/, const std::string& /*what*/) {};
  std::function<void(const CaseResult&, std::size_t total)> finished = [](const CaseResult& /*result*/,
                                                                          std::size_t /*total*/) {};
};

struct SuiteResult {
  std::vector<CaseResult> cases;  // in the order given
  Status status = Status::kSkip;
  Words notes;
  Words advice;  // further notes, about the flags of `run` and the keys of a trainer file
  double seconds = 0;
};

struct Task {
  const Case* spec;
  std::optional<std::string> must_catch;
  std::optional<std::int64_t> seed;

  std::string name() const {
    return spec->name + (must_catch ? "+" + *must_catch : "") + (seed ? fmt::format("#{}", *seed) : "");
  }
};

// Turns what a case found into the status that was asked about: under --catches, --no-skip and known
// failures.
void settle(CaseResult& result, const Task& task, const Setup& setup, const SuiteOptions& options);

// Sets the status of a suite, and adds the notes that follow from its cases.
void sum_up(SuiteResult& suite);

// A workspace that is cleaned up even if the harness is killed. Make it while no other thread is at work.
class GuardedWorkspace {
 public:
  GuardedWorkspace(const Setup& setup, const SuiteOptions& options);

  Workspace& get() { return workspace_; }

 private:
  std::optional<Janitor> janitor_;  // which must outlive the workspace
  Workspace workspace_;
};

// The result points into `cases`.
SuiteResult run_suite(const std::vector<Case>& cases, const Setup& setup, const SuiteOptions& options,
                      const SuiteListener& listener = {});
// The same in a workspace that was made with this setup.
SuiteResult run_suite(const std::vector<Case>& cases, const Setup& setup, const SuiteOptions& options,
                      const SuiteListener& listener, Workspace& workspace);

}  // namespace ckptcheck
