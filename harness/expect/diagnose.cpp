#include "harness/expect/diagnose.h"

#include <algorithm>

#include "harness/expect/explain.h"
#include "harness/explain/root_cause.h"
#include "harness/explain/save_side_effects.h"
#include "harness/judge/lost_state.h"

namespace ckptcheck {
namespace {

struct Diagnosis {
  std::pair<std::int64_t, Phase> moment;
  Findings findings;
};

// A suspicion stands if the run does differ from its control in that key, or in all that it computes.
Divergences confirmed_losses(const HistoryCheck& check, std::size_t link, std::int64_t cut) {
  using enum Component;
  const Trace& resumed = *check.chain()[link]->ranks().at(check.rank());
  Divergences lost = lost_state(resumed, check.chain()[link - 1]->ranks(), check.rank());
  if (!resumed.probe) return lost;
  Divergences later = check.differences();
  std::erase_if(later, [&](const Divergence& each) { return each.step <= cut && each.phase != Phase::kEnd; });
  const bool trains_otherwise =
      std::any_of(later.begin(), later.end(), [](const Divergence& each) { return each.component != kRng; });
  drop_differences(lost, [&](const Divergence& suspect, const Difference& what) {
    const bool shows = any_difference(later, [&](const Divergence& where, const Difference& other) {
      return where.component == suspect.component && other.key == what.key;
    });
    return !shows || !trains_otherwise;
  });
  return lost;
}

std::vector<std::int64_t> cuts_of(const Chain& chain) {
  std::vector<std::int64_t> cuts{0};  // the updates before each run
  for (const RunResult* run : chain) cuts.push_back(cuts.back() + run->updates());
  cuts.pop_back();
  return cuts;
}

Diagnosis diagnose_rank(HistoryCheck& check) {
  const Chain& chain = check.chain();
  const std::vector<std::int64_t> cuts = cuts_of(chain);
  std::size_t link = 1;
  Divergences lost;
  while (link < chain.size() && (lost = confirmed_losses(check, link, cuts[link])).empty()) ++link;
  const bool probed = chain.back()->is_probed();
  if (!lost.empty() && !probed)
    return {{cuts[link], Phase::kEnd}, explain_losses(lost, *chain[link], *chain[link - 1], check.rank())};

  Divergences causes = check.causes();
  const std::int64_t update = causes.empty() ? 0 : causes.front().step;
  const bool before_any_cut = !causes.empty() && update <= cuts.at(1) && causes.front().phase != Phase::kEnd;
  if (!lost.empty() && (causes.empty() || before_any_cut || update > cuts[link])) {
    if (update != cuts[link] + 1 || !causes.front().is_input()) causes.clear();
    return {{cuts[link], Phase::kEnd}, explain_probed(check, link, cuts[link], lost, causes)};
  }
  if (causes.empty()) return {};
  const auto moment = causes.front().moment();
  if (before_any_cut) {
    return {moment,
            {differs_before_cut(*chain.front(), check.control().name(), summarise(causes.front().differences),
                                check.step_of(update))}};
  }
  for (link = 1; link + 1 < chain.size() && update > cuts[link + 1];) ++link;
  if (probed) return {moment, explain_probed(check, link, cuts[link], {}, causes)};
  Diagnosis diagnosis{moment, changed_between_steps(check, causes.front())};
  if (!diagnosis.findings.empty()) return diagnosis;
  for (const Divergence& each : causes)
    diagnosis.findings.push_back(explain(each, check, chain[link]->name()));
  return diagnosis;
}

// A finding that several ranks share is given once.
Findings by_rank(const std::vector<Findings>& all, const RunResult& run) {
  if (all.size() == 1) return all.front();
  Findings merged;
  for (std::size_t index = 0; index < all.size(); ++index) {
    const std::int64_t rank = run.ranks().at(index)->rank;
    for (const Finding& finding : all[index]) {
      auto same = std::find_if(merged.begin(), merged.end(), [&](const Finding& other) {
        return other.code == finding.code && other.component == finding.component;
      });
      if (same == merged.end()) {
        same = merged.insert(same, finding);
        same->rank = rank;
        same->facts["ranks"] = Value::List{};
      }
      same->facts["ranks"].as<Value::List>()->emplace_back(rank);
    }
  }
  for (Finding& finding : merged) {
    const auto others = std::ssize(*finding.facts["ranks"].as<Value::List>()) - 1;
    finding.message.insert(
        0, fmt::format("Rank {}{}: ", *finding.rank, others > 0 ? fmt::format(" and {} more", others) : ""));
  }
  return merged;
}

}  // namespace

Findings diagnose(std::vector<HistoryCheck>& checks) {
  std::vector<Diagnosis> diagnoses;
  std::optional<std::pair<std::int64_t, Phase>> first;
  for (HistoryCheck& check : checks) {
    const Diagnosis& diagnosis = diagnoses.emplace_back(diagnose_rank(check));
    if (!diagnosis.findings.empty()) first = std::min(diagnosis.moment, first.value_or(diagnosis.moment));
  }
  std::vector<Findings> all;
  all.reserve(diagnoses.size());
  for (const Diagnosis& each : diagnoses) all.push_back(each.moment == first ? each.findings : Findings{});
  return by_rank(all, *checks.front().chain().back());
}

Findings diagnose_start(std::vector<HistoryCheck>& checks) {
  const Chain& chain = checks.front().chain();
  const std::size_t link = chain.size() - 1;
  std::vector<Findings> all;
  all.reserve(checks.size());
  for (const HistoryCheck& check : checks) {
    all.push_back(explain_losses(confirmed_losses(check, link, cuts_of(chain)[link]), *chain[link],
                                 *chain[link - 1], check.rank()));
  }
  return by_rank(all, *chain.back());
}

Findings suspected_losses(const RunResult& run, const RunResult& saver) {
  require_same_observer(run, saver);
  std::vector<Findings> all;
  all.reserve(run.ranks().size());
  for (std::size_t rank = 0; rank < run.ranks().size(); ++rank)
    all.push_back(explain_losses(lost_state(*run.ranks()[rank], saver.ranks(), rank), run, saver, rank));
  return by_rank(all, run);
}

Findings lost_in_resharding(const RunResult& run, const RunResult& saver) {
  trace_of(run);
  trace_of(saver);
  for (const Trace* rank : run.ranks()) {
    if (!rank->start || !shows_weights(&*rank->start))
      throw Unproven(
          unobserved(fmt::format("Run \"{}\" does not show the weights that it started with.", run.name())));
  }
  const Resharding result = lost_in_resharding(run.ranks(), saver.ranks());
  std::vector<Findings> all;
  all.reserve(result.lost.size());
  for (const Divergences& lost : result.lost) all.push_back(explain_losses(lost, run, saver, all.size()));
  Findings findings = by_rank(all, run);
  if (findings.empty() && (!result.incomparable.empty() || result.compared == 0)) {
    throw Unproven(unobserved(
        fmt::format("Runs \"{}\" and \"{}\" do not show the same whole tensors{}.", saver.name(), run.name(),
                    result.incomparable.empty()
                        ? ""
                        : ": their ranks hold other pieces of " + join_some(result.incomparable))));
  }
  return findings;
}

}  // namespace ckptcheck
