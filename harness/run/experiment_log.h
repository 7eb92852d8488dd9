#pragma once

#include <mutex>

#include "harness/judge/experiment.h"

// The results of experiments: in memory for the other cases of an invocation, and in a case's folder for
// `ckptcheck judge`. Their runs are not kept, since they are large and hold copies of live values.
namespace ckptcheck {

// Equal for experiments that do the same.
std::string key_of(const Experiment& experiment);

// Thread-safe. A scope names the cases for which something holds.
class ExperimentMemory {
 public:
  std::optional<ExperimentResult> result(const std::string& key);
  void remember(const std::string& key, const ExperimentResult& result);

  void recall(const std::string& scope, Laboratory& laboratory);
  void remember(const std::string& scope, const std::map<std::string, std::string>& inert,
                const Words& cause);

 private:
  std::mutex mutex_;
  std::map<std::string, ExperimentResult> results_;
  std::map<std::string, Laboratory> known_;
};

// What one investigation was told.
struct ExperimentLog {
  Laboratory known;  // without its function
  std::map<std::string, ExperimentResult> results;
};

// `name` tells the investigations of one case apart.
void write_experiments(const fs::path& case_folder, const std::string& name, const ExperimentLog& log);
// Empty if it made none.
ExperimentLog read_experiments(const fs::path& case_folder, const std::string& name);

}  // namespace ckptcheck
