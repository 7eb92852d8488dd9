#include "harness/transform/convert.h"

#include <algorithm>
#include <map>
#include <set>

#include "harness/transform/program.h"

namespace ckptcheck {
namespace {

// Estimates of the memory, in bytes, that one transform's results may take.
constexpr std::size_t kCostOfAKey = 512, kCostOfAName = 64, kCostOfALetter = 4;
constexpr std::size_t kAllowance = std::size_t{256} << 20U;
constexpr std::size_t kAllowancePerSource = 8192;

// The keys that a transform takes together: for each pattern, by the index that it merges over.
struct Group {
  Match match;
  std::size_t first_pattern = 0;
  std::vector<std::map<std::pair<std::size_t, std::string>, std::size_t>>
      rows;  // an index sorts by its length first
};

struct RoundTrip {
  std::size_t transform;
  std::string key;
  Grid source;
  std::optional<std::string> failure;  // of the way there
};

class Converter {
 public:
  Converter(const Tree& source, const std::vector<Transform>& transforms) : transforms_(transforms) {
    for (const auto& [key, leaf] : source) result_.tensors.push_back({key, std::get<Tensor>(leaf), {key}});
    for (const auto& [key, leaf] : source)
      full_allowance_ += kAllowancePerSource + 2 * kCostOfALetter * key.size();
    programs_.reserve(transforms.size());
    for (const Transform& transform : transforms) programs_.emplace_back(transform);
  }

  Conversion run(const std::function<bool(const Converted&)>& is_dropped, const Meter& meter) {
    for (std::size_t index = 0; index < transforms_.size(); ++index) apply(index);
    std::set<std::string> needed;
    for (const Converted& item : result_.tensors) {
      if (!is_dropped(item)) needed.insert(item.sources.begin(), item.sources.end());
    }
    std::erase_if(trips_, [&](const RoundTrip& trip) { return !needed.contains(trip.key); });
    std::uint64_t total = 0, done = 0;
    for (const RoundTrip& trip : trips_) total += bytes_in(trip.source);
    for (const RoundTrip& trip : trips_) {
      const std::string& name = transforms_[trip.transform].name;
      std::vector<Trouble>& troubles = trip.failure ? result_.failed : result_.irreversible;
      if (!has(troubles, name)) {
        const auto cause = trip.failure ? trip.failure : why_no_round_trip(trip);
        if (cause) troubles.push_back({name, fmt::format("for {}, {}", trip.key, *cause)});
      }
      if (meter) meter(done += bytes_in(trip.source), total);
    }
    return std::move(result_);
  }

 private:
  std::optional<std::string> why_no_round_trip(const RoundTrip& trip) const {
    try {
      return programs_[trip.transform].why_no_round_trip(trip.source);
    } catch (const std::bad_alloc&) {
      const Transform& transform = transforms_[trip.transform];
      throw PlacedError(
          transform.place,
          fmt::format(
              "reversing the transform \"{}\" on {} ({}) takes more memory than this process may have",
              transform.name, trip.key, show_bytes(bytes_in(trip.source))));
    }
  }

  // Each transform of a chain may copy every key, or repeat its text.
  void count_made(const Converted& item, const Transform& transform) {
    const std::size_t cost = kCostOfAKey + kCostOfALetter * item.key.size() +
                             kCostOfAName * (item.sources.size() + item.transforms.size());
    if (cost > allowance_)
      throw PlacedError(
          transform.place,
          fmt::format("the transform \"{}\" multiplies the keys beyond our limit", transform.name));
    allowance_ -= cost;
  }

  static std::uint64_t bytes_in(const Grid& grid) {
    std::uint64_t bytes = 0;
    for (const Tensors& row : grid) {
      for (const Tensor& tensor : row) bytes += tensor.byte_size();
    }
    return bytes;
  }

  static bool all_have_values(const Grid& grid) {
    return std::all_of(grid.begin(), grid.end(), [](const Tensors& row) {
      return std::all_of(row.begin(), row.end(), [](const Tensor& tensor) { return tensor.has_values; });
    });
  }

  static bool has(const std::vector<Trouble>& troubles, const std::string& name) {
    return std::any_of(troubles.begin(), troubles.end(),
                       [&](const Trouble& each) { return each.transform == name; });
  }

