#include <algorithm>
#include <ranges>

#include "harness/expect/expectations.h"
#include "harness/explain/findings.h"
#include "harness/judge/live_state.h"
#include "harness/judge/lost_state.h"
#include "harness/judge/steps.h"
#include "harness/launch/log.h"
#include "harness/run/run_checks.h"

// A resume whose launch differs from its parent's. Either value may win, but not a mixture of the two.
namespace ckptcheck::expect {
namespace {

using enum Component;

struct Change {
  const RunResult& run;
  const RunResult& saver;
  const RunResult* plain;  // the same resume with no change
  const TrainerFile& trainer;
  Verdict& verdict;
  std::string option, noun;
  // A run that has the change from step 0, which shows what depends on it. Null if it fails.
  std::function<const RunResult*()> fresh;

  void wins(const std::string& winner, const std::string& how) const {
    verdict.notes.insert(fmt::format("When a resume is given another {}, the {} value wins: {}.", noun,
                                     winner == "flag" ? "new" : "checkpoint's", how));
    const auto declared = trainer.on_resume.find(option);
    if (declared == trainer.on_resume.end() || declared->second == winner) return;
    fail("wrong_value_wins",
         fmt::format("the {} wins, and the trainer file says that the {} does: {}", winner, declared->second,
                     how),
         kOther, "Apply the flag after the load, or restore the value, as `on_resume` says.");
  }

