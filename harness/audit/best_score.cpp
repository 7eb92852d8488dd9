// A best score can only improve.
#include <algorithm>

#include "harness/audit/rules.h"

namespace ckptcheck::audit {
namespace {

struct Change {
  std::size_t before, after;
  double from;
  std::optional<double> to;
};

std::vector<Change> changes_of(const History& history, const std::string& key) {
  std::vector<Change> changes;
  std::optional<std::pair<std::size_t, double>> last;
  for (std::size_t i = 0; i < history.snapshots.size(); ++i) {
    const auto found = history.snapshots[i].best_scores.find(key);
    if (found == history.snapshots[i].best_scores.end()) continue;
    const std::optional<double>& value = found->second.value;
    // One that is saved as a 32-bit float comes back a little different.
    if (last && (!value || static_cast<float>(*value) != static_cast<float>(last->second)))
      changes.push_back({last->first, i, last->second, value});
    last = value ? std::optional(std::pair(i, *value)) : std::nullopt;
  }
  return changes;
}

void add_signs(const History& history, const std::string& key, const BestScore& kind, Signs& signs) {
  const std::vector<Change> changes = changes_of(history, key);
  const auto rises =
      std::ranges::count_if(changes, [](const Change& each) { return each.to && *each.to > each.from; });
  const auto falls =
      std::ranges::count_if(changes, [](const Change& each) { return each.to && *each.to < each.from; });
  Better better = kind.better;
  const bool belies_its_name = !kind.is_stated && better != Better::kUnknown &&
                               (better == Better::kLower ? falls == 0 && rises > 1 : rises == 0 && falls > 1);
  // A script may keep a negated loss under the name best_loss.
  const bool is_negated = belies_its_name && better == Better::kLower && changes.back().from < 0;
  if (is_negated) better = Better::kHigher;
  const bool is_guessed = better == Better::kUnknown && rises == falls;
  if (better == Better::kUnknown) {
    const bool rose_first = !changes.empty() && changes[0].to > changes[0].from;
    better = rises > falls || (rises == falls && rose_first) ? Better::kHigher : Better::kLower;
  }
  for (const Change& change : changes) {
    if (change.to && (*change.to > change.from) == (better == Better::kHigher)) continue;
    const Snapshot& b = history.snapshots[change.after];
    Sign sign{"best_score_worse",
              key.find("sched") != std::string::npos ? Component::kSchedule : Component::kOther,
              change.before,
              change.after,
              change.to
                  ? fmt::format("the best score got worse, from {:.6g} to {:.6g}", change.from, *change.to)
                  : fmt::format("the best score of {:.6g} was forgotten", change.from),
              "",
              key};
    if (belies_its_name && !is_negated && change.to) {
      sign.doubt = "It never improves, so its name may not tell whether higher is better.";
      return signs.push_back(std::move(sign));
    }
    if (is_guessed && change.to) {
      sign.doubt =
          "Nothing says whether higher is better, so the score may have been lost at its other change.";
    } else if (b.may_be_unrelated) {
      sign.doubt = "The two checkpoints may be from different runs.";
    }
    signs.push_back(std::move(sign));
  }
}

std::string holder_of(const std::string& key) { return key.substr(0, key.find_last_of("./") + 1); }

// A script may keep the accuracy of the epoch with the best loss as best_acc.
void doubt_companions(const History& history, const std::map<std::string, BestScore>& kinds, Signs& signs) {
  for (Sign& sign : signs) {
    for (const auto& [other, kind] : kinds) {
      const bool only_improves = std::ranges::count(signs, other, &Sign::key) == 0;
      if (sign.doubt.empty() && only_improves && holder_of(other) == holder_of(sign.key) &&
          std::ranges::count(changes_of(history, other), sign.after, &Change::after) > 0)
        sign.doubt =
            fmt::format("{} improved at the same time, so this score may only go with that one.", other);
    }
  }
}

}  // namespace

Signs best_score_signs(const History& history) {
  std::map<std::string, BestScore> kinds;
  for (const Snapshot& snapshot : history.snapshots)
    kinds.insert(snapshot.best_scores.begin(), snapshot.best_scores.end());
  Signs signs;
  for (const auto& [key, kind] : kinds) add_signs(history, key, kind, signs);
  doubt_companions(history, kinds, signs);
  return signs;
}

}  // namespace ckptcheck::audit
