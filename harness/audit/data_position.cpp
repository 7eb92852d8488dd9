// A position in the data goes back at the end of each epoch or shard, and must not at any other time.
#include <re2/re2.h>

#include <algorithm>
#include <cmath>

#include "harness/audit/rules.h"
#include "harness/tree/glob.h"

namespace ckptcheck::audit {
namespace {

bool counts_shards(const std::string& key) {
  static const RE2 kShards(R"((shard|file|chunk)s?(_[a-z]+)?$)");
  return RE2::PartialMatch(key, kShards) && !any_glob_matches({"*_pos", "*_position", "*_offset"}, key);
}

bool is_named_as_a_total(const std::string& key) {
  return any_glob_matches({"*seen*", "*total*", "*tokens*", "*consumed*"}, key) &&
         key.find("epoch") == std::string::npos;
}

class Position {
 public:
  Position(const History& history, const Clock& clock, std::string key)
      : snapshots_(history.snapshots),
        clock_(clock),
        key_(std::move(key)),
        is_total_(is_named_as_a_total(key_)) {
    for (const Snapshot& snapshot : snapshots_)
      values_.push_back(static_cast<double>(snapshot.positions.at(key_)));
    for (std::size_t i = 1; i < values_.size(); ++i) setbacks_ += values_[i] <= values_[i - 1] ? 1 : 0;
  }

  std::optional<Sign> sign_at(std::size_t i) const {
    const Snapshot& a = snapshots_[i - 1];
    const Snapshot& b = snapshots_[i];
    if (values_[i] > values_[i - 1] || values_[i] == 0 ||
        (values_[i] == values_[i - 1] && counts_shards(key_)) ||
        (std::ranges::count(values_, values_[0]) == std::ssize(values_) &&
         (values_.size() > 2 || (!is_total_ && std::fmod(values_[0], clock_.times[0]) != 0))))
      return std::nullopt;
    Sign sign{"data_repeats",
              Component::kData,
              i - 1,
              i,
              fmt::format("the data position went from {} to {} while training went on", values_[i - 1],
                          values_[i]),
              "",
              key_};
    if (has_outlasted_an_epoch(i - 1)) return sign;
    if (values_.size() == 2 && values_[0] == values_[1] && !is_total_) {
      sign.doubt = "With only two checkpoints, a setting would look the same.";
      sign.needs_only_a_restart = true;
    }
    if (a.epoch && b.epoch && std::floor(*b.epoch) != std::floor(*a.epoch)) return std::nullopt;
    if (!is_total_ && has_another_risen(i)) return std::nullopt;
    if (a.epoch && b.epoch)
      return may_be_an_epochs_end(i - 1) && !repeats_earlier(i) ? std::nullopt : std::optional(sign);
    // Without an epoch, only a position that began again exactly at the checkpoint stands out from a wrap.
    const bool began_at_a_save = began_again(i);
    if (began_at_a_save && *std::ranges::max_element(values_) > values_[i - 1]) return sign;
    if (setbacks_ > 1 || (!began_at_a_save && !is_total_)) return std::nullopt;
    if (!began_at_a_save || !is_total_ || values_.size() == 2) {
      sign.doubt = "No epoch is saved, and the end of one would look the same.";
      sign.needs_only_a_restart = true;
    }
    return sign;
  }

 private:
  bool is_proportional(std::size_t last) const {
    for (std::size_t i = 1; i <= last; ++i) {
      if (!nearly_equal(values_[i] * clock_.times[0], values_[0] * clock_.times[i])) return false;
    }
    return true;
  }

  bool has_outlasted_an_epoch(std::size_t last) const {
    const auto& first = snapshots_[0].epoch;
    const auto& then = snapshots_[last].epoch;
    if (!first || !then || !is_proportional(last) || std::floor(*then) == std::floor(*first)) return false;
    // The epoch may be counted up at its end, before the position is reset, so one change alone proves
    // nothing.
    const bool ends_another_sooner =
        snapshots_[last + 1].epoch > then && clock_.times[last + 1] < 2 * clock_.times[last];
    return *then != std::floor(*then) || *then - *first > 1 || snapshots_[last - 1].epoch == then ||
           ends_another_sooner || clock_.unit == Clock::Unit::kEpoch;
  }

  bool may_be_an_epochs_end(std::size_t i) const {
    return values_[i] == *std::ranges::max_element(values_) &&
           *snapshots_[i].epoch > (i > 0 ? snapshots_[i - 1].epoch.value_or(0) : 0);
  }

  bool repeats_earlier(std::size_t i) const {
    return std::any_of(
        snapshots_.begin(), snapshots_.begin() + static_cast<std::ptrdiff_t>(i), [&](const Snapshot& each) {
          return each.epoch == snapshots_[i].epoch && each.positions == snapshots_[i].positions;
        });
  }

  // Whether it has come as far as it would if it had started from 0 at the checkpoint before.
  bool began_again(std::size_t i) const {
    const double rate = values_[i - 1] / clock_.times[i - 1];
    return is_proportional(i - 1) && nearly_equal(values_[i], rate * (clock_.times[i] - clock_.times[i - 1]));
  }

  // Such as the number of a shard. A total rises whatever the loader does, so it explains only what may be a
  // wrap.
  bool has_another_risen(std::size_t i) const {
    const auto& earlier = snapshots_[i - 1].positions;
    const bool may_wrap = values_[i] == values_[i - 1] || !began_again(i);
    return std::ranges::any_of(snapshots_[i].positions, [&](const auto& each) {
      const auto before = earlier.find(each.first);
      return before != earlier.end() && each.second > before->second &&
             (may_wrap || counts_shards(each.first) || !is_named_as_a_total(each.first));
    });
  }

  const std::vector<Snapshot>& snapshots_;
  const Clock& clock_;
  std::string key_;
  bool is_total_;
  std::vector<double> values_;
  int setbacks_ = 0;
};

}  // namespace

Signs data_signs(const History& history, const Clock& clock) {
  const std::vector<Snapshot>& snapshots = history.snapshots;
  Signs signs;
  for (const auto& [key, value] : snapshots[0].positions) {
    if (!std::ranges::all_of(snapshots,
                             [&key = key](const Snapshot& each) { return each.positions.contains(key); }))
      continue;
    const Position position(history, clock, key);
    for (std::size_t i = 1; i < snapshots.size(); ++i) {
      if (const auto sign = position.sign_at(i)) signs.push_back(*sign);
    }
  }
  for (std::size_t i = 1; i < snapshots.size(); ++i) {
    const Snapshot& a = snapshots[i - 1];
    const Snapshot& b = snapshots[i];
    // final.pt may count its epochs in another way than the others do.
    if (!a.epoch || !b.epoch || *b.epoch >= *a.epoch - (a.series == b.series ? 0 : 1)) continue;
    signs.push_back(
        {"data_repeats", Component::kData, i - 1, i,
         fmt::format("the epoch went back from {:.4g} to {:.4g} while training went on", *a.epoch, *b.epoch),
         b.has_derived_epoch ? "A smaller batch or more data would look the same." : ""});
  }
  return signs;
}

}  // namespace ckptcheck::audit
