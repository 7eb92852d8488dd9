#pragma once

#include <string>
#include <vector>

#include "harness/record/writer.h"
#include "reference_impl/train/load.h"

namespace ckptcheck::reference {

// Writes the trace and gathers the outputs. It reads the live state, past every seam, and changes none of it.
class Observer {
 public:
  // An empty path turns the outputs off.
  Observer(Training& training, TraceWriter& trace, fs::path outputs)
      : training_(training), trace_(trace), outputs_path_(std::move(outputs)) {}

  void before_load();
  void loaded(const LoadReport& report);
  void started();
  // Before anything else uses the step's pass.
  void keep_outputs(const StepRecord& record, float loss);
  void stepped(const StepRecord& record, float loss);
  void saved();
  void ended();

 private:
  Value state() const;
  void evaluate(const std::string& moment);

  Training& training_;
  TraceWriter& trace_;
  fs::path outputs_path_;
  Tree outputs_;
  std::vector<float> losses_;
};

}  // namespace ckptcheck::reference
