#include "harness/judge/culprits.h"

#include <algorithm>

namespace ckptcheck {
namespace {

constexpr std::size_t kMostSingles = 8;

// What is restored together. A library's scheduler, or a list of like items, is one thing to its user.
using Group = Suspects;
using Groups = std::vector<Group>;

Groups operator+(Groups a, const Groups& b) {
  for (const Group& each : b) {
    if (std::ranges::none_of(a, [&](const Group& known) { return known.front().path == each.front().path; }))
      a.push_back(each);
  }
  return a;
}

// Such as the step at which this process began.
bool is_of_the_resume(const Suspect& suspect) {
  const Value& usual = suspect.expected;
  return !suspect.moves &&
         (usual.is_null() || usual == Value(false) || (usual.is_number() && usual.number() == 0));
}

class Searcher {
 public:
  Searcher(const Search& search, const Laboratory& laboratory) : search_(search), laboratory_(laboratory) {}

  void add(const Suspect& candidate) {
    if (contains(search_.resume.paths, candidate.path)) return;
    const auto same = std::ranges::find_if(groups_, [&](const Group& each) {
      return (!candidate.whole.empty() && each.front().whole == candidate.whole) ||
             (!candidate.collection().empty() && each.front().collection() == candidate.collection());
    });
    (same != groups_.end() ? *same : groups_.emplace_back()).push_back(candidate);
  }

  Found find() {
    for (const Groups& attempt : attempts()) {
      if (attempt.empty() || !is_exact(attempt)) continue;
      const Groups smallest = minimise({}, attempt);
      // A set that the budget left larger than it need be would name causes that are none.
      if (is_exact(smallest) && !ran_out_) return found(smallest, *last_);
      break;
    }
    return {.remains = remains()};
  }

 private:
  template <typename Test>
  Groups those(const Test& test) const {
    Groups chosen;
    for (const Group& group : groups_) {
      if (std::ranges::any_of(group, test)) chosen.push_back(group);
    }
    return chosen;
  }

  // The likeliest first. Restoring more is not always better, since an offset may already make up for a
  // value.
  std::vector<Groups> attempts() const {
    const Groups batches = those([](const Suspect& each) { return each.path == kBatchesPath; });
    const auto is_global = [](const Suspect& each) {
      return each.path.starts_with('<') && each.path != kBatchesPath && (each.is_unit() || each.is_a("rng"));
    };
    const Groups units = those(is_global);
    const Groups likely = those([&](const Suspect& each) {
      const bool is_a_key = each.component == Component::kRng && !each.is_a("rng");
      return (is_global(each) || is_a_key || !each.whole.empty()) && search_.likely.contains(each.component);
    });
    const Groups lasting =
        those([&](const Suspect& each) { return each.moves && contains(search_.suspects, each.path); });
    const Groups moving = those([](const Suspect& each) { return each.moves && each.path != kBatchesPath; });
    const Groups fixed = those([](const Suspect& each) { return !each.moves && !is_of_the_resume(each); });
    const Groups of_the_resume = those(is_of_the_resume);

    std::vector<Groups> all;
    for (const Words& known : laboratory_.causes) {
      const Groups same = those([&](const Suspect& each) { return contains(known, each.path); });
      if (!contains(known, kBatchesPath)) all.push_back(same);
    }
    all.insert(all.end(), {likely, lasting, units + moving, units + moving + fixed});
    if (!batches.empty() && search_.resume.total == 0)
      all.insert(all.end(), {batches + likely, batches + units, batches + units + moving});
    for (std::size_t left_out = 0; left_out < lasting.size() && lasting.size() <= kMostSingles; ++left_out) {
      Groups& rest = all.emplace_back(lasting);
      rest.erase(rest.begin() + static_cast<std::ptrdiff_t>(left_out));
    }
    // A flag of the first pass may have the loop start a restored value afresh.
    const Groups flags =
        those([](const Suspect& each) { return is_of_the_resume(each) && each.actual == Value(true); });
    if (!flags.empty() && !lasting.empty()) all.push_back(lasting + flags);
    Groups singles = lasting + moving + fixed + of_the_resume;
    singles.resize(std::min(singles.size(), kMostSingles));
    for (const Group& each : singles) all.push_back(Groups{each} + units);
    return all;
  }

  Words paths_with(const Groups& groups) const {
    Words paths = search_.resume.paths;
    for (const Group& group : groups) std::ranges::copy(paths_of(group), std::back_inserter(paths));
    std::ranges::sort(paths);
    return paths;
  }

  const ExperimentResult* result_of(const Groups& groups) {
    Experiment experiment = search_.resume;
    experiment.paths = paths_with(groups);
    const ExperimentResult* result = laboratory_.run(experiment);
    ran_out_ = ran_out_ || result == nullptr;
    if (result != nullptr && result->impact.is_shown() && result->impact.step > latest_.step) {
      latest_ = result->impact;
      best_ = groups;
    }
    return result;
  }

