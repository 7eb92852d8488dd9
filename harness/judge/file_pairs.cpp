#include "harness/judge/file_pairs.h"

#include <algorithm>
#include <cstring>

#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

// The paths of one family that only one side has, the highest number last.
struct Strays {
  Words missing, extra;
  bool goes_on = false;  // the last run wrote a member that the control has too
};

void sort_by_number(Words& paths) {
  std::sort(paths.begin(), paths.end(),
            [](const std::string& a, const std::string& b) { return strverscmp(a.c_str(), b.c_str()) < 0; });
}

// A script that saves when it likes may not do so again. What it leaves must still be the control's.
std::optional<std::string> last_checkpoint(const Trial& trial) {
  for (auto run = trial.runs.rbegin(); run != trial.runs.rend(); ++run) {
    if (!(*run)->last_save) continue;
    const bool is_final =
        run == trial.runs.rbegin() || (*run)->was_ended || (*run)->stop == trial.last().stop;
    return is_final && trial.last().files.contains(*(*run)->last_save) ? (*run)->last_save : std::nullopt;
  }
  return std::nullopt;
}

// Without a step in its name, only the save that a run stopped with is known to be.
bool is_from_before_the_cut(const RunFile& file, const Trial& trial) {
  if (!file.is_checkpoint) return false;
  if (file.step) return *file.step <= trial.last().start;
  return family_of(file.path) != file.path &&
         std::ranges::any_of(trial.runs, [&](const Record* run) { return run->last_save == file.path; });
}

// Rotation can only have removed a file that was once there. What a crashed run had is not recorded.
bool may_have_rotated(const std::string& path, const Trial& trial) {
  return trial.question == Question::kRecovers ||
         std::ranges::any_of(trial.runs, [&](const Record* run) { return run->files.contains(path); });
}

void pair_strays(Strays& strays, const Trial& trial, std::vector<FilePair>& pairs) {
  const Record& last = trial.last();
  sort_by_number(strays.missing);
  sort_by_number(strays.extra);
  const auto take = [&](bool written) -> std::optional<std::string> {
    const auto found = std::find_if(strays.extra.rbegin(), strays.extra.rend(), [&](const std::string& path) {
      return last.files.at(path).written.empty() != written;
    });
    if (found == strays.extra.rend()) return std::nullopt;
    std::string path = *found;
    strays.extra.erase(std::next(found).base());
    return path;
  };

  for (auto path = strays.missing.rbegin(); path != strays.missing.rend(); ++path) {
    const RunFile& file = trial.whole().files.at(*path);
    if (file.is_checkpoint) {
      // A resumed script may count its interval from the resume, and a crash leaves rotation more to remove.
      const bool is_later = file.step.value_or(INT64_MAX) > last.start;
      if (trial.question == Question::kRecovers || (is_later && take(true)) ||
          ((!is_later || !file.step) && strays.goes_on && take(false)))
        continue;
      pairs.push_back({*path});
    } else if (auto renamed = take(true)) {
      pairs.push_back({*path, std::move(renamed)});
    } else if (auto inherited = take(false);
               !inherited || !strays.goes_on || !may_have_rotated(*path, trial)) {
      pairs.push_back({*path, std::move(inherited)});
    }
  }
}

const RunFile* file_at(const Record& run, const std::optional<std::string>& path) {
  const auto found = path ? run.files.find(*path) : run.files.end();
  return found != run.files.end() ? &found->second : nullptr;
}

// Of those at the same depth and with the same suffix, the one that starts and ends most like it.
Words::iterator most_like(const fs::path& path, Words& others) {
  const auto likeness = [&](const fs::path& other) -> std::ptrdiff_t {
    const std::string& a = path.native();
    const std::string& b = other.native();
    if (other.extension() != path.extension() || std::ranges::count(a, '/') != std::ranges::count(b, '/'))
      return -1;
    return (std::ranges::mismatch(a, b).in1 - a.begin()) +
           (std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend()).first - a.rbegin());
  };
  const auto best =
      std::ranges::max_element(others, {}, [&](const std::string& other) { return likeness(other); });
  return best != others.end() && likeness(*best) >= 0 ? best : others.end();
}

