#include "harness/compare/presets.h"

#include <re2/re2.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "harness/formats/toml.h"
#include "harness/tree/glob.h"
#include "preset_files.h"

namespace ckptcheck {
namespace {

// Where in a tree the checkpoints of a framework start.
Words prefixes_of(const Preset& preset, const Tree& tree) {
  const std::string nested = "/" + preset.marker;
  Words prefixes;
  if (preset.keys.empty()) return prefixes;
  for (const auto& [key, leaf] : tree) {
    if (key == preset.marker || key.ends_with(nested))
      prefixes.push_back(key.substr(0, key.size() - preset.marker.size()));
  }
  return prefixes;
}

template <typename Visit>
void for_each_under(const Tree& tree, const std::string& prefix, const Visit& visit) {
  for (auto at = tree.lower_bound(prefix); at != tree.end() && at->first.starts_with(prefix); ++at)
    visit(at->first, at->second);
}

// A checkpoint's file, whichever folder it was saved in. Lightning names it after an epoch that a resume may
// count differently, and adds a version if the name is taken.
std::string checkpoint_name(const std::string& path) {
  static const RE2 kIncidental(R"(epoch=\d+(-step=)|-v\d+(\.ckpt)$)");
  std::string name = path.substr(path.find_last_of("/\\") + 1);
  RE2::GlobalReplace(&name, kIncidental, R"(\1\2)");
  return name;
}

// Two checkpoints of one framework. Keys are given without their prefix.
class Pair {
 public:
  Pair(const Tree& a, const Tree& b, std::string prefix) : a_(a), b_(b), prefix_(std::move(prefix)) {}

  bool differs(const std::string& key) const {
    const auto [a, b] = values(key);
    return a != nullptr && b != nullptr ? *a != *b : a != b;
  }

  // `is_listed` says whether one of the preset's globs matches.
  bool is_harmless(const std::string& key, bool is_listed) const {
    if (key.starts_with("trainer_state.json/log_history/")) return !contradicts_log(key);
    const auto [a, b] = values(key);
    if (a == nullptr || b == nullptr) return false;
    if (key.ends_with("best_model_checkpoint") || key.ends_with("best_model_path"))
      return is_same_best(key, is_listed);
    if (!is_listed) return false;
    if (key.starts_with("adapter_config.json/")) return has_same_items(key.substr(0, key.rfind('/') + 1));
    if (!key.starts_with("loops/") && key != "epoch") return true;
    return key.find("val_loop") != std::string::npos || is_moved_by_a_stop(key);
  }

 private:
  std::pair<const Value*, const Value*> values(const std::string& key) const {
    const auto in = [&](const Tree& tree) {
      const auto found = tree.find(prefix_ + key);
      return found != tree.end() ? std::get_if<Value>(&found->second) : nullptr;
    };
    return {in(a_), in(b_)};
  }

  double shift_of(const std::string& key) const {
    const auto [a, b] = values(key);
    return a != nullptr && b != nullptr && a->is_number() && b->is_number() ? b->number() - a->number() : 0;
  }

  // These follow from the state at their step, whenever the last log or the resume was.
  bool contradicts_log(const std::string& key) const {
    const std::size_t name = key.rfind('/') + 1;
    const auto [a, b] = values(key);
    if (a == nullptr || b == nullptr || differs(key.substr(0, name) + "step")) return false;
    return contains({"eval_loss", "grad_norm", "learning_rate"}, key.substr(name)) ||
           !std::isfinite(shift_of(key));
  }

  // Which checkpoint is the best is state. With no metric to monitor, Lightning's is merely the latest.
  bool is_same_best(const std::string& key, bool is_listed) const {
    const auto [a, b] = values(key);
    const auto* first = a->as<std::string>();
    const auto* second = b->as<std::string>();
    if (first == nullptr || second == nullptr || (!is_listed && !key.starts_with("trainer_state.json/")))
      return false;
    const Value* monitor = values(key.substr(0, key.rfind('/') + 1) + "monitor").first;
    return (monitor != nullptr && monitor->is_null()) || checkpoint_name(*first) == checkpoint_name(*second);
  }

  bool has_same_items(const std::string& list) const {
    const auto items_in = [&](const Tree& tree) {
      std::multiset<std::string> items;
      for_each_under(tree, prefix_ + list, [&](const auto&, const Leaf& leaf) { items.insert(show(leaf)); });
      return items;
    };
    return items_in(a_) == items_in(b_);
  }

  // A stop moves the counters of a position together. One that moves alone sends the next resume elsewhere.
  bool is_moved_by_a_stop(const std::string& key) const {
    const std::string epochs = "loops/fit_loop/epoch_progress/";
    const std::string loop = "loops/fit_loop/epoch_loop.";
    if (key == "epoch" || key.starts_with(epochs)) {
      // A resume sets these from the others.
      if (key.ends_with("/ready") || key.ends_with("/started")) return true;
      const double shift = shift_of("epoch");
      return std::abs(shift) <= 1 && shift_of(key) == shift &&
             shift_of(epochs + "current/completed") == shift;
    }
    const bool updates_moved =
        shift_of(loop + "automatic_optimization.optim_progress/optimizer/step/current/ready") != 0 ||
        shift_of(loop + "manual_optimization.optim_step_progress/current/ready") != 0;
    return shift_of("epoch") != 0 || (updates_moved && shift_of(loop + "batch_progress/current/ready") != 0);
  }

