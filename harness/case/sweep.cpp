#include "harness/case/sweep.h"

#include <fmt/core.h>

#include <array>

namespace ckptcheck {
namespace {

struct Wording {
  std::string_view name, phrase;
};

// In the order of the enum.
constexpr std::array<Wording, 9> kOutcomes{{
    {"silently_wrong", "silently wrong"},
    {"nothing_recoverable", "with nothing recoverable"},
    {"good_checkpoint_unused", "failed loudly although a good checkpoint remains"},
    {"lost_finished_work", "lost finished work"},
    {"not_reported", "with the error not reported"},
    {"undecided", "undecided"},
    {"noticed", "noticed the damage"},
    {"resumed_from_old", "resumed from the old checkpoint"},
    {"resumed_from_new", "resumed from the new checkpoint"},
}};

}  // namespace

std::string_view name_of(Outcome outcome) { return kOutcomes.at(static_cast<std::size_t>(outcome)).name; }

std::string show_outcomes(const std::map<Outcome, std::size_t>& counts) {
  Words parts;
  for (const auto& [outcome, count] : counts)
    parts.push_back(fmt::format("{} {}", count, kOutcomes.at(static_cast<std::size_t>(outcome)).phrase));
  return join(parts);
}

std::string Sweep::text() const {
  std::map<Outcome, std::size_t> counts;
  for (const SweptState& state : states) ++counts[state.outcome];
  return fmt::format("{} of {}{}{}: {}", states.size(), whole ? "" : "at least ",
                     counted(static_cast<long long>(found), kind == "write-error" ? "error" : "state"),
                     states.size() < found || !whole ? fmt::format(", with seed {}", seed) : "",
                     show_outcomes(counts));
}

}  // namespace ckptcheck
