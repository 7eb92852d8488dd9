#include "harness/compare/component.h"
#include "harness/formats/hash.h"
#include "harness/record/contents.h"

namespace ckptcheck {
namespace {

using Labels = std::map<std::string, Label, std::less<>>;

constexpr int kTwisterWords = 624;

std::string hash_of_bytes(std::span<const std::byte> bytes) {
  Hasher hasher;
  hasher.add(bytes);
  return hasher.hex();
}

// Python's random.getstate() has the Mersenne Twister's words and then its position in one list.
std::optional<std::string> hash_of_list(const Tree& tree, const std::string& list) {
  std::vector<std::uint32_t> words;
  for (int i = 0; i < kTwisterWords; ++i) {
    const auto item = tree.find(list + std::to_string(i));
    const auto* value = item != tree.end() ? std::get_if<Value>(&item->second) : nullptr;
    if (value == nullptr || value->as<std::int64_t>() == nullptr) return std::nullopt;
    words.push_back(static_cast<std::uint32_t>(*value->as<std::int64_t>()));
  }
  return hash_of_bytes(std::as_bytes(std::span(words)));
}

// The members of each state are named by its library, and the place that holds it by the script.
void label_generator(const Tree& tree, const std::string& key, const Leaf& leaf, Labels& labels) {
  const auto mark = [&](std::string_view tail, const std::string& hash, const Words& members) {
    const std::string holder = key.substr(0, key.size() - tail.size());
    labels[key] = {Component::kRng, hash};
    for (const std::string& member : members) {
      if (tree.contains(holder + member)) labels[holder + member] = {Component::kRng, hash};
    }
  };
  if (const auto* tensor = std::get_if<Tensor>(&leaf)) {
    const std::string shape = tensor->has_values && !tensor->opaque ? tensor->show() : "";
    const bool is_cudas = shape == "U8[16]" && labels[key].component == Component::kRng;
    if (shape == "U8[5056]" || is_cudas) mark("", hash_of(*tensor), {});
    if (shape == "U32[624]" && key.ends_with("state/key"))
      mark("state/key", hash_of(*tensor), {"state/pos", "has_gauss", "gauss"});
    if (shape == "U32[624]" && key.ends_with("1")) mark("1", hash_of(*tensor), {"2", "3", "4"});
    return;
  }

  const auto& value = std::get<Value>(leaf);
  if (key.ends_with("state/state") && tree.contains(key.substr(0, key.rfind('/')) + "/inc")) {
    const std::string digits = value.show();
    mark("state/state", hash_of_bytes(std::as_bytes(std::span(digits))),
         {"state/inc", "has_uint32", "uinteger"});
  }
  if (key.ends_with("1/624") && !tree.contains(key.substr(0, key.size() - 1) + "5")) {
    Words members{"2"};
    for (int i = 0; i < kTwisterWords; ++i) members.push_back(fmt::format("1/{}", i));
    if (const auto hash = hash_of_list(tree, key.substr(0, key.rfind('/') + 1)))
      mark("1/624", *hash, members);
  }
}

Component guess_component(const std::string& key, const Leaf& leaf) {
  const auto* value = std::get_if<Value>(&leaf);
  const auto* text = value != nullptr ? value->as<std::string>() : nullptr;
  if (text != nullptr && text->find("bit_generator") != std::string::npos) return Component::kRng;
  const Component guess = component_of(key, leaf);
  // A GAN's generator has its own times and names, and no RNG's state is a fraction or a word.
  const bool is_no_state = text != nullptr || (value != nullptr && value->as<double>() != nullptr);
  return guess == Component::kRng && is_no_state ? Component::kOther : guess;
}

}  // namespace

Labels labels_of(const Tree& tree) {
  Labels labels;
  for (const auto& [key, leaf] : tree)
    labels.emplace_hint(labels.end(), key, Label{guess_component(key, leaf)});
  for (const auto& [key, leaf] : tree) label_generator(tree, key, leaf, labels);
  return labels;
}

}  // namespace ckptcheck