// A vocabulary may start with `<pad>`, but does not have the tag that closes a drawing or a page.
bool is_markup(std::string_view text) {
  return text.starts_with('<') &&
         std::ranges::any_of(Words{"</svg>", "</html>"}, [&](const std::string& end) {
           return text.find(end) != std::string_view::npos;
         });
}

// As a whole number, which may be padded with zeros.
bool has_number(const std::string& path, std::int64_t number) {
  const std::string digits = std::to_string(number);
  for (std::size_t at = path.find(digits); at != std::string::npos; at = path.find(digits, at + 1)) {
    const std::size_t before = at == 0 ? std::string::npos : path.find_last_not_of('0', at - 1);
    const bool starts = before == std::string::npos || !is_digits(path.substr(before, 1));
    if (starts && !is_digits(path.substr(at + digits.size(), 1))) return true;
  }
  return false;
}

// What is left of the files that only the run has may be missing ones under a random id, or too many of a
// kind.
void pair_extras(Words extras, const Trial& trial, std::vector<FilePair>& pairs) {
  const Record& last = trial.last();
  const Record& control = trial.whole();
  std::erase_if(extras, [&](const std::string& path) { return last.files.at(path).is_checkpoint; });
  for (FilePair& pair : pairs) {
    const auto like = pair.actual || control.files.at(pair.expected).is_checkpoint
                          ? extras.end()
                          : most_like(pair.expected, extras);
    if (like == extras.end()) continue;
    pair.actual = *like;
    extras.erase(like);
  }

  std::map<std::string, std::string> families;
  for (const auto& [path, file] : control.files) {
    if (!file.is_checkpoint) families[family_of(path)] = path;
  }
  for (const std::string& path : extras) {
    const auto member = families.find(family_of(path));
    // A script may write something of the cut's step as it resumes.
    const bool names_the_cut = has_number(path, last.start);
    if (member != families.end() && !last.files.at(path).written.empty() && !names_the_cut &&
        trial.question == Question::kContinues)
      pairs.push_back({.expected = member->second, .surplus = path});
  }
}

const std::string* text_in(const Contents& contents) {
  return contents.is_text ? std::get<Value>(contents.tree.begin()->second).as<std::string>() : nullptr;
}

// Nothing shows how it was written. Then it goes with the saves if the run that was stopped left it too,
// unless it grows with the steps or was appended to, as a log is.
bool is_like_a_sidecar(const FilePair& pair, const Contents& actual, const Contents& expected,
                       const Trial& trial) {
  const RunFile* earlier = counterpart(pair, trial.whole(), *trial.runs.front());
  if (!pair.actual || earlier == nullptr) return false;
  if (!expected.is_text) return true;
  const Contents at_cut = earlier->open({});
  if (trial.runs.size() < 2 || !at_cut.is_text) return false;
  const std::string& start = *text_in(at_cut);
  const bool was_appended = actual.is_text && start.ends_with('\n') && *text_in(actual) != start &&
                            text_in(actual)->starts_with(start);
  return !was_appended && std::ranges::count(start, '\n') == std::ranges::count(*text_in(expected), '\n');
}

}  // namespace

std::vector<FilePair> pair_files(const Trial& trial) {
  const Record& last = trial.last();
  const Record& control = trial.whole();
  std::vector<FilePair> pairs;
  std::map<std::string, Strays> families;
  const std::optional<std::string> saved = control.last_save ? last_checkpoint(trial) : std::nullopt;
  if (saved) {
    pairs.push_back({*control.last_save, saved, true});
    families[family_of(*saved)].goes_on = true;
  }

  for (const auto& [path, file] : control.files) {
    const RunFile* own = file_at(last, path);
    const bool is_written = own != nullptr && !own->written.empty();
    if (is_written) families[family_of(path)].goes_on = true;
    if ((saved && path == control.last_save) || (!is_written && file.written.empty())) continue;
    if (own == nullptr) {
      families[family_of(path)].missing.push_back(path);
    } else if (is_written || !is_from_before_the_cut(file, trial)) {
      pairs.push_back({path, path});
    }
  }
  for (const auto& [path, file] : last.files) {
    if (!control.files.contains(path) && path != saved) families[family_of(path)].extra.push_back(path);
  }
  Words extras;
  for (auto& [family, strays] : families) {
    pair_strays(strays, trial, pairs);
    extras.insert(extras.end(), strays.extra.begin(), strays.extra.end());
  }
  pair_extras(std::move(extras), trial, pairs);
  return pairs;
}

