#include "harness/judge/suspects.h"

#include <algorithm>

#include "harness/compare/component.h"
#include "harness/judge/census_values.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

bool is_an_index(const std::string& name) {
  return !name.empty() && name.find_first_not_of("0123456789") == std::string::npos;
}

}  // namespace

void label(Suspect& suspect, const LiveValues& values) {
  using enum Component;
  if (suspect.is_unit()) {
    suspect.component = component_named(suspect.path.substr(kUnitScope.size()))
                            .value_or(suspect.path == kBatchesPath ? kData : kOther);
    return;
  }
  Words paths{suspect.path};
  const Value alias = "@" + suspect.path;
  for (const auto& [path, value] : values) {
    if (value == alias) paths.push_back(path);
  }
  std::optional<Component> component;
  for (const std::string& path : paths) {
    for (std::string holder = path; !holder.empty(); holder = parent_of(holder)) {
      const std::optional<LiveObject> object = object_at(values, holder);
      if (!object) continue;
      for (const std::string& base : object->bases)
        suspect.labels.push_back(base + replaced(path.substr(holder.size()), "/", "."));
      if (!component) component = object->component;
      const bool is_one_thing = object->component == kSchedule || object->component == kScaler;
      if (is_one_thing && object->is_librarys && path == suspect.path) suspect.whole = holder;
    }
  }
  const bool is_global = suspect.path.starts_with(kGeneratorScope);
  // JAX's keys and Keras's seeds are arrays.
  const bool is_a_generator = suspect.is_a("rng") || suspect.is_a("tensor uint32[2] ");
  suspect.component = is_a_generator && (is_global || component != kData) ? kRng : component.value_or(kOther);
}

bool Suspect::is_a(std::string_view kind) const {
  return description_of(actual).starts_with(kind) || description_of(expected).starts_with(kind);
}

std::string Suspect::same_as() const {
  return std::string(description_of(expected).starts_with('@') ? description_of(expected).substr(1) : "");
}

std::string Suspect::collection() const {
  const auto is_an_item = [](const std::string& place) {
    return place.find_first_of("#0123456789", place.rfind('/') + 1) == place.rfind('/') + 1;
  };
  if (!same_as().empty()) return "";
  // The keys of a pytree are often a library's, which the census shows as digests.
  std::string holder = path.substr(0, path.find("/#"));
  while (holder.find('/') != std::string::npos && is_an_item(holder)) holder = parent_of(holder);
  if (is_a("tensor") && holder != path) return holder;

  // The numbers of a short list each have a meaning of their own.
  Words names = parts_of(expected.is_number() && is_an_item(path) ? parent_of(path) : path, '/');
  std::ranges::replace_if(names, is_an_index, "*");
  if (!contains(names, "*")) return "";
  while (names.back() == "*") names.pop_back();
  return join(names, "/");
}

std::string Suspect::variable() const {
  const std::size_t slash = std::min(path.find('/'), path.size());
  std::string scope = path.substr(0, slash);
  // Flax keeps each variable's array in such an attribute.
  const std::string rest =
      replaced(replaced(replaced(path.substr(slash), "/_raw_value", ""), "/", "."), "|", "/");
  if (path.starts_with(kGeneratorScope)) return "rng/" + rest.substr(1);
  if (scope.empty() || scope.ends_with("()") || is_unit()) return rest.empty() ? scope : rest.substr(1);
  std::erase_if(scope, [](char letter) { return letter == '<' || letter == '>'; });
  return scope + rest;
}

std::optional<Excuse> excuse_for(const Suspect& suspect, const Policy& policy, const Value& versions) {
  if (suspect.is_unit()) return std::nullopt;
  // The trace calls these "rng/NAME" and "schedule/CLASS/NAME".
  Words names;
  for (std::string name = suspect.variable(); !name.empty();
       name.resize(name.find('.') == std::string::npos ? 0 : name.rfind('.')))
    names.insert(names.end(), {name, join_key(name_of(suspect.component), name)});
  for (const std::string& each : suspect.whole.empty() ? Words{} : suspect.labels)
    names.push_back(
        join_key(name_of(suspect.component), replaced(each.substr(each.find('.') + 1), ".", "/")));
  if (std::ranges::any_of(names,
                          [&](const std::string& name) { return any_glob_matches(policy.ignore, name); }))
    return Excuse{true, "the trainer file's `ignore` names it"};

  for (const Preset::Key& key : live_keys(policy.presets, versions)) {
    if (std::ranges::any_of(suspect.labels,
                            [&](const std::string& each) { return glob_matches(key.glob, each); }))
      return Excuse{true, "a framework's preset names it: " + key.reason};
  }
  const auto is_launch = [](const Value& value) { return description_of(value).starts_with("launch "); };
  const bool is_a_default = !suspect.moves && description_of(suspect.expected).starts_with("string ");
  if (is_launch(suspect.actual) &&
      (suspect.expected.is_null() || is_launch(suspect.expected) || is_a_default))
    return Excuse{false, "it follows from the run's own command line"};
  return std::nullopt;
}

Words paths_of(const Suspects& suspects) {
  Words paths;
  for (const Suspect& each : suspects) paths.push_back(each.path);
  return paths;
}

}  // namespace ckptcheck