  void fail(std::string code, const std::string& what, Component component, std::string remedy) const {
    verdict.findings.push_back(
        {.code = std::move(code),
         .message = fmt::format("Run \"{}\" resumed after step {} with another {}, and {}.", run.name,
                                run.start, noun, what),
         .why = "The run is neither the one that was saved nor the one that was asked for.",
         .remedy = std::move(remedy),
         .step = run.start,
         .key = option,
         .component = component});
  }
};

[[noreturn]] void cannot_see(const std::string& what) {
  throw Unproven(skipped(fmt::format("The trace does not show {}.", what),
                         "It needs the probe, or a trace that has them."));
}

// A number that the trace shows for the schedule, by the update.
using Series = std::map<std::size_t, double>;

bool is_a_rate(const std::string& key) { return key.starts_with("rate") || key == "lr"; }

// The learning rate of each group, or else the schedulers' other numbers. The run's first `skipped` updates
// are left out.
std::map<std::string, Series> schedule_of(const Record* run, bool rates, std::size_t skipped = 0) {
  std::map<std::string, Series> all;
  for (std::size_t i = skipped; run != nullptr && run->trace && i < run->trace->steps.size(); ++i) {
    const State& inputs = run->trace->steps[i].inputs;
    for (const auto& [key, leaf] : inputs.contains(kSchedule) ? inputs.at(kSchedule) : Tree{}) {
      const Value* value = std::get_if<Value>(&leaf);
      if (is_a_rate(key) == rates && value != nullptr && value->is_number())
        all[key][i - skipped] = value->number();
    }
  }
  return all;
}

// One group's learning rate in one update after the resume.
struct Rate {
  std::string key;
  std::size_t update;
  double own, other;
};

std::vector<Rate> rates_beside(const Record& run, const Record* other, std::size_t skipped = 0) {
  std::vector<Rate> rates;
  std::map<std::string, Series> others = schedule_of(other, true, skipped);
  for (const auto& [key, series] : schedule_of(&run, true)) {
    for (const auto& [update, own] : series) {
      if (others[key].contains(update)) rates.push_back({key, update, own, others[key].at(update)});
    }
  }
  return rates;
}

bool differs(const Rate& rate) { return rate.own != rate.other; }

void judge_rate(const Change& change) {
  std::vector<Rate> kept, changed;
  std::map<std::string, Series> old = schedule_of(change.plain, true);
  for (const Rate& rate : rates_beside(change.run, change.plain)) {
    // Every schedule may start or end at one value, whatever its peak.
    const auto values = std::views::values(old[rate.key]);
    const bool is_an_end =
        rate.other == 0 || (!changed.empty() && changed.back().key == rate.key &&
                            rate.other == std::ranges::min(values) && rate.other < values.front());
    if (differs(rate) || !is_an_end) (differs(rate) ? changed : kept).push_back(rate);
  }
  if (kept.empty() && changed.empty()) cannot_see("the learning rates");
  if (changed.empty()) return change.wins("checkpoint", "every learning rate is as it would have been");

  // A group may have a rate of its own, which the flag never sets.
  const auto is_unmoved = [&](const Rate& rate) {
    return std::ranges::count(changed, rate.key, &Rate::key) == 0;
  };
  if (std::ranges::any_of(kept, is_unmoved)) {
    const std::vector<Rate> asked = rates_beside(*change.plain, change.fresh(), change.saver.updates());
    if (asked.empty()) cannot_see("which groups take their learning rate from the flag");
    std::erase_if(kept, [&](const Rate& rate) {
      return is_unmoved(rate) && std::ranges::none_of(asked, [&](const Rate& each) {
               return each.key == rate.key && differs(each);
             });
    });
  }
  const Rate& taken = changed.front();
  if (kept.empty())
    return change.wins("flag",
                       fmt::format("the first step uses {:.3g} instead of {:.3g}", taken.own, taken.other));
  const Rate& left = kept.front();
  if (left.key != taken.key && is_unmoved(left)) {
    return change.fail(
        "values_mixed",
        fmt::format("mixes the two: {} has the new learning rate ({:.3g}), and {} the old one ({:.3g})",
                    taken.key, taken.own, left.key, left.own),
        kSchedule, "After the load, set the learning rate of every parameter group, or of none.");
  }
  const Rate& moved = *std::ranges::find(changed, left.key, &Rate::key);
  change.fail("values_mixed",
              fmt::format("mixes the two: update {} after the resume uses the new learning rate ({:.3g}), "
                          "and update {} the old one ({:.3g})",
                          moved.update + 1, moved.own, left.update + 1, left.own),
              kSchedule,
              "After the load, set both the optimizer's `lr` and the scheduler's `base_lrs`, or neither.");
}

// How the further steps show the schedule of the old total, if they do.
std::optional<std::string> old_schedule_in(const Change& change) {
  const std::vector<Rate> rates = rates_beside(change.run, &change.run);
  if (change.run.updates() > 1 && !rates.empty() &&
      std::ranges::all_of(rates, [](const Rate& rate) { return rate.own <= 0; }))
    return "whose learning rate is 0 by then";
  const std::map<std::string, Series> own = schedule_of(&change.run, false);
  if (own.empty()) return std::nullopt;
  const std::vector<Rate> asked = rates_beside(change.run, change.fresh(), change.saver.updates());
  const auto wrong = std::ranges::find_if(asked, differs);
  std::map<std::string, Series> old = schedule_of(&change.saver, false);
  for (const auto& [key, series] : schedule_of(wrong != asked.end() ? change.fresh() : nullptr, false)) {
    if (!own.contains(key) || old[key].empty()) continue;
    const double kept = own.at(key).begin()->second;
    const double due = series.begin()->second;
    if (kept != old[key].begin()->second || kept == due) continue;
    return fmt::format(
        "whose {} is {} instead of {}, so that update {} after the resume has the learning rate {:.3g} "
        "instead of "
        "{:.3g}",
        key, kept, due, wrong->update + 1, wrong->own, wrong->other);
  }
  return std::nullopt;
}

const Step* first_step(const Record& run) { return run.updates() > 0 ? &run.trace->steps.front() : nullptr; }

// The first index of the first pass. The probe numbers passes backwards from the update.
std::optional<std::string> first_sample(const Record& run) {
  const Step* step = first_step(run);
  std::optional<std::string> sample;
  for (int pass = 1; step != nullptr; ++pass) {
    const Value* shown =
        value_in(step->inputs, kData,
                 pass == 1 ? std::string(kSamplesKey) : fmt::format("{} (pass -{})", kSamplesKey, pass));
    if (shown == nullptr || shown->as<std::string>() == nullptr) break;
    sample = shown->as<std::string>()->substr(0, shown->as<std::string>()->find(','));
  }
  return sample;
}

Tree first_batch(const Record& run) {
  const Step* step = first_step(run);
  if (step == nullptr || !step->inputs.contains(kData)) cannot_see("the batches");
  return step->inputs.at(kData);
}

void judge_batch_size(const Change& change) {
  if (compare(first_batch(change.run), first_batch(*change.plain)).empty())
    return change.wins("checkpoint", "the first batch is as it would have been");
  const auto own = first_sample(change.run);
  const auto old = first_sample(*change.plain);
  if (own && old && own != old) {
    return change.fail(
        "values_mixed",
        fmt::format("goes on at the sample {} instead of {}, as if its old batches had had the new size",
                    *own, *old),
        kData, "Save the data position in samples, or refuse another batch size.");
  }
  change.wins("flag", "the first batch differs");
  if ((!own || !old) && change.verdict.findings.empty()) cannot_see("the indices of the samples");
}

void judge_data(const Change& change) {
  if (complaints_in(change.run) > complaints_in(*change.plain))
    return void(change.verdict.notes.insert("A resume that is given another data set warns of it."));
  if (compare(first_batch(change.run), first_batch(*change.plain)).empty())
    return void(
        change.verdict.notes.insert("A resume that is given another data set goes on with the old one."));
  const auto position = [](const Record& run) {
    const auto& start = run.trace.value().start;
    return run.is_probed() || !start || !start->state.contains(kData) ? Tree{} : start->state.at(kData);
  };
  const bool shows_position = !position(change.run).empty();
  if (!shows_position &&
      (!first_sample(change.run) || first_sample(*change.plain) == first_sample(change.saver)))
    cannot_see("a data position that differs from a fresh run's");
  const bool is_applied = shows_position ? compare(position(change.run), position(*change.plain)).empty()
                                         : first_sample(change.run) != first_sample(change.saver);
  if (!is_applied)
    return void(change.verdict.notes.insert(
        "A resume that is given another data set starts that from its beginning."));
  change.fail(
      "data_changed", "applies the old data position to it without a word", kData,
      "Save a fingerprint of the data, such as its length and its path, and refuse or warn if it differs.");
}

// No script raises these in order to refuse something.
bool is_a_slip(const std::string& last_words) {
  return std::ranges::any_of(
      Words{"IndexError", "KeyError", "NameError", "UnboundLocalError", "ZeroDivisionError", "AttributeError",
            "StopIteration"},
      [&](const std::string& kind) { return last_words.find(kind) != std::string::npos; });
}

void judge_total(const Change& change) {
  const RunResult& run = change.run;
  if (!run.trace && !change.saver.logs_every_step && change.saver.metrics.empty()) cannot_see("the steps");
  if (progress_of(run) == 0 && (run.trace || run.logs_every_step))
    return change.wins("checkpoint", "it makes no further step");
  const std::int64_t due =
      run.trace ? change.saver.updates() * run.steps() / change.saver.steps() : run.steps();
  if (run.trace ? run.updates() != due : !run.rewrote_log && !made_planned_steps(run))
    return change.verdict.findings.push_back(wrong_step_count(run, due));

  if (!run.trace) change.verdict.unobserved.insert({"weights", "optimizer"});
  Divergences lost =
      run.trace && change.saver.trace ? lost_state(*run.trace, change.saver.ranks(), 0) : Divergences{};
  std::erase_if(lost, [](const Divergence& each) {
    return each.component != kWeights && each.component != kOptimizer;
  });
  for (const Finding& finding : explain_lost_state(lost, run, change.saver, 0))
    change.verdict.findings.push_back(finding);
  if (const std::optional<std::string> sign = old_schedule_in(change)) {
    return change.fail("values_mixed", "makes the further steps with the old schedule, " + *sign, kSchedule,
                       "Build the schedule for the new total, and restore only its position.");
  }
  change.wins("flag", fmt::format("it makes {} more", counted(run.steps(), "step")));
}

}  // namespace

Check adapts_to(const Node& table, Scope& scope) {
  struct Kind {
    const char* noun;
    void (*judge)(const Change&);
  };
  static const std::map<std::string, Kind> kKinds{{"lr", {"learning rate", judge_rate}},
                                                  {"batch_size", {"batch size", judge_batch_size}},
                                                  {"other_data", {"data set", judge_data}},
                                                  {"total", {"total", judge_total}}};
  const std::string option = table.at("adapts_to").one_of({"lr", "batch_size", "other_data", "total"});
  const RunId id = scope.run(table.at("run"));
  const std::optional<RunId> saver = scope.spec(id).resume;
  if (!saver) table.at("run").fail("this run resumes nothing");
  const auto plain = option == "total" ? std::nullopt : std::optional(scope.run(table.at("unlike")));
  if (plain && (plain == id || scope.spec(*plain).resume != saver))
    table.at("unlike").fail("must be another run that resumes the same one");
  scope.spec(id).expected_to_fail = true;

  return [id, saver, plain, option](Evidence& evidence, Verdict& verdict) {
    const Kind& kind = kKinds.at(option);
    const Change change{
        evidence.run(id),
        evidence.run(*saver),
        plain ? &evidence.run(*plain) : nullptr,
        evidence.trainer(),
        verdict,
        option,
        kind.noun,
        [&] { return evidence.grant(Request::kFreshRun, evidence.chain(id), evidence.run(*saver)); }};
    if (change.run.exit.succeeded()) return kind.judge(change);
    const std::string last_words = log_tail(change.run.log(), 1);
    if (progress_of(change.run) == 0 && !evidence.trainer().on_resume.contains(option) &&
        !is_a_slip(last_words))
      return void(verdict.notes.insert(
          fmt::format("A resume that is given another {} refuses to start.", kind.noun)));
    change.fail("resume_failed", change.run.exit.text(), kOther,
                "Read the log for the cause. Take the change up, or refuse it before the first step.");
    verdict.findings.back().facts = facts_of(change.run);
  };
}

}  // namespace ckptcheck::expect
