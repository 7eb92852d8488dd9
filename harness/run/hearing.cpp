#include "harness/run/hearing.h"

#include <algorithm>

#include "harness/explain/divergence_timeline.h"
#include "harness/explain/explain.h"
#include "harness/judge/judge.h"

namespace ckptcheck {

Policy policy_of(const TrainerFile& trainer, const Tolerance& stated) {
  return {.tolerance = stated.is_bitwise() ? trainer.tolerance : stated,
          .ignore = trainer.ignore,
          .presets = presets()};
}

Heard hear(Runs& runs, Question question, const Chain& chain, const Chain& control, const Policy& policy) {
  Trial trial{question, {chain.begin(), chain.end()}, {control.begin(), control.end()}};
  if (!control.empty()) {
    if (trial.whole().stop < trial.last().stop) {
      throw Error("the run \"{}\" stops at step {}, so it cannot judge \"{}\" up to step {}",
                  trial.whole().name, trial.whole().stop, trial.last().name, trial.last().stop);
    }
    trial.granted = runs.granted_before(*control.back());
  }

  std::set<Request> asked;
  while (true) {
    auto answer = judge(trial, policy);
    if (auto* judgement = std::get_if<Judgement>(&answer)) return {std::move(trial), std::move(*judgement)};
    const Request request = std::get<Request>(answer);
    if (!asked.insert(request).second) throw Error("the times of the runs contradict their order");
    trial.granted[request] = runs.grant(request, chain, *control.back());
  }
}

void add_rulings(const Judgement& judgement, Verdict& verdict) {
  verdict.unchanged.insert(judgement.unchanged.begin(), judgement.unchanged.end());
  verdict.unobserved.insert(judgement.unobserved.begin(), judgement.unobserved.end());
  verdict.outputs.insert(judgement.outputs.begin(), judgement.outputs.end());
  const bool passes = judgement.status() == Status::kPass;
  for (const auto& [key, ruling] : judgement.rulings.all()) {
    const bool is_excused = passes || ruling.disposition < Disposition::kNoisy;
    const KeyDisposition shown{std::string(name_of(ruling.disposition)), ruling.evidence};
    if (!verdict.dispositions.emplace(key, shown).second && !is_excused) verdict.dispositions[key] = shown;
    if (is_excused && ruling.is_listed) verdict.ignored.insert(key);
  }
}

void add_judgement(const Heard& heard, Verdict& verdict) {
  add_rulings(heard.judgement, verdict);
  const Findings findings = explain(heard.judgement, heard.trial);
  verdict.findings.insert(verdict.findings.end(), findings.begin(), findings.end());
  if (heard.trial.question != Question::kContinues) return;
  if (heard.judgement.status() == Status::kPass) verdict.unobserved.erase("updates");
  if (heard.judgement.status() < Status::kPass && verdict.divergence.is_null())
    verdict.divergence = divergence_timeline(heard.judgement, heard.trial, findings);
}

std::optional<bool> went_on_from_its_cut(Runs& runs, RunId run) {
  const Grounds grounds =
      hear(runs, Question::kContinues, runs.chain(run), {&runs.unbroken(run)}, policy_of(runs.trainer()))
          .judgement.grounds;
  const bool miscounts = std::ranges::any_of(grounds, [](const Ground& each) {
    return each.kind == Ground::Kind::kWrongLoggedSteps || each.kind == Ground::Kind::kRetrains;
  });
  return grounds.empty() || miscounts ? std::optional(!miscounts) : std::nullopt;
}

}  // namespace ckptcheck
