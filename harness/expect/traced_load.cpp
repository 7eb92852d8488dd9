#include "harness/expect/traced_load.h"

#include <algorithm>

#include "harness/judge/lost_state.h"
#include "harness/tree/glob.h"

namespace ckptcheck {

Classification classify_traced_load(const Chain& chain, Rules rules) {
  using enum Component;
  const Trace& trace = chain.back()->trace.value();
  const RunResult* saver = chain.size() > 1 ? chain[chain.size() - 2] : nullptr;
  if (!trace.probe || !trace.start || saver == nullptr || !saver->is_probed())
    return classify(trace.load, rules);
  Words lost;
  for (const Divergence& each : lost_state(trace, saver->ranks(), 0)) {
    if (each.component != kWeights && each.component != kBuffers && each.component != kEma) continue;
    for (const Difference& difference : each.differences) lost.push_back(difference.key);
  }
  if (trace.load) {
    // A checkpoint may leave out what the script makes anew and never changes, such as a frozen backbone.
    if (std::none_of(lost.begin(), lost.end(),
                     [&](const std::string& name) { return is_among(name, trace.load->missing); })) {
      for (const std::string& key : trace.load->missing) rules.training_only.push_back(glob_for(key));
    }
    return classify(trace.load, rules);
  }
  // The script filled its tensors without load_state_dict, so their values tell which it reached.
  LoadReport report;
  if (const auto weights = trace.start->state.find(kWeights); weights != trace.start->state.end())
    report.target_keys = keys_of(weights->second);
  for (const std::string& key : report.target_keys)
    (contains(lost, key) ? report.missing : report.loaded).push_back(key);
  return classify(report, rules);
}

}  // namespace ckptcheck
