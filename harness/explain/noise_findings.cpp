#include "harness/explain/noise_findings.h"

#include <algorithm>
#include <cmath>

#include "harness/compare/component.h"

namespace ckptcheck {
namespace {

std::string amount(double share) {
  if (!std::isfinite(share)) return "more than can be measured";
  return share >= 1e-3 ? fmt::format("{:.3g}%", std::round(1e4 * share) / 100) : fmt::format("{:.2g}", share);
}

Value to_value(const Noise::Level& level) {
  const auto finite = [](double share) { return std::isfinite(share) ? Value(share) : Value(); };
  return Value::Table{{"controls", finite(level.noise)}, {"run", finite(level.gap)}};
}

double largest_in(const Value& shown) {
  double largest = -1;
  for (const char* key : {"loss", "state"}) {
    const Value* level = shown.find(key);
    const Value* noise = level != nullptr ? level->find("controls") : nullptr;
    if (noise != nullptr) largest = std::max(largest, noise->is_number() ? noise->number() : HUGE_VAL);
  }
  return largest;
}

}  // namespace

Finding explain_noise(const Ground& ground, const Noise& noise, const Trial& trial) {
  const auto& [what, level, ceiling] = noise.excess;
  if (ground.kind == Ground::Kind::kTooNoisy) {
    return {.code = "not_reproducible",
            .message =
                fmt::format("Executions of the unbroken run \"{}\" differ by {} in {}, and rtol = \"auto\" "
                            "accepts at most {}.",
                            trial.whole().name, amount(level.noise), what, amount(ceiling)),
            .why = "A tolerance as wide as that could hide lost state.",
            .remedy =
                "Seed every generator, use deterministic kernels, or test fewer steps, since noise grows "
                "with them. If a key is not training state, list it under `ignore` in the trainer file.",
            .facts = to_value(level)};
  }
  const std::string how = ground.differences.empty()
                              ? fmt::format("by {} in {}, where {} unbroken runs differ by {}",
                                            amount(level.gap), what, noise.controls, amount(level.noise))
                              : fmt::format("in what it saves, but did not when it was made again: {}",
                                            summarise(ground.differences));
  return {.code = "beyond_noise",
          .message = fmt::format("Run \"{}\" differs from run \"{}\" {}.", trial.last().name,
                                 trial.whole().name, how),
          .why = "That is more than the noise explains, but one rare event in a noisy run could do the same.",
          .remedy =
              "Check again. If it recurs, look for a setting or a precision that the resume changes, or use "
              "deterministic kernels to get an exact verdict.",
          .facts = ground.differences.empty() ? to_value(level) : Value::Table{}};
}

Finding not_repeated(const Ground& ground, const Trial& trial) {
  const Divergence& first = ground.causes.front();
  return {.code = "beyond_noise",
          .message = fmt::format("Run \"{}\" differs from run \"{}\" in {} at step {}, {}: {}.",
                                 trial.runs.at(ground.run)->name, trial.whole().name,
                                 describe(first.component), ground.step,
                                 ground.run == 0 ? "before any resume" : "but did not when it was made again",
                                 summarise(first.differences)),
          .why = "The unbroken runs agree, but an autotuner may choose other kernels in any one process.",
          .remedy =
              "Check again. For an exact verdict, set torch.backends.cudnn.benchmark = False, turn off any "
              "other autotuning, and use deterministic kernels.",
          .step = ground.step};
}

void keep_larger_noise(const Noise& noise, Value& shown) {
  Value value = Value::Table{{"unbroken_runs", noise.controls}};
  Words of_controls;
  Words of_run;
  const auto add = [&](const char* key, const char* place, const std::optional<Noise::Level>& level) {
    if (!level) return;
    value[key] = to_value(*level);
    of_controls.push_back(fmt::format("{} in {}", amount(level->noise), place));
    of_run.push_back(amount(level->gap));
  };
  add("loss", "the loss", noise.losses);
  add("state", "the saved state", noise.state);
  value["summary"] = fmt::format("noise: {} unbroken runs differ by {}, and this run by {}", noise.controls,
                                 join(of_controls, " and "), join(of_run, " and "));
  if (largest_in(value) > largest_in(shown)) shown = std::move(value);
}

}  // namespace ckptcheck
