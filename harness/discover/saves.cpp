#include "harness/discover/saves.h"

#include <re2/re2.h>

#include <algorithm>

#include "harness/compare/component.h"
#include "harness/formats/disk.h"
#include "harness/formats/unparsed.h"
#include "harness/record/contents.h"

namespace ckptcheck {
namespace {

using Saves = std::map<std::int64_t, fs::path>;

// Text and numbers in turn. It begins and ends with text, which may be empty.
Words pieces_of(std::string_view name) {
  Words pieces(1);
  for (const char letter : name) {
    if (is_digits({&letter, 1}) != (pieces.size() % 2 == 0)) pieces.emplace_back();
    pieces.back() += letter;
  }
  if (pieces.size() % 2 == 0) pieces.emplace_back();
  return pieces;
}

std::string without_numbers(std::string_view name, std::string_view mark = "#") {
  Words pieces = pieces_of(name);
  for (std::size_t i = 1; i < pieces.size(); i += 2) pieces[i] = mark;
  return join(pieces, "");
}

bool is_number(const std::string& digits, std::int64_t number) {
  return digits.size() <= 18 && std::stoll(digits) == number;
}

bool has_a_date(const std::string& name) {
  static const RE2 kDate(R"(\d\d[-_:.]\d\d[-_:.]\d\d|(^|\D)(20)?[2-9]\d[01]\d[0-3]\d|[12]\d{9})");
  return RE2::PartialMatch(name, kDate);
}

Words parts_of(const fs::path& path) { return {path.begin(), path.end()}; }

fs::path without_last(fs::path path, std::size_t parts) {
  while (parts-- > 0) path = path.parent_path();
  return path;
}

// A folder with the script or its inputs in it is more than a checkpoint.
bool has_other_uses(const fs::path& folder, const Sightings& sightings) {
  const auto is_an_input = [&](const fs::path& read) {
    return is_inside(read, folder) &&
           std::ranges::find(sightings.writes, read, &SeenWrite::path) == sightings.writes.end();
  };
  return is_inside(sightings.folder, folder) || std::ranges::any_of(sightings.reads, is_an_input);
}

// How many names at the end of these paths lie inside a save, which is the innermost part that has its
// number.
std::size_t depth_in_save(const Saves& saves, const Sightings& sightings) {
  const Words first = parts_of(saves.begin()->second);
  const Words last = parts_of(saves.rbegin()->second);
  for (std::size_t i = first.size(); i-- > 0;) {
    const Words pieces = pieces_of(first[i]);
    const bool ends_in_step = pieces.size() > 1 && pieces.back().empty() &&
                              is_number(pieces[pieces.size() - 2], saves.begin()->first);
    if (saves.size() > 1 ? first[i] != last[i] : ends_in_step) return first.size() - 1 - i;
  }
  // These are parts of a folder, and nothing can load them alone.
  static const RE2 kPart(
      R"(.*\.distcp|optimizer(_\d+)?\.(bin|pt)|random_states_\d+\.pkl|rng_state(_\d+)?\.pth|)"
      R"(_CHECKPOINT_METADATA|latest\.weights\.h5)");
  return RE2::FullMatch(first.back(), kPart) &&
                 !has_other_uses(saves.begin()->second.parent_path(), sightings)
             ? 1
             : 0;
}

// A file in the folder of another series belongs to it.
void merge_into_folders(std::vector<Series>& all) {
  for (Series& each : all) {
    const auto holder = std::ranges::find_if(all, [&](const Series& other) {
      return other.is_folder && !each.is_folder && other.saves.contains(each.saves.begin()->first) &&
             each.saves.size() <= other.saves.size() && other.holds(each.saves.begin()->second) &&
             !each.is_named_best();
    });
    if (holder != all.end()) holder->files.merge(std::exchange(each.files, {}));
  }
  std::erase_if(all, [](const Series& each) { return each.files.empty(); });
}

std::vector<Series> series_of(const Sightings& sightings,
                              const std::function<bool(const fs::path&)>& is_state) {
  std::map<std::string, Series> of_files;
  for (const SeenWrite& write : sightings.writes) {
    if (write.kind != SeenWrite::Kind::kWrite || write.step == 0) continue;
    Series& series = of_files[without_numbers(write.path.native())];
    fs::path& first = series.saves.emplace(write.step, write.path).first->second;
    first = std::min(first, write.path);  // of those that the ranks write
    series.files.insert(write.path);
  }

  std::map<std::string, Series> of_saves;
  for (auto& [name, series] : of_files) {
    if (!is_state(series.saves.rbegin()->second)) continue;
    const std::size_t depth = depth_in_save(series.saves, sightings);
    Series& whole = of_saves[without_numbers(without_last(series.saves.begin()->second, depth).native())];
    for (const auto& [step, path] : series.saves) whole.saves.emplace(step, without_last(path, depth));
    whole.files.merge(series.files);
    whole.is_folder = whole.is_folder || depth > 0;
  }
  std::vector<Series> all;
  all.reserve(of_saves.size());
  for (auto& [name, series] : of_saves) all.push_back(std::move(series));
  merge_into_folders(all);
  return all;
}

// An export may keep the optimizer's key, and set it to None.
bool has_optimizer_state(const fs::path& location) {
  const Contents contents = read_contents(location, "", {});
  return std::ranges::any_of(contents.labels, [&](const auto& each) {
    const auto* value = std::get_if<Value>(&contents.tree.at(each.first));
    return each.second.component == Component::kOptimizer && (value == nullptr || !value->is_null());
  });
}

struct Name {
  std::string text;
  std::int64_t step;
};

// All that the names have in common at their start and at their end, in whole words.
std::string with_a_wildcard(const std::vector<Name>& names) {
  std::string start = names.front().text;
  std::string end = start;
  for (const Name& each : names) {
    while (!each.text.starts_with(start)) start.pop_back();
    while (!each.text.ends_with(end)) end.erase(0, 1);
  }
  start.resize(std::min(start.find_first_of("0123456789"), start.size()));
  start.resize(start.find_last_of("-_=") + 1);
  const std::size_t dot = end.rfind('.');
  return with_braces_doubled(start + "*" + (dot == std::string::npos ? "" : end.substr(dot)));
}

std::string pattern_of_names(const std::vector<Name>& names, bool is_a_save) {
  const std::string& first = names.front().text;
  const bool are_equal = std::ranges::all_of(names, [&](const Name& each) { return each.text == first; });
  if (!is_a_save)
    return are_equal && !has_a_date(first) ? with_braces_doubled(first) : with_a_wildcard(names);
  if (std::ranges::any_of(
          names, [&](const Name& each) { return without_numbers(each.text) != without_numbers(first); }))
    return with_a_wildcard(names);

  Words pattern = pieces_of(with_braces_doubled(first));
  bool has_step = false;
  for (std::size_t i = pattern.size() - 1; i-- > 0; --i) {
    bool is_step = !has_step;
    bool varies = has_a_date(first);
    for (const Name& each : names) {
      const std::string digits = pieces_of(each.text)[i];
      is_step = is_step && is_number(digits, each.step);
      varies = varies || digits != pattern[i];
    }
    if (is_step || varies) pattern[i] = is_step ? "{step}" : "{number}";
    has_step = has_step || is_step;
  }
  return join(pattern, "");
}

// Whether two names differ only in their numbers, or in an id such as that of a tracker's run.
bool are_of_one_kind(const std::string& some, const std::string& other) {
  static const RE2 kId("[0-9a-z]{6,}");
  const auto own = split_after(some, "-_.");
  const auto others = split_after(other, "-_.");
  return std::ranges::equal(own, others, [](std::string_view a, std::string_view b) {
    const bool are_ids = a.size() == b.size() && RE2::PartialMatch(a, kId) && RE2::PartialMatch(b, kId) &&
                         (pieces_of(a).size() > 1 || pieces_of(b).size() > 1);
    return are_ids || without_numbers(a) == without_numbers(b);
  });
}

// How many of their names two series have in common, or 0 if they are not of one kind.
std::size_t likeness_of(const Series& some, const Series& other) {
  const Words own = parts_of(some.saves.begin()->second);
  const Words parts = parts_of(other.saves.begin()->second);
  if (parts.size() != own.size() || !are_of_one_kind(own.back(), parts.back())) return 0;
  std::size_t alike = 0;
  for (std::size_t i = 0; i < own.size(); ++i)
    alike += without_numbers(own[i]) == without_numbers(parts[i]) ? 1 : 0;
  return alike;
}

}  // namespace

const Series* counterpart_of(const Series& series, const std::vector<Series>& of_another_run) {
  const Series* found = nullptr;
  std::size_t most = 0;
  for (const Series& other : of_another_run) {
    const std::size_t likeness = likeness_of(series, other);
    if (likeness > most) std::tie(found, most) = std::pair(&other, likeness);
  }
  return found;
}

Words companions_of(const Series& series, const std::vector<Series>& all) {
  const auto& [step, path] = *series.saves.rbegin();
  const Words own = pieces_of(path.stem().string());
  const bool is_numbered = own.size() > 1 && series.saves.begin()->second != path;
  Words companions;
  for (const Series& other : all) {
    if (&other == &series || !series.is_saved_with(other)) continue;
    const fs::path relative = other.saves.at(step).lexically_relative(path.parent_path());
    Words pieces = pieces_of(with_braces_doubled(relative.native()));
    if (is_numbered) std::ranges::replace(pieces, own[own.size() - 2], "{padded_number}");
    companions.push_back("{checkpoint_folder}/" + join(pieces, ""));
  }
  return companions;
}

bool Series::holds(const fs::path& path) const {
  return std::ranges::any_of(saves, [&](const auto& each) { return is_inside(path, each.second); });
}

bool Series::is_saved_with(const Series& other) const {
  return std::ranges::all_of(saves, [&](const auto& each) { return other.saves.contains(each.first); });
}

bool Series::is_named_best() const {
  return contains(words_in(saves.begin()->second.filename().string()), "best");
}

bool looks_like_state(const fs::path& path, const fs::path& location) {
  // Orbax's arrays are written by native code, so this file stands for them.
  if (has_weights_suffix(path.filename().native()) || path.filename() == "_CHECKPOINT_METADATA") return true;
  std::string start(2, '\0');
  if (size_now(location) < start.size()) return false;
  try {
    File::open(location).read(0, std::as_writable_bytes(std::span(start)));
  } catch (const Error&) {
    return false;  // the run has just replaced it
  }
  // A zip file, as torch.save writes, or a pickle.
  return (start == "PK" && path.extension() != ".zip" && path.extension() != ".xlsx") ||
         (start[0] == '\x80' && start[1] >= 2 && start[1] <= 5);
}

std::vector<Series> find_series(const Sightings& sightings, const Locate& locate) {
  std::vector<Series> all =
      series_of(sightings, [&](const fs::path& path) { return looks_like_state(path, locate(path)); });
  if (!all.empty()) return all;
  static const RE2 kInText(R"((?i).*(ckpt|checkpoint|state|snapshot)[^/]*(/[^/]*)?\.json)");
  return series_of(sightings, [](const fs::path& path) { return RE2::FullMatch(path.native(), kInText); });
}

std::vector<Series> ranked(std::vector<Series> all, const Locate& locate) {
  using Rank = std::tuple<bool, bool, std::size_t, bool>;
  std::multimap<Rank, Series, std::greater<>> sorted;
  for (Series& each : all) {
    const fs::path last = locate(each.saves.rbegin()->second);
    if (std::error_code unseen; !fs::exists(last, unseen)) continue;
    const bool has_one_path = each.saves.begin()->second == each.saves.rbegin()->second;
    each.has_optimizer = has_optimizer_state(last);
    const Rank rank{each.saves.size() > 1 && !each.is_named_best(), each.has_optimizer, each.saves.size(),
                    has_one_path};
    sorted.emplace(rank, std::move(each));
  }
  all.clear();
  for (auto& [rank, series] : sorted) all.push_back(std::move(series));
  return all;
}

std::string pattern_of(const Series& series, const fs::path& root, const OtherRuns& other_runs) {
  std::vector<const Series*> all{&series};
  for (const std::vector<Series>& run : other_runs) all.push_back(counterpart_of(series, run));
  std::vector<std::vector<Name>> names(
      parts_of(series.saves.begin()->second.lexically_relative(root)).size());
  for (const Series* each : all) {
    for (const auto& [step, path] : each != nullptr ? each->saves : Saves{}) {
      const Words parts = parts_of(path.lexically_relative(root));
      for (std::size_t i = 0; i < names.size() && is_inside(path, root) && parts.size() == names.size(); ++i)
        names[i].push_back({parts[i], step});
    }
  }
  Words pattern;
  for (const std::vector<Name>& each : names)
    pattern.push_back(pattern_of_names(each, &each == &names.back()));
  return join(pattern, "/");
}

std::string pattern_like(const fs::path& relative) {
  return without_numbers(with_braces_doubled(relative.native()), "{number}");
}

}  // namespace ckptcheck
