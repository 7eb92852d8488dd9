#include <algorithm>

#include "harness/case/matrix.h"
#include "harness/compare/component.h"
#include "harness/expect/expectations.h"
#include "harness/expect/tree_findings.h"
#include "harness/judge/live_state.h"
#include "harness/judge/noise.h"

namespace ckptcheck::expect {
namespace {

// The indices that any rank shows for one of its updates, counted from 0. The probe shows a batch's first
// few.
Words samples_at(const RunResult& run, std::int64_t update) {
  Words samples;
  for (const Trace* rank : run.ranks()) {
    if (update >= std::ssize(rank->steps)) continue;
    const Value* shown = value_in(rank->steps[update].inputs, Component::kData, kSamplesKey);
    const std::string text = shown != nullptr ? plain_text(*shown) : "";
    for (const std::string_view part :
         split_after(std::string_view(text).substr(0, text.find("...")), ", ")) {
      if (const auto index = part.substr(0, part.find_first_of(", ")); !index.empty())
        samples.emplace_back(index);
    }
  }
  return samples;
}

bool overlap(const Words& a, const Words& b) {
  return std::find_first_of(a.begin(), a.end(), b.begin(), b.end()) != a.end();
}

}  // namespace

// This holds on any number of ranks and at any batch size, where the batches themselves cannot be equal.
Check resumes_samples_of(const Node& table, Scope& scope) {
  const RunId id = scope.run(table.at("run"));
  const RunId whole = scope.control(table.at("resumes_samples_of"));
  if (!scope.spec(id).resume) table.at("run").fail("this run resumes nothing");
  if (scope.spec(whole).resume) table.at("resumes_samples_of").fail("the control must be an unbroken run");
  return [id, whole](Evidence& evidence, Verdict& verdict) {
    const RunResult& run = evidence.run(id);
    const RunResult& control = evidence.run(whole);
    std::int64_t cut = -run.updates();
    for (const RunResult* link : evidence.chain(id)) cut += link->updates();
    const Words got = samples_at(run, 0);
    const Words due = samples_at(control, cut);
    if (got.empty() || due.empty()) {
      throw Unproven(unobserved(fmt::format(
          "Runs \"{}\" and \"{}\" do not both show the indices of their samples.", run.name, control.name)));
    }
    Words used;
    for (std::int64_t update = 0; update < cut; ++update) {
      for (const std::string& sample : samples_at(control, update)) used.push_back(sample);
    }
    if (overlap(due, used)) {
      throw Unproven(skipped("The unbroken run repeats samples at the cut, so a repeat would prove nothing.",
                             "Train on enough samples for the cut to lie inside the first epoch."));
    }
    if (overlap(got, due) && !overlap(got, used)) return;
    const bool varies = samples_at(*evidence.grant(Request::kThirdControl, {}, control), cut) != due;
    if (noise_or_loss({.controls_differ = varies, .training_varies = varies}).disposition ==
        Disposition::kNoisy)
      throw Unproven(not_reproducible(control.name, "they get other samples", run.start + 1));
    verdict.findings.push_back(
        {.code = "diverged",
         .message = fmt::format(
             "Run \"{}\" resumed after step {} with the samples {}, where run \"{}\" goes on with {}. {}.",
             run.name, run.start, join_some(got, 8), control.name, join_some(due, 8),
             overlap(got, used) ? "It repeats samples" : "It skips samples"),
         .why = std::string(harm_of_losing(Component::kData)),
         .remedy =
             "Save the number of samples consumed, not of steps, and derive each rank's position from it.",
         .step = run.start + 1,
         .key = std::string(kSamplesKey),
         .component = Component::kData});
  };
}

}  // namespace ckptcheck::expect
