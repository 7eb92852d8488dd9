#include "harness/judge/resharding.h"

#include <algorithm>

#include "harness/judge/live_state.h"
#include "harness/judge/lost_state.h"
#include "harness/judge/ranks.h"

namespace ckptcheck {
namespace {

using enum Component;

std::optional<std::vector<Tree>> rates_of(const Lineage& runs) {
  std::vector<Tree> rates;
  for (const Record* run : runs) {
    if (!run->trace) return std::nullopt;
    for (const Step& step : run->trace->steps) {
      if (!step.inputs.contains(kSchedule)) return std::nullopt;
      Tree& used = rates.emplace_back(step.inputs.at(kSchedule));
      if (run->is_probed())
        std::erase_if(used, [](const auto& entry) { return !entry.first.starts_with(kRateKey); });
    }
  }
  return rates;
}

const std::int64_t* count_at(const Contents& contents, const std::string& key) {
  const Value* value = contents.scalar(key);
  return value != nullptr ? value->as<std::int64_t>() : nullptr;
}

}  // namespace

bool Trial::is_resharded() const {
  const Record& usual = control.empty() ? *runs.front() : whole();
  return std::ranges::any_of(runs, [&](const Record* run) { return run->world_size != usual.world_size; });
}

Grounds not_resharded(const Lineage& runs, std::size_t run, bool must_see_all) {
  const Record& resumed = *runs[run];
  const Record& saver = *runs[run - 1];
  const auto unseen = [&](std::string detail) {
    return must_see_all ? Grounds{unobserved_ground(std::move(detail))} : Grounds{};
  };
  for (const Record* each : {&resumed, &saver}) {
    if (!each->trace) return unseen(fmt::format("Run \"{}\" wrote no trace.", each->name));
  }
  for (const Trace* rank : resumed.ranks()) {
    if (!rank->start || !shows_weights(&*rank->start))
      return unseen(fmt::format("Run \"{}\" does not show the weights that it started with.", resumed.name));
  }

  const Resharding result = lost_in_resharding(resumed.ranks(), saver.ranks());
  Grounds grounds;
  for (std::size_t rank = 0; rank < result.lost.size(); ++rank) {
    if (!result.lost[rank].empty())
      grounds.push_back(
          {.kind = Ground::Kind::kNotRestored, .run = run, .rank = rank, .lost = result.lost[rank]});
  }
  if (!grounds.empty() || (result.incomparable.empty() && result.compared > 0)) return grounds;
  return unseen(fmt::format(
      "Runs \"{}\" and \"{}\" do not show the same whole tensors{}.", saver.name, resumed.name,
      result.incomparable.empty() ? ""
                                  : ": their ranks hold other pieces of " + join_some(result.incomparable)));
}

std::optional<Divergences> compare_rates(const Trial& trial, const Tolerance& tolerance) {
  const auto actual = rates_of(trial.runs);
  const auto expected = rates_of(trial.control);
  if (!actual || !expected || actual->size() != expected->size()) return std::nullopt;
  const auto shows_none = [](const std::vector<Tree>& rates) {
    return !rates.empty() && std::ranges::all_of(rates, [](const Tree& each) { return each.empty(); });
  };
  if (shows_none(*actual) && shows_none(*expected)) return std::nullopt;
  // An absolute bound that suits a loss would pass any learning rate.
  const Tolerance relative{.rtol = std::max(tolerance.rtol.value_or(0), 1e-12)};
  for (std::size_t i = 0; i < actual->size(); ++i) {
    Differences differences = compare((*actual)[i], (*expected)[i], relative);
    if (!differences.empty())
      return Divergences{{std::int64_t(i) + 1, Phase::kRate, kSchedule, std::move(differences)}};
  }
  return Divergences{};
}

PerRank::PerRank(const Trial& trial, bool rates_agree)
    : ranks_(trial.last().world_size.value_or(1)),
      usual_ranks_(trial.whole().world_size.value_or(1)),
      rates_agree_(rates_agree) {}

// On the side with more ranks, some number in the name takes exactly their values.
bool PerRank::is_numbered_by_rank(const std::string& name, const Has& in_actual,
                                  const Has& in_expected) const {
  constexpr std::string_view kDigits = "0123456789";
  for (std::size_t begin = name.find_first_of(kDigits); begin != std::string::npos;) {
    const std::size_t end = std::min(name.find_first_not_of(kDigits, begin), name.size());
    const auto count = [&](const Has& has, std::int64_t most) {
      const auto with = [&](std::int64_t rank) {
        return fmt::format("{}{:0{}}{}", name.substr(0, begin), rank, name[begin] == '0' ? end - begin : 1,
                           name.substr(end));
      };
      std::int64_t members = 0;
      while (members <= most && has(with(members))) ++members;
      return members;
    };
    // One rank's file may have no number. But the items of a list that is gone were not the ranks'.
    const bool is_an_item = begin > 0 && name[begin - 1] == '/' && (end == name.size() || name[end] == '/');
    const auto is_unnumbered = [&](const Has& has) {
      return count(has, 1) == 0 && (!is_an_item || has(name.substr(0, begin - 1) + name.substr(end)));
    };
    const auto fits = [&](const Has& has, std::int64_t ranks) {
      return count(has, ranks) == ranks || (ranks == 1 && is_unnumbered(has));
    };
    if (ranks_ != usual_ranks_ && fits(in_actual, ranks_) && fits(in_expected, usual_ranks_)) return true;
    begin = name.find_first_of(kDigits, end);
  }
  return false;
}

std::optional<Ruling> PerRank::excuse(const std::string& key, const Contents& actual,
                                      const Contents& expected, bool may_have_restarted) const {
  const auto resharded = [](const char* evidence) { return Ruling{Disposition::kResharded, evidence}; };
  const auto in = [](const Contents& side) {
    return [&side](const std::string& name) { return side.tree.contains(name); };
  };
  const Component component = (expected.tree.contains(key) ? expected : actual).label(key).component;
  if (component == kRng || component == kData)
    return resharded("each rank has its own RNG and data position, and the losses meet the tolerance");
  if (component == kSchedule && rates_agree_)
    return resharded("a scheduler may count in units of the world size, and every learning rate agrees");
  if (is_numbered_by_rank(key, in(actual), in(expected)))
    return resharded("there is one for each rank, and the losses meet the tolerance");

  const std::int64_t* own = count_at(actual, key);
  const std::int64_t* usual = count_at(expected, key);
  const auto is_ratio = [&](std::int64_t a, std::int64_t b) {
    return static_cast<long double>(*own) * b == static_cast<long double>(*usual) * a;
  };
  if (own != nullptr && usual != nullptr && !may_have_restarted &&
      (is_ratio(ranks_, usual_ranks_) || is_ratio(usual_ranks_, ranks_)))
    return resharded("it scales with the world size, and the losses meet the tolerance");
  return std::nullopt;
}

}  // namespace ckptcheck
