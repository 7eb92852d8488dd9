#include "harness/run/hearing.h"

#include <algorithm>

#include "harness/explain/divergence_timeline.h"
#include "harness/explain/explain.h"
#include "harness/explain/noise_findings.h"
#include "harness/judge/chance.h"
#include "harness/judge/investigation.h"
#include "harness/judge/judge.h"
#include "harness/run/experiments.h"

namespace ckptcheck {

namespace {

std::string describe(const Experiment& experiment) {
  using enum Experiment::Kind;
  Words names;
  for (const std::string& path : experiment.paths) names.push_back(Suspect{path}.variable());
  if (experiment.head_start.steps > 0 && names.empty())
    return fmt::format("starting at step {}", experiment.head_start.steps);
  if (experiment.kind == kEvents) return "looking for later branches";
  if (experiment.kind != kResume)
    return (experiment.kind == kSurvey ? "following " : "changing ") + join_some(names, 2);
  if (!names.empty()) return "restoring " + join_some(names, 2);
  if (experiment.repeat > 0) return "making the resume again";
  if (experiment.skipped > 0) return fmt::format("skipping {} steps", experiment.skipped);
  return experiment.total > 0 ? fmt::format("running {} steps", experiment.total)
                              : "listing the state at the cut";
}

// A survey changes nothing, so one of more suspects than today's judge has still answers for them.
bool has_surveyed(const ExperimentResult& result, const Words& paths) {
  const Value* about = result.notes.find("about");
  return about != nullptr && result.notes.find("loops") != nullptr &&
         std::ranges::all_of(paths, [&](const std::string& path) { return about->find(path) != nullptr; });
}

void replay_experiments(const fs::path& folder, const std::string& name, Laboratory& laboratory,
                        ExperimentLog& log) {
  log = read_experiments(folder, name);
  laboratory.inert = log.known.inert;
  laboratory.causes = log.known.causes;
  laboratory.run = [&log](const Experiment& experiment) {
    auto found = log.results.find(key_of(experiment));
    if (found == log.results.end() && experiment.kind == Experiment::Kind::kSurvey) {
      found = std::ranges::find_if(
          log.results, [&](const auto& each) { return has_surveyed(each.second, experiment.paths); });
    }
    return found != log.results.end() ? &found->second : nullptr;
  };
}

}  // namespace

void make_experiments(Runs& runs, const Chain& chain, const RunResult& control, Policy policy, Heard& heard) {
  const bool may_be_noisy = policy.measures_noise;
  policy.measures_noise = may_be_noisy && expects_noise(heard.trial, heard.judgement);
  // An experiment makes the runs again, and a stored checkpoint cannot be made again.
  if (chain.front()->spec().stored) return void(heard.judgement.unobserved.emplace("live state"));
  // They would leave out the run that was ended before it had saved, and so whatever harm that did.
  if (chain.size() > 1 && chain.back()->request.parent != *(chain.end() - 2) &&
      heard.judgement.status() == Status::kFail)
    return;
  const TrainerFile& trainer = runs.trainer();
  const std::string name =
      fmt::format("{} against {}, {}", chain.back()->name, control.name, runs.count_investigation());
  // With a longer total, the restart of a finished run would be another case.
  const bool was_finished = chain.back()->start >= chain.back()->plan().total;
  const Recurrence recurrence = runs.setup().recurrence.value_or(Recurrence{});
  const bool has_that_cut = chain.size() == 2 && !chain.front()->signal &&
                            chain.back()->start == recurrence.cut && control.stop == trainer.total;
  Laboratory laboratory{
      .can_set_total = !was_finished && (trainer.can_set_total() || runs.setup().can_stop()),
      .period = has_that_cut ? recurrence.period : 0,
      .may_be_noisy = may_be_noisy,
      .expects_noise = policy.measures_noise};
  ExperimentLog log;
  Workspace* workspace = runs.workspace();
  if (workspace == nullptr) {
    replay_experiments(runs.folder(), name, laboratory, log);
    return investigate(heard.trial, policy, laboratory, heard.judgement);
  }

  // What is learnt of the control holds for every case that has the same. A case that is run again, in fresh
  // processes or under tracing, need not repeat its own experiments either.
  const bool is_traced = workspace->isolation() != nullptr && workspace->isolation()->needs_tracing();
  RunPlan last = chain.back()->plan();
  last.stop = last.total;
  const void* own_case = chain.back()->plan().spec;
  const std::string scope = fmt::format("{} {} {} {}", key_of(control.plan()), key_of(last), is_traced,
                                        control.spec().is_plain() ? nullptr : own_case);
  const auto turn = workspace->take_turn_to_experiment();
  ExperimentMemory& memory = workspace->experiments();
  memory.recall(scope, laboratory);
  log.known = laboratory;

  Experiments experiments(runs, chain, control, policy);
  laboratory.run = [&](const Experiment& experiment) -> const ExperimentResult* {
    const std::string key = key_of(experiment);
    if (log.results.contains(key)) return &log.results.at(key);
    const bool is_own = experiment.kind == Experiment::Kind::kResume;
    const std::string shared_key =
        fmt::format("{} {} {} {}", scope, key, is_own ? own_case : nullptr, is_own ? chain.back()->start : 0);
    std::optional<ExperimentResult> result = memory.result(shared_key);
    if (!result && !experiments.has_time()) return nullptr;
    if (!result) {
      runs.setup().on_experiment(describe(experiment));
      memory.remember(shared_key, result.emplace(experiments.run(experiment)));
    }
    return &log.results.emplace(key, std::move(*result)).first->second;
  };
  investigate(heard.trial, policy, laboratory, heard.judgement);
  memory.remember(scope, heard.judgement.inert, heard.judgement.restored);
  write_experiments(runs.folder(), name, log);
}

Policy policy_of(const TrainerFile& trainer, const Tolerance& stated) {
  return {.tolerance = stated.is_bitwise() ? trainer.tolerance : stated,
          .ignore = trainer.ignore,
          .presets = presets(),
          .measures_noise = trainer.measures_noise && stated.is_bitwise()};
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
  verdict.left_out.insert(judgement.left_out.begin(), judgement.left_out.end());
  verdict.notes.insert(judgement.notes.begin(), judgement.notes.end());
  if (judgement.noise) keep_larger_noise(*judgement.noise, verdict.noise);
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