  const Tree& a_;
  const Tree& b_;
  std::string prefix_;
};

// Lightning keeps its best scores under the paths of their checkpoints.
void align_best_models(const Tree& a, Tree& b, const std::string& prefix) {
  constexpr std::string_view kBest = "/best_k_models/";
  const auto only_in = [&](const Tree& tree, const Tree& other) {
    std::map<std::string, std::string> keys;
    for_each_under(tree, prefix + "callbacks/ModelCheckpoint", [&](const std::string& key, const Leaf&) {
      if (const std::size_t at = key.find(kBest); at != std::string::npos && !other.contains(key))
        keys.emplace(key.substr(0, at) + checkpoint_name(key), key);
    });
    return keys;
  };
  const auto wanted = only_in(a, b);
  for (const auto& [name, key] : only_in(b, a)) {
    if (!wanted.contains(name)) continue;
    auto node = b.extract(key);
    node.key() = wanted.at(name);
    b.insert(std::move(node));
  }
}

std::vector<Preset::Key> for_release(std::vector<Preset::Key> keys, const Value* version) {
  const auto* release = version != nullptr ? version->as<std::string>() : nullptr;
  const auto is_before = [&](const std::string& other) {
    return release != nullptr && strverscmp(release->c_str(), other.c_str()) < 0;
  };
  std::erase_if(keys, [&](const Preset::Key& key) {
    return is_before(key.since) || (key.before && !is_before(*key.before));
  });
  return keys;
}

std::vector<Preset::Key> keys_at(const Preset& preset, const Tree& tree, const std::string& prefix,
                                 const Value& versions) {
  const auto stored = tree.find(prefix + preset.version_key);
  return for_release(preset.keys, stored != tree.end() ? std::get_if<Value>(&stored->second)
                                                       : versions.find(preset.library));
}

std::vector<Preset::Key> read_keys(const std::vector<Node>& tables) {
  std::vector<Preset::Key> keys;
  for (const Node& key : tables) {
    key.allow({"glob", "reason", "since", "before"});
    keys.push_back({key.at("glob").text(), key.at("reason").text(), key.at("since").text()});
    if (const auto before = key.find("before")) keys.back().before = before->text();
  }
  return keys;
}

}  // namespace

Preset read_preset(const Node& root) {
  root.allow({"framework", "marker", "library", "version_key", "key", "live"});
  Preset preset{.framework = root.find("framework") ? root.at("framework").text() : "",
                .library = root.at("library").text(),
                .live = read_keys(root.items_at("live"))};
  if (!preset.live.empty() && !root.find("key")) return preset;
  preset.marker = root.at("marker").text();
  preset.version_key = root.at("version_key").text();
  preset.keys = read_keys(root.at("key").items());
  return preset;
}

const std::vector<Preset>& presets() {
  static const std::vector<Preset> kPresets = [] {
    std::vector<Preset> all;
    for (const auto& [name, text] : kPresetFiles) {
      const Value document = parse_toml(text, name);
      all.push_back(read_preset(Node(document, std::string(name))));
    }
    return all;
  }();
  return kPresets;
}

std::vector<Preset::Key> preset_keys(const std::vector<Preset>& from, const Tree& checkpoint,
                                     const Value& versions) {
  std::vector<Preset::Key> keys;
  for (const Preset& preset : from) {
    for (const std::string& prefix : prefixes_of(preset, checkpoint)) {
      for (const Preset::Key& key : keys_at(preset, checkpoint, prefix, versions))
        keys.emplace_back(key).glob.insert(0, glob_for(prefix));
    }
  }
  return keys;
}

std::vector<Preset::Key> live_keys(const std::vector<Preset>& from, const Value& versions) {
  std::vector<Preset::Key> keys;
  for (const Preset& preset : from)
    std::ranges::copy(for_release(preset.live, versions.find(preset.library)), std::back_inserter(keys));
  return keys;
}

std::set<std::string> harmless_differences(const Tree& a, Tree& b) {
  std::set<std::string> keys;
  for (const Preset& preset : presets()) {
    for (const std::string& prefix : prefixes_of(preset, a)) {
      if (!b.contains(prefix + preset.marker)) continue;
      align_best_models(a, b, prefix);
      const Pair pair(a, b, prefix);
      Words globs;
      for (const Preset::Key& key : keys_at(preset, a, prefix, {})) globs.push_back(key.glob);
      const auto examine = [&](const std::string& whole, const Leaf& leaf) {
        if (!std::holds_alternative<Value>(leaf)) return;
        const std::string key = whole.substr(prefix.size());
        if (pair.differs(key) && pair.is_harmless(key, any_glob_matches(globs, key))) keys.insert(whole);
      };
      for_each_under(a, prefix, examine);
      for_each_under(b, prefix, examine);
    }
  }
  return keys;
}

}  // namespace ckptcheck
