#include "harness/crash/search.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <utility>

namespace ckptcheck::crash {
namespace {

using Kind = Loss::Kind;
using Random = std::mt19937_64;
using Risks = std::vector<std::vector<Loss>>;

// Each takes some tens of microseconds to describe.
constexpr std::size_t kMostRecipes = 30'000;
constexpr std::size_t kMostPoints = 3000;

constexpr std::size_t kFlips = 6;

enum class Tier { kIntact, kAfterTheSave, kPlain, kOther };

struct Tiered {
  Recipe recipe;
  Tier tier;
};

// Between two writes to one file, little differs from the points around.
bool is_inside_writes(const Replay& replay, std::size_t after) {
  const std::vector<Operation>& all = replay.recording().operations;
  return after > 0 && after < all.size() && all[after].action == Action::kWrite &&
         all[after - 1].action == Action::kWrite && all[after].node == all[after - 1].node;
}

// The end comes first, since a state that can also arise after the save is held to more.
std::vector<std::size_t> crash_points(const Replay& replay, Random& random, Listing& listing) {
  std::vector<std::size_t> points(replay.size());
  std::iota(points.begin(), points.end(), 0);
  if (points.size() > kMostPoints) {
    std::shuffle(points.begin(), points.end(), random);
    std::stable_partition(points.begin(), points.end(),
                          [&](std::size_t after) { return !is_inside_writes(replay, after); });
    points.resize(kMostPoints);
    std::sort(points.begin(), points.end());
    listing.whole = false;
  }
  points.insert(points.begin(), replay.size());
  return points;
}

// What a resume is likely to look at: all but logs, and names that are there only during the save.
std::function<std::string(const std::string&)> lasting_paths(const Replay& replay, const Words& checkpoints) {
  std::set<std::string> lasting;
  for (const std::size_t after : {std::size_t{0}, replay.size()}) {
    for (const auto& [path, item] : replay.image({after})) {
      if (!replay.only_grows(item.node) || replay.final_size(item.node) == 0) lasting.insert(path);
    }
  }
  return [lasting, checkpoints](const std::string& path) {
    const auto holds_it = [&](const std::string& top) { return is_under(path, top); };
    return lasting.contains(path) || std::any_of(checkpoints.begin(), checkpoints.end(), holds_it) ? path
                                                                                                   : "";
  };
}

// As with the end, for the states that can also arise while a finished save is being repeated.
void put_repeats_first(std::vector<Tiered>& recipes, std::size_t end, std::size_t saved) {
  std::stable_partition(recipes.begin(), recipes.end(), [&](const Tiered& each) {
    return each.recipe.after == end || (each.recipe.after >= saved && each.recipe.losses.empty());
  });
}

// Of the recipes for one state, the first is kept.
void list_distinct(const std::vector<Tiered>& recipes, const Replay& replay, const Words& checkpoints,
                   Random& random, Listing& listing) {
  struct Ranked {
    Recipe recipe;
    Tier tier;
    Digest looks;
    int rank = 0;
  };
  const auto lasting = lasting_paths(replay, checkpoints);
  std::set<Digest> seen;
  std::vector<Ranked> all;
  for (const auto& [recipe, tier] : recipes) {
    const Image image = replay.image(recipe);
    if (seen.insert(digest_of(image)).second) all.push_back({recipe, tier, digest_of(image, lasting)});
  }
  std::shuffle(all.begin(), all.end(), random);
  std::stable_sort(all.begin(), all.end(), [](const Ranked& a, const Ranked& b) { return a.tier < b.tier; });
  seen.clear();
  for (Ranked& each : all) {
    const bool looks_new = seen.insert(each.looks).second;
    const bool is_plain = each.tier < Tier::kOther;
    each.rank = looks_new && is_plain ? static_cast<int>(each.tier) : looks_new || is_plain ? 3 : 4;
  }
  std::shuffle(all.begin(), all.end(), random);
  std::stable_sort(all.begin(), all.end(), [](const Ranked& a, const Ranked& b) { return a.rank < b.rank; });
  for (Ranked& each : all) listing.states.push_back(std::move(each.recipe));
}

// Each loss alone, each kind of loss for every file at once, and all that is unsynced.
std::vector<std::vector<Loss>> plain_losses(const Risks& risks) {
  std::vector<std::vector<Loss>> all;
  std::map<Kind, std::vector<Loss>> by_kind;
  std::vector<Loss> everything;
  for (const std::vector<Loss>& choices : risks) {
    everything.push_back(choices.front());
    for (const Loss& loss : choices) {
      all.push_back({loss});
      by_kind[loss.kind].push_back(loss);
    }
  }
  for (const auto& [kind, losses] : by_kind) all.push_back(losses);
  all.push_back(everything);
  return all;
}

double combinations(const Risks& risks) {
  double count = 1;
  for (const std::vector<Loss>& choices : risks) count *= static_cast<double>(choices.size() + 1);
  return count;
}

// `pick` gives a number below its argument, for each risk in turn.
std::vector<Loss> combination(const Risks& risks, const std::function<std::uint64_t(std::uint64_t)>& pick) {
  std::vector<Loss> losses;
  for (const std::vector<Loss>& choices : risks) {
    if (const std::uint64_t choice = pick(choices.size() + 1); choice > 0)
      losses.push_back(choices[choice - 1]);
  }
  return losses;
}

Tier tier_at(const Replay& replay, std::size_t after) {
  return after == replay.size()            ? Tier::kAfterTheSave
         : is_inside_writes(replay, after) ? Tier::kOther
                                           : Tier::kPlain;
}

// Requests that were under way together may land in any order. This adds the states that the recorded order
// does not pass through: any one of them alone, and all but any one.
void add_other_orders(const Replay& replay, std::vector<Tiered>& recipes, Listing& listing) {
  const std::vector<Operation>& all = replay.recording().operations;
  for (std::size_t first = 0, end = 0; first < all.size(); first = std::max(end, first + 1)) {
    end = first;
    while (end < all.size() && all[end].is_a_request() && all[end].time == all[first].time) ++end;
    if (end - first > 3) listing.whole = false;
    for (std::size_t one = first + 1; one <= end && end - first > 1; ++one) {
      Recipe alone{one};
      for (std::size_t other = first + 1; other < one; ++other)
        alone.losses.push_back({Kind::kUndone, other});
      recipes.push_back({alone, Tier::kPlain});
      if (one < end) recipes.push_back({{end, false, {{Kind::kUndone, one}}}, Tier::kPlain});
    }
  }
}

// Most flips in a text break its syntax. These change the first digit of a number into another but zero.
std::vector<std::uint64_t> bits_of_numbers(const fs::path& file, Random& random) {
  constexpr std::uint64_t kLongestText = 1 << 20;
  const bool is_small = fs::is_regular_file(fs::symlink_status(file)) && fs::file_size(file) <= kLongestText;
  const std::string text = is_small ? read_file(file) : "";
  if (text.find('\0') != std::string::npos) return {};
  std::vector<std::uint64_t> bits;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const bool starts = at == 0 || std::string_view(" \t\n:=,[(-").find(text[at - 1]) != std::string::npos;
    if (starts && text[at] >= '0' && text[at] <= '9') bits.push_back(at * 8 + (text[at] == '1' ? 1 : 0));
  }
  std::shuffle(bits.begin(), bits.end(), random);
  bits.resize(std::min(bits.size(), 2 * kFlips));
  return bits;
}

}  // namespace