  std::vector<Group> groups_of(const Transform& transform, const Program& program) const {
    std::vector<Group> groups;
    std::map<std::pair<Match, std::size_t>, std::size_t> latest;
    for (std::size_t item = 0; item < result_.tensors.size(); ++item) {
      const std::string_view key = result_.tensors[item].key;
      for (std::size_t pattern = 0; key.starts_with(transform.scope) && pattern < transform.sources.size();
           ++pattern) {
        auto match = transform.sources[pattern].match(key.substr(transform.scope.size()));
        if (!match) continue;
        std::string index = program.merges_index() ? match->indices.back() : "";
        if (program.merges_index()) match->indices.pop_back();
        const std::size_t first = program.is_pairwise() ? pattern : 0;
        const std::pair column{index.size(), index};
        // Two tensors with one key go into two groups, so that their clash is seen in the end.
        const auto [slot, fresh] = latest.emplace(std::pair(*match, first), groups.size());
        if (fresh || groups[slot->second].rows[pattern - first].contains(column)) {
          slot->second = groups.size();
          groups.push_back({*match, first});
          groups.back().rows.resize(program.is_pairwise() ? 1 : transform.sources.size());
        }
        groups[slot->second].rows[pattern - first].emplace(column, item);
        break;
      }
    }
    return groups;
  }

  // Throws an Error if a member is absent.
  Grid grid_of(const Group& group, const Transform& transform, Converted& origin) const {
    Grid grid;
    for (const auto& row : group.rows) {
      if (row.empty())
        throw Error("no key matches source {} of {}", grid.size() + 1, transform.sources.size());
      Tensors& tensors = grid.emplace_back();
      for (const auto& [column, item] : row) {
        if (!column.second.empty() && column.second != std::to_string(tensors.size()))
          throw Error("index {} is missing", tensors.size());
        const Converted& member = result_.tensors[item];
        tensors.push_back(member.tensor);
        origin.sources.insert(origin.sources.end(), member.sources.begin(), member.sources.end());
        origin.changed = origin.changed || member.changed;
        for (const std::string& name : member.transforms) {
          if (!contains(origin.transforms, name)) origin.transforms.push_back(name);
        }
      }
    }
    return grid;
  }

  static std::string target_key(const Transform& transform, std::size_t pattern, const Match& match) {
    try {
      return transform.scope +
             transform.targets[std::min(pattern, transform.targets.size() - 1)].written_over(match);
    } catch (const Error& error) {
      throw PlacedError(transform.place, fmt::format("the transform \"{}\" cannot name its target: {}",
                                                     transform.name, error.what()));
    }
  }

  void apply(std::size_t index) {
    const Transform& transform = transforms_[index];
    const Program& program = programs_[index];
    const std::vector<Group> groups = groups_of(transform, program);
    if (groups.empty()) return result_.unused.push_back(transform.name);
    if (const auto cause = transform.why_names_do_not_reverse())
      result_.irreversible.push_back({transform.name, *cause});
    std::vector<bool> taken(result_.tensors.size());
    std::vector<Converted> made;
    allowance_ = full_allowance_;
    for (const Group& group : groups) {
      const auto member =
          std::find_if(group.rows.begin(), group.rows.end(), [](const auto& row) { return !row.empty(); });
      const std::string& key = result_.tensors[member->begin()->second].sources.front();
      // Operations are for tensors. What only stands in for one is at most renamed.
      const bool computes =
          !transform.operations.empty() && !result_.tensors[member->begin()->second].tensor.opaque;
      const bool is_one_to_one = program.is_pairwise() && !program.merges_index() && !program.spreads_index();
      if (!computes && !transform.operations.empty() && !is_one_to_one) continue;
      Converted origin{.changed = computes};
      Grid source, target;
      try {
        source = grid_of(group, transform, origin);
        target = computes ? program.run(source) : source;
      } catch (const Error& error) {
        trips_.push_back({index, key, {}, error.what()});
        continue;
      }
      origin.transforms.push_back(transform.name);
      const bool has_values = all_have_values(source);
      for (std::size_t row = 0; row < target.size(); ++row) {
        for (std::size_t column = 0; column < target[row].size(); ++column) {
          Match match = group.match;
          if (program.spreads_index()) match.indices.push_back(std::to_string(column));
          made.push_back(origin);
          made.back().key = target_key(transform, group.first_pattern + row, match);
          made.back().tensor = target[row][column];
          made.back().tensor.has_values = has_values;
          count_made(made.back(), transform);
        }
      }
      for (const auto& row : group.rows) {
        for (const auto& [column, item] : row) taken[item] = true;
      }
      if (computes && has_values) trips_.push_back({index, key, std::move(source)});
    }
    for (std::size_t item = 0; item < taken.size(); ++item) {
      if (!taken[item]) made.push_back(std::move(result_.tensors[item]));
    }
    result_.tensors = std::move(made);
  }

  const std::vector<Transform>& transforms_;
  std::vector<Program> programs_;
  std::vector<RoundTrip> trips_;
  Conversion result_;
  std::size_t full_allowance_ = kAllowance, allowance_ = 0;
};

}  // namespace

Conversion convert(const Tree& source, const std::vector<Transform>& transforms,
                   const std::function<bool(const Converted&)>& is_dropped, const Meter& meter) {
  return Converter(source, transforms).run(is_dropped, meter);
}

}  // namespace ckptcheck
