#include "harness/expect/metadata.h"

#include <algorithm>
#include <set>

#include "harness/compare/component.h"

namespace ckptcheck {
namespace {

const Value* scalar_at(const Tree& tree, const std::string& key) {
  const auto found = tree.find(key);
  return found != tree.end() ? std::get_if<Value>(&found->second) : nullptr;
}

// A text, or a small file in no known format, such as a saved configuration.
std::string text_at(const Tree& tree, const std::string& key) {
  constexpr std::uint64_t kLargest = 1 << 20;
  if (const Value* value = scalar_at(tree, key))
    return value->as<std::string>() != nullptr ? *value->as<std::string>() : "";
  const Tensor* file = find_tensor(tree, key);
  if (file == nullptr || !file->opaque || file->elements() > kLargest) return "";
  std::string text(file->elements(), '\0');
  file->read(0, std::as_writable_bytes(std::span(text)));
  return is_utf8(text) ? text : "";
}

std::string with_placeholder(std::string text, const fs::path& out) {
  const std::string& path = out.native();
  for (auto at = text.find(path); at != std::string::npos; at = text.find(path, at))
    text.replace(at, path.size(), "{out}");
  return text;
}

bool names_any(std::string_view key, const Words& wanted) {
  // The items of a list are named by the list.
  while (key.find('/') != std::string_view::npos && is_digits(key.substr(key.rfind('/') + 1)))
    key = key.substr(0, key.rfind('/'));
  const Words words = words_in(key.substr(key.rfind('/') + 1));
  return std::any_of(words.begin(), words.end(),
                     [&](const std::string& word) { return contains(wanted, word); });
}

// A saved configuration may hold state too, so each line that differs must be about a path, a resume or a
// time.
bool differs_only_in_description(const std::string& own, const std::string& other) {
  if (own.find('\n') == std::string::npos) return true;
  std::map<std::string_view, int> surplus;
  for (const std::string_view line : split_after(own, "\n")) ++surplus[line];
  for (const std::string_view line : split_after(other, "\n")) --surplus[line];
  const auto name_in = [](std::string_view line) { return line.substr(0, line.find_first_of(":=")); };
  std::set<std::string_view> paths;
  for (const auto& [line, count] : surplus) {
    if (line.find("{out}") != std::string_view::npos) paths.insert(name_in(line));
  }
  return std::all_of(surplus.begin(), surplus.end(), [&](const auto& entry) {
    const std::string_view name = name_in(entry.first);
    return entry.second == 0 || paths.contains(name) || is_about_time(name) || names_any(name, {"resume"});
  });
}

// Scripts put the step at which they resumed into the arguments that they save.
bool is_start_argument(const std::string& key) {
  const std::size_t slash = key.rfind('/');
  return slash != std::string::npos && names_any(key, {"start"}) &&
         names_any(key.substr(0, slash), {"args", "config", "cfg", "opt", "options", "hparams"});
}

// Two controls may well read the same second.
bool is_clock_reading(const std::string& key, const Value* value) {
  constexpr double kYear2001 = 1e9;
  if (value == nullptr) return false;
  if (names_any(key, {"elapsed", "runtime", "walltime", "timestamp"})) return true;
  if (!is_about_time(key) && !names_any(key, {"created", "saved", "started"})) return false;
  return value->as<std::string>() != nullptr || (value->is_number() && value->number() > kYear2001);
}

}  // namespace

SavedBy::SavedBy(const RunResult& saver, const Tree& checkpoint) : run(saver) {
  for (const auto& [key, leaf] : checkpoint) tree.emplace(with_placeholder(key, saver.live), leaf);
}

bool mentions_its_folder(const std::string& key, const SavedBy& saved) {
  return text_at(saved.tree, key).find(saved.run.live.native()) != std::string::npos;
}

bool describes_the_run(const std::string& key, const SavedBy& resumed, const SavedBy& control) {
  const std::string own = with_placeholder(text_at(resumed.tree, key), resumed.run.live);
  const std::string other = with_placeholder(text_at(control.tree, key), control.run.live);
  if (own.find("{out}") != std::string::npos) {
    // The path of the best checkpoint so far is state, although it is a path.
    return own == other || (!names_any(key, {"best"}) && differs_only_in_description(own, other));
  }
  const Value* value = scalar_at(resumed.tree, key);
  if (value == nullptr) return false;
  const auto is_argument = [](const std::string& text, const RunResult& run) {
    return !text.empty() && std::any_of(run.command.begin(), run.command.end(), [&](const std::string& word) {
      return word == text || word.ends_with("=" + text);
    });
  };
  const bool only_resumed = !own.empty() && is_argument(own, resumed.run) && !is_argument(own, control.run);
  const bool is_port =
      names_any(key, {"port"}) && is_argument(own.empty() ? value->show() : own, resumed.run);
  return only_resumed || is_port || names_any(key, {"resume", "resumed", "resumes", "resuming", "argv"}) ||
         is_start_argument(key) || is_clock_reading(key, value);
}

bool may_vary(const std::string& key, const Tree& control) {
  const Value* value = scalar_at(control, key);
  if (value == nullptr) return false;
  return is_about_time(key) ||
         names_any(key, {"time", "times", "seconds", "sec", "ms", "throughput", "speed", "mfu", "memory",
                         "pid", "id", "uuid", "port"}) ||
         (value->as<std::string>() != nullptr && component_of_key(key) == Component::kOther);
}

bool is_random_state(const std::string& key, const Tree& tree) {
  const auto leaf = tree.find(key);
  if (leaf == tree.end()) return false;
  if (component_of(key, leaf->second) == Component::kRng) return true;
  // Python's state is a list of 625 numbers, and NumPy's has its position beside its 624.
  const std::string parent = key.substr(0, key.rfind('/') + 1);
  const Tensor* words = find_tensor(tree, parent + "1");
  return (tree.contains(parent + "624") && !tree.contains(parent + "625")) ||
         (words != nullptr && words->show() == "U32[624]");
}

}  // namespace ckptcheck