Listing states_after_kill(const Replay& replay, const Words& checkpoints, std::uint64_t seed,
                          std::size_t saved) {
  Random random(seed);
  Listing listing;
  std::vector<Tiered> recipes{{{replay.size()}, Tier::kIntact}};
  for (const std::size_t after : crash_points(replay, random, listing)) {
    recipes.push_back({{after}, tier_at(replay, after)});
    if (after == replay.size()) continue;
    const Operation& next = replay.recording().operations[after];
    if (next.action == Action::kWrite && next.size > 1)
      recipes.push_back({{after, true}, tier_at(replay, after)});
  }
  put_repeats_first(recipes, replay.size(), saved);
  add_other_orders(replay, recipes, listing);
  list_distinct(recipes, replay, checkpoints, random, listing);
  return listing;
}

Listing states_after_power_loss(const Replay& replay, const Words& checkpoints, std::uint64_t seed,
                                std::size_t saved) {
  Random random(seed);
  Listing listing;
  const std::vector<std::size_t> points = crash_points(replay, random, listing);
  double total = 0;
  for (const std::size_t after : points) total += combinations(replay.at_risk(after));
  const bool all_fit = total <= kMostRecipes;
  listing.whole = listing.whole && all_fit;

  std::vector<Tiered> recipes{{{replay.size()}, Tier::kIntact}};
  for (const std::size_t after : points) {
    const Risks risks = replay.at_risk(after);
    const std::size_t share = after == replay.size() ? kMostRecipes / 4 : kMostRecipes / 4 / points.size();
    recipes.push_back({{after}, tier_at(replay, after)});
    std::vector<std::vector<Loss>> plain = plain_losses(risks);
    if (!all_fit && plain.size() > share) {
      std::shuffle(plain.begin(), plain.end(), random);
      plain.resize(share);
    }
    for (const std::vector<Loss>& losses : plain)
      recipes.push_back({{after, false, losses}, tier_at(replay, after)});
    const std::size_t others = all_fit ? static_cast<std::size_t>(combinations(risks)) : share;
    for (std::uint64_t index = 0; index < others; ++index) {
      auto pick = [&, rest = index](std::uint64_t count) mutable {
        return all_fit ? std::exchange(rest, rest / count) % count : random() % count;
      };
      recipes.push_back({{after, false, combination(risks, pick)}, Tier::kOther});
    }
  }
  // The simplest way to a state explains it best.
  const auto order = [&](const Tiered& each) {
    return std::pair(each.recipe.after != replay.size(), each.recipe.losses.size());
  };
  std::stable_sort(recipes.begin(), recipes.end(),
                   [&](const Tiered& a, const Tiered& b) { return order(a) < order(b); });
  put_repeats_first(recipes, replay.size(), saved);
  add_other_orders(replay, recipes, listing);
  list_distinct(recipes, replay, checkpoints, random, listing);
  return listing;
}