  bool is_exact(const Groups& groups) {
    const ExperimentResult* result = last_ = result_of(groups);
    return result != nullptr && result->impact.effect == Effect::kNone &&
           std::ranges::none_of(search_.copies,
                                [&](const std::string& key) { return contains(result->copies, key); });
  }

  // `kept` alone is not enough, and with `others` it is.
  Groups minimise(const Groups& kept, const Groups& others) {
    if (others.size() == 1) return others;
    const Groups a(others.begin(), others.begin() + std::ssize(others) / 2);
    const Groups b(others.begin() + std::ssize(a), others.end());
    if (is_exact(kept + a)) return minimise(kept, a);
    if (is_exact(kept + b)) return minimise(kept, b);
    const Groups of_a = minimise(kept + b, a);
    return of_a + minimise(kept + of_a, b);
  }

  // Among several causes, each has the effect that remains when all the others are restored.
  Impact impact_of(const Group& group, Groups all) {
    if (all.size() == 1 || group.front().component != Component::kOther) return search_.impact;
    std::erase_if(all, [&](const Group& each) { return each.front().path == group.front().path; });
    const ExperimentResult* alone = result_of(all);
    return alone != nullptr && alone->impact.is_shown() ? alone->impact : search_.impact;
  }

  Found found(const Groups& groups, const ExperimentResult& exact) {
    Found result{.paths = paths_with(groups), .exact = &exact};
    const Value* about = result.exact->notes.find("about");
    for (Group group : groups) {
      const Impact impact = impact_of(group, groups);
      std::ranges::stable_partition(group, [](const Suspect& each) {
        return each.expected.as<std::int64_t>() != nullptr && each.variable().find("._") == std::string::npos;
      });
      const Value* notes = about != nullptr ? about->find(group.front().path) : nullptr;
      result.culprits.push_back({std::move(group), impact, notes != nullptr ? *notes : Value()});
    }
    return result;
  }

  std::string remains() const {
    if (ran_out_) return "The budget for experiments ended before a cause was verified.";
    if (groups_.empty()) return "No live value that an experiment can restore differs at the cut.";
    if (latest_.step <= search_.impact.step)
      return "Restoring the live values that differ at the cut does not remove this difference.";
    Words names;
    for (const Group& group : best_) names.push_back("`" + group.front().variable() + "`");
    return fmt::format("With {} restored, a difference remains at step {}.", join_some(names), latest_.step);
  }

  const Search& search_;
  const Laboratory& laboratory_;
  Groups groups_, best_;
  Impact latest_;
  const ExperimentResult* last_ = nullptr;
  bool ran_out_ = false;
};

}  // namespace

Found find_culprits(const Search& search, const Laboratory& laboratory, const Policy& policy,
                    const Value& versions) {
  const Experiment::HeadStart& head_start = search.resume.head_start;
  const ExperimentResult* listed =
      laboratory.run({.kind = Experiment::Kind::kResume, .head_start = head_start});
  if (listed == nullptr) return {.remains = "The budget for experiments ended before a cause was verified."};
  const bool is_repeated = search.resume.total > 0 || listed->impact.is_shown() ||
                           std::ranges::any_of(search.copies, [&](const std::string& key) {
                             return contains(listed->copies, key);
                           });
  if (!listed->live || !is_repeated) return {.remains = "No experiment could repeat this difference."};

  Searcher searcher(search, laboratory);
  const Words carried_over = listed->carried_over();
  const Words at_later_cuts = listed->at_later_cuts();
  Suspects later;
  Suspects second_names;
  for (Suspect each : *listed->live) {
    each.moves = each.moves || (head_start.steps > 0 && contains(search.suspects, each.path));
    // Under noise these differ from the control's although nothing was lost. The traces name any that were.
    const bool is_restored_unit = policy.measures_noise && each.is_unit() && each.path != kBatchesPath &&
                                  each.component != Component::kGradients &&
                                  !search.likely.contains(each.component);
    if (is_restored_unit || contains(carried_over, each.path)) continue;
    // What the user has declared may still be why training differs. A framework's counters may not be set.
    const auto excuse = excuse_for(each, {.presets = policy.presets}, versions);
    if (excuse) continue;
    // The batches stand in for a position that no variable shows, so every variable goes first.
    const bool waits =
        each.path == kBatchesPath ? !at_later_cuts.empty() : contains(at_later_cuts, each.path);
    if (!each.same_as().empty())
      second_names.push_back(each);
    else
      waits ? later.push_back(each) : searcher.add(each);
  }
  // Restoring what a loss at the first cut has changed by the second would name a symptom. Most
  // resumes part some names without harm, so those come last.
  Found found = searcher.find();
  for (const Suspects& more : {later, second_names}) {
    if (found.exact != nullptr || more.empty()) continue;
    for (const Suspect& each : more) searcher.add(each);
    found = searcher.find();
  }
  return found;
}

}  // namespace ckptcheck
