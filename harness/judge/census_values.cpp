#include "harness/judge/census_values.h"

namespace ckptcheck {

std::string_view description_of(const Value& value) {
  return value.as<std::string>() != nullptr ? std::string_view(*value.as<std::string>()) : std::string_view();
}

bool describe_alike(std::string_view a, std::string_view b) {
  const auto is_a_sample_of = [](std::string_view sample, std::string_view whole) {
    constexpr std::string_view kSampled = " sampled";
    if (!sample.ends_with(kSampled)) return false;
    sample.remove_suffix(kSampled.size());
    // With no hash at all it says only what kind of value it is.
    return sample.find(' ') != std::string_view::npos && whole.substr(0, whole.rfind(' ')) == sample;
  };
  return a == b || is_a_sample_of(a, b) || is_a_sample_of(b, a);
}

Words parts_of(std::string_view text, char separator) {
  Words parts;
  for (std::string_view part : split_after(text, {&separator, 1})) {
    if (part.ends_with(separator)) part.remove_suffix(1);
    parts.emplace_back(part);
  }
  return parts;
}

std::string parent_of(const std::string& path) {
  return path.substr(0, path.find('/') == std::string::npos ? 0 : path.rfind('/'));
}

const Value* value_at(const LiveValues& values, const std::string& path) {
  const auto direct = values.find(path);
  if (direct != values.end() && !description_of(direct->second).starts_with('@')) return &direct->second;
  std::string known;
  const Value* value = nullptr;
  for (const std::string_view name : split_after(path, "/")) {
    known += name;
    const bool goes_on = known.ends_with('/');
    auto found = values.find(std::string_view(known).substr(0, known.size() - (goes_on ? 1 : 0)));
    if (found != values.end() && description_of(found->second).starts_with('@')) {
      known = description_of(found->second).substr(1);
      found = values.find(known);
      if (goes_on) known += '/';
    }
    value = found != values.end() ? &found->second : nullptr;
  }
  return value;
}

std::optional<LiveObject> object_at(const LiveValues& values, const std::string& path) {
  const Value* value = value_at(values, path);
  if (value == nullptr || !description_of(*value).starts_with("object ")) return std::nullopt;
  Words words = parts_of(description_of(*value), ' ');
  words.resize(5);
  return LiveObject{words[2] == "library", words[3].size() > 1 ? parts_of(words[3], ',') : Words{},
                    component_named(words[4])};
}

}  // namespace ckptcheck