Listing damaged_states(const Replay& replay, const fs::path& real, const Words& files, std::uint64_t seed) {
  Random random(seed);
  const Image intact = replay.image({replay.size()});
  std::vector<Tiered> recipes{{{replay.size()}, Tier::kIntact}};
  for (const std::string& path : files) {
    const NodeId file = intact.at(path).node;
    const std::uint64_t size = replay.final_size(file);
    const auto add = [&](Kind kind, std::uint64_t amount, Tier tier) {
      recipes.push_back({{replay.size(), false, {{kind, file, amount}}}, tier});
    };
    add(Kind::kDeleted, 0, Tier::kPlain);
    if (size == 0) continue;
    add(Kind::kTruncated, size / 2, Tier::kPlain);
    add(Kind::kFlipped, size / 2 * 8, Tier::kPlain);
    for (const std::uint64_t length : {std::uint64_t{0}, size - 1})
      add(Kind::kTruncated, length, Tier::kOther);
    // One in each part, since a header, the tensors and an index are checked in different ways.
    for (std::uint64_t part = 0; part < kFlips; ++part)
      add(Kind::kFlipped, (part * size * 8 + random() % (size * 8)) / kFlips, Tier::kOther);
    for (const std::uint64_t bit : bits_of_numbers(real / path, random))
      add(Kind::kFlipped, bit, Tier::kOther);
  }
  Listing listing;
  list_distinct(recipes, replay, files, random, listing);
  return listing;
}

std::vector<const Operation*> calls_to_fail(const Recording& recording, std::size_t most,
                                            std::uint64_t seed) {
  std::vector<const Operation*> calls;
  for (const Operation& each : recording.operations) {
    if (each.number > 0 && calls.size() < most) calls.push_back(&each);
  }
  // The last write to a file is the one whose failure is most easily missed.
  std::map<std::pair<NodeId, Action>, const Operation*> last;
  for (const Operation* each : calls) last[{each->node, each->action}] = each;
  Random random(seed);
  std::shuffle(calls.begin(), calls.end(), random);
  std::stable_partition(calls.begin(), calls.end(),
                        [&](const Operation* each) { return last.at({each->node, each->action}) == each; });
  return calls;
}

}  // namespace ckptcheck::crash
