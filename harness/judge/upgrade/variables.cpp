#include "harness/judge/upgrade/variables.h"

#include <algorithm>
#include <cmath>

#include "harness/judge/census_values.h"
#include "harness/judge/suspects.h"
#include "harness/judge/upgrade/restored_state.h"

namespace ckptcheck {
namespace {

const LiveValues* first_look(const Record* run) {
  return run != nullptr && !run->censuses.empty() ? run->censuses.front()->look("first") : nullptr;
}

std::optional<std::string> shown_in(const LiveValues& values, const std::string& path) {
  const Value* found = value_at(values, path);
  return found != nullptr ? std::optional(found->show()) : std::nullopt;
}

bool is_shown_as(const std::optional<std::string>& shown, const std::string& other) {
  const auto unquoted = [](std::string_view text) {
    return text.starts_with('"') ? text.substr(1, text.size() - 2) : text;
  };
  // Older pins do not say so where they hashed only the start of a buffer.
  const std::string pinned(unquoted(other));
  return shown &&
         (describe_alike(unquoted(*shown), pinned) || describe_alike(unquoted(*shown), pinned + " sampled"));
}

std::string last_part(const std::string& path) { return path.substr(path.rfind('/') + 1); }

std::string key_holding(const std::string& path, const Value& value, const Tree& saved) {
  const bool is_unique = is_a_measurement(value.show());
  for (const auto& [key, leaf] : saved) {
    const auto* held = std::get_if<Value>(&leaf);
    if (held != nullptr && *held == value && (is_unique || last_part(key) == last_part(path))) return key;
  }
  return "";
}

// The trace compares these itself, or they only say how objects are linked.
bool is_structure(const Value& value) {
  const std::string shown = value.show();
  return std::ranges::any_of(Words{"\"@", "\"object ", "\"traced", "\"rng ", "\"launch "},
                             [&](const std::string& kind) { return shown.starts_with(kind); });
}

bool is_seen_to_rest(const std::string& path, const Value& first, const Census& census) {
  std::size_t looks = 0;
  for (const Census::Look& look : census.looks) {
    const Value* value = value_at(look.values, path);
    if (value != nullptr && *value != first) return false;
    looks += value != nullptr ? 1 : 0;
  }
  return looks > 1;
}

// Whether a number from the checkpoint is in none of today's variables. The loaded checkpoint itself may
// still be in memory, which restores nothing.
bool is_mislaid(const RestoredVariable& variable, const Record& run) {
  const LiveValues& today = *first_look(&run);
  const auto& census = *run.censuses.front();
  char* end = nullptr;
  const double number = std::strtod(variable.value.c_str(), &end);
  if (variable.key.empty() || *end != '\0') return false;
  const bool is_a_count = variable.value.find('.') == std::string::npos;
  const auto own = today.find(variable.path);
  if (is_a_count && own != today.end() && own->second.is_number())
    return std::abs(own->second.number() - number) > 1;
  return std::ranges::none_of(today, [&](const auto& entry) {
    const auto& [path, value] = entry;
    // The probe hashes a key that the source does not spell.
    const bool is_an_item =
        path.rfind('/') > 0 && (path.ends_with("/" + variable.key) || last_part(path).starts_with('#'));
    if (path != variable.path && is_an_item) return false;
    if (!is_a_count) return are_close(value, number);
    // A layer's width may equal a count by chance, and any setting a small one.
    constexpr double kLargestByChance = 16;
    const bool is_as_shallow = std::ranges::count(path, '/') <= std::ranges::count(variable.path, '/');
    const bool may_be_a_setting = number <= kLargestByChance && last_part(path) != last_part(variable.path) &&
                                  is_seen_to_rest(path, value, census);
    const bool may_count =
        (is_as_shallow && !may_be_a_setting) || (census.moving && census.moving->contains(path));
    return may_count && (are_close(value, number) || are_close(value, number + 1));
  });
}

}  // namespace

std::vector<RestoredVariable> restored_variables(const PinnedRuns& runs, const Tree& saved) {
  const LiveValues* resumed = first_look(runs.continued);
  const LiveValues* fresh = first_look(runs.whole);
  if (resumed == nullptr || fresh == nullptr) return {};
  const auto& moving = runs.whole->censuses.front()->moving;
  std::vector<RestoredVariable> variables;
  for (const auto& [path, value] : *resumed) {
    const std::string shown = value.show();
    const std::optional<std::string> initial = shown_in(*fresh, path);
    const bool is_stable =
        std::ranges::all_of(Lineage{runs.repeat, runs.rounded}, [&, &at = path](const Record* run) {
          return first_look(run) == nullptr || shown_in(*first_look(run), at) == shown;
        });
    if (!initial || is_shown_as(initial, shown) || !is_stable || is_structure(value)) continue;
    const std::string key = key_holding(path, value, saved);
    if (!moving || moving->contains(path) || (!key.empty() && is_a_measurement(shown)))
      variables.push_back({path, shown, *initial, key});
  }
  return variables;
}

Grounds lost_variables(const Trial& trial, const Policy& policy, Judgement& judgement) {
  const std::vector<RestoredVariable>& variables = policy.upgrade->baseline.variables;
  const LiveValues* today = first_look(&trial.last());
  if (today == nullptr) {
    if (!variables.empty()) judgement.unobserved.emplace("live state");
    return {};
  }
  Grounds grounds;
  for (const RestoredVariable& each : variables) {
    const std::optional<std::string> own = shown_in(*today, each.path);
    // A refactor may rename a variable or count from elsewhere, but a fresh run's value is what a loss
    // leaves.
    const bool is_fresh = is_shown_as(own, each.fresh);
    if (is_shown_as(own, each.value) || (!is_fresh && !is_mislaid(each, trial.last()))) continue;
    const Suspect suspect{each.path};
    if (const auto excuse = excuse_for(suspect, policy, {})) {
      judgement.rulings.add(suspect.variable(), {Disposition::kDeclared, excuse->evidence});
      continue;
    }
    const bool is_certain = own && !each.key.empty() && (is_fresh || is_a_measurement(each.value));
    if (!is_certain)
      judgement.rulings.add(suspect.variable(), {Disposition::kUnproven, "only this variable differs"});
    const std::string detail =
        each.value.starts_with('"') ? "is as in a fresh run, and the pinned resume had another value"
        : own                       ? fmt::format("is {}{}, where the pinned resume had {}", *own,
                            is_fresh ? " as in a fresh run" : "", each.value)
              : fmt::format("was {} in the pinned resume, and no variable has that value", each.value);
    grounds.push_back({.kind = Ground::Kind::kNotRestored,
                       .run = 1,
                       .detail = each.key,
                       .lost = {{0,
                                 Phase::kStart,
                                 Component::kOther,
                                 {{Difference::Kind::kValues, suspect.variable(), detail}}}},
                       .doubt = is_certain ? Ground::Doubt::kNone : Ground::Doubt::kLiveOnly});
  }
  return grounds;
}

}  // namespace ckptcheck