const RunFile* counterpart(const FilePair& pair, const Record& control, const Record& other) {
  if (pair.is_last_checkpoint) return file_at(other, other.last_save);
  if (const RunFile* same = file_at(other, pair.expected)) return same;
  Words renamed;
  for (const auto& [path, file] : other.files) {
    if (!control.files.contains(path) && family_of(path) == family_of(pair.expected)) renamed.push_back(path);
  }
  sort_by_number(renamed);
  return renamed.empty() ? nullptr : file_at(other, renamed.back());
}

const RunFile* likest(const FilePair& pair, const Record& control, const Record& other) {
  if (const RunFile* same = counterpart(pair, control, other)) return same;
  Words own;
  for (const auto& [path, file] : other.files) {
    if (!control.files.contains(path)) own.push_back(path);
  }
  const auto like = most_like(pair.expected, own);
  return like != own.end() ? file_at(other, *like) : nullptr;
}

Contents open_as(const RunFile& file, const RunFile::Members& except, const std::string& path) {
  Contents contents = file.open(except);
  if (file.is_checkpoint || file.path == path) return contents;
  for (auto& [key, leaf] : std::exchange(contents.tree, {})) {
    const std::string name = path + key.substr(std::min(key.size(), file.path.size()));
    contents.tree.emplace(name, std::move(leaf));
    contents.labels[name] = contents.label(key);
  }
  return contents;
}

RunFile::Members leftovers(const FilePair& pair, const Trial& trial) {
  const RunFile& expected = trial.whole().files.at(pair.expected);
  RunFile::Members left = expected.logs;
  const RunFile* actual = file_at(trial.last(), pair.actual);
  if (actual == nullptr) return left;
  left.insert(actual->logs.begin(), actual->logs.end());
  for (const RunFile* side : {actual, &expected}) {
    for (const std::string& member : side->members) {
      if (!actual->written.contains(member) && !expected.written.contains(member)) left.insert(member);
    }
  }
  return left;
}

bool differ_like_tensors(const Contents& actual, const Contents& expected) {
  constexpr int kFewest = 3;
  std::map<std::string, int> differing;  // floats, by their list; negative if any item agrees or is missing
  for (const auto& [key, leaf] : expected.tree) {
    const std::size_t name = key.rfind('/') + 1;
    if (!is_digits(key.substr(name))) continue;
    const Value* usual = expected.scalar(key);
    const Value* own = actual.scalar(key);
    int& count = differing[key.substr(0, name)];
    const bool differs =
        usual != nullptr && usual->as<double>() != nullptr && own != nullptr && *own != *usual;
    count = differs && count >= 0 ? count + 1 : -1;
  }
  return std::ranges::any_of(differing, [](const auto& list) { return list.second >= kFewest; });
}

bool holds_state(const FilePair& pair, const Contents& actual, const Contents& expected, const Trial& trial,
                 const Policy& policy) {
  const RunFile& usual = trial.whole().files.at(pair.expected);
  const auto was_read = [&](const Record* run) {
    const RunFile* file = file_at(*run, pair.actual);
    return file != nullptr && file->was_read;
  };
  if (pair.surplus) return expected.holds_tensors;
  if (usual.is_checkpoint || expected.holds_tensors || differ_like_tensors(actual, expected) ||
      std::ranges::any_of(trial.runs, was_read))
    return true;

  // Pictures, event files and the like.
  const bool is_data = !expected.damage && std::ranges::none_of(expected.tree, [](const auto& entry) {
    return std::holds_alternative<Tensor>(entry.second);
  });
  if (!is_data || (expected.is_text && is_markup(*text_in(expected)))) return false;

  const RunFile* own = file_at(trial.last(), pair.actual);
  const Origin origin = own != nullptr && own->origin != Origin::kUnknown ? own->origin : usual.origin;
  if (origin == Origin::kWithSave) return true;
  const fs::path path = pair.expected;
  const bool is_declared = std::any_of(path.begin(), path.end(), [&](const fs::path& part) {
    return any_glob_matches(policy.also, part.native());
  });
  if (is_declared && !expected.is_text) return true;
  return origin == Origin::kUnknown && is_like_a_sidecar(pair, actual, expected, trial);
}

}  // namespace ckptcheck
