#include "harness/run/best_checkpoints.h"

#include <algorithm>

#include "harness/compare/component.h"
#include "harness/formats/disk.h"
#include "harness/formats/open.h"

namespace ckptcheck {
namespace {

// By rising step.
std::vector<Saved> checkpoints_of(const RunResult& run, const TrainerFile& trainer) {
  const CheckpointPattern pattern(trainer.checkpoint, trainer.metrics);
  std::vector<Saved> found = pattern.find(run.written());
  std::erase_if(found, [&](const Saved& each) { return !each.step || each.step == run.plan().block_save; });
  std::sort(found.begin(), found.end(), [](const Saved& a, const Saved& b) {
    return std::tie(a.step, a.relative) < std::tie(b.step, b.relative);
  });
  return found;
}

// What cannot be read names nothing.
Tree tree_or_nothing(const fs::path& path) {
  try {
    return open_checkpoint(path).tree;
  } catch (const Error&) {
    return {};
  }
}

bool says_best(std::string_view text) { return contains(words_in(text), "best"); }

// The start of a checkpoint's path, up to the part that has its step.
fs::path numbered_part(const Saved& saved) {
  const fs::path next = respelt(saved, saved.step.value() + 1);
  fs::path head;
  for (const fs::path& part : saved.relative) {
    head /= part;
    if (!is_inside(next, head)) break;
  }
  return head;
}

// A value, with its key from the top of {out}.
struct Record {
  std::string key;
  Value value;
};

class Records {
 public:
  explicit Records(const RunResult& run) : run_(run) {}

  void add_tree_at(const fs::path& relative) {
    for (const auto& [key, leaf] : tree_or_nothing(run_.written(relative))) {
      const Value* value = std::get_if<Value>(&leaf);
      add(join_key(relative.filename().string(), key), value != nullptr ? *value : Value());
    }
  }

  void add_small_files_in(const fs::path& folder) {
    constexpr std::uint64_t kLargest = 1 << 20;
    constexpr std::uint64_t kLongestLine = 4096;
    for (const fs::path& entry : entries_now(run_.written(folder))) {
      const std::string name = entry.filename().string();
      if (fs::is_symlink(entry)) {
        add(name, fs::read_symlink(entry).string());
      } else if (entry.extension() == ".json" && size_now(entry) <= kLargest) {
        add_tree_at(folder / name);
      } else if (says_best(name) && fs::is_regular_file(entry) && size_now(entry) <= kLongestLine) {
        add(name, value_of_line(read_file(entry)));
      }
    }
  }

  bool name(const Saved& saved) const {
    const std::string part = numbered_part(saved).filename().string();
    return std::any_of(records_.begin(), records_.end(), [&](const Record& each) {
      const auto* text = each.value.as<std::string>();
      // Lightning has its best k in a table whose keys are paths.
      const std::string after_best = each.key.substr(place_of_best(each.key));
      return has_part(after_best, part) || (text != nullptr && has_part(*text, part)) ||
             (each.value == Value(*saved.step) && counts_steps(after_best));
    });
  }

 private:
  static Value value_of_line(std::string text) {
    constexpr std::size_t kMostDigits = 18;
    text.erase(text.find_last_not_of(" \r\n") + 1);
    return is_digits(text) && text.size() <= kMostDigits ? Value(std::stoll(text)) : Value(text);
  }

  static bool has_part(std::string_view path, std::string_view part) {
    return fmt::format("/{}/", path).find(fmt::format("/{}/", part)) != std::string::npos;
  }

  // Where the first part of the key that says "best" starts.
  static std::size_t place_of_best(std::string_view key) {
    std::size_t at = 0;
    for (const std::string_view part : split_after(key, "/")) {
      if (says_best(part)) break;
      at += part.size();
    }
    return at;
  }

  // "best", "best_global_step" and "best/epoch" do, but not "best_score" or "best/evaluations_since".
  static bool counts_steps(std::string_view key) {
    static const Words kWords{"",          "best",  "global", "step",  "steps", "iter",
                              "iteration", "epoch", "update", "num",   "ckpt",  "checkpoint",
                              "id",        "idx",   "index",  "model", "json",  "txt"};
    const Words words = words_in(key);
    const auto has = [&](const char* word) { return contains(words, word); };
    const bool is_a_wait = has("since") || has("without") || has("after");
    return std::all_of(words.begin(), words.end(),
                       [](const std::string& word) { return contains(kWords, word); }) ||
           ((has("step") || has("epoch") || has("iter") || has("iteration")) && !is_a_wait);
  }

  // The working folder's own path says nothing, whatever words it has.
  void add(std::string key, Value value) {
    const std::string& live = run_.live.native();
    if (const auto at = key.find(live); at != std::string::npos) key.erase(at, live.size());
    if (says_best(key)) records_.push_back({std::move(key), std::move(value)});
  }

  const RunResult& run_;
  std::vector<Record> records_;
};

}  // namespace

std::set<std::int64_t> steps_left_by(const RunResult& run, const TrainerFile& trainer) {
  std::set<std::int64_t> steps;
  for (const Saved& each : checkpoints_of(run, trainer)) steps.insert(*each.step);
  return steps;
}

std::set<std::int64_t> steps_named_as_best(const RunResult& run, const TrainerFile& trainer) {
  const std::vector<Saved> found = checkpoints_of(run, trainer);
  if (found.empty()) return {};
  Records records(run);
  for (const Saved& each : found) {
    if (each.step == found.back().step) records.add_tree_at(each.relative);
  }
  for (const fs::path& folder : std::set{fs::path(), numbered_part(found.back()).parent_path()})
    records.add_small_files_in(folder);
  // A word that every checkpoint's path has tells none apart.
  const bool names_tell = !says_best(trainer.checkpoint);
  std::set<std::int64_t> best;
  for (const Saved& each : found) {
    if (records.name(each) || (names_tell && says_best(each.relative.string()))) best.insert(*each.step);
  }
  return best;
}

bool spares_its_source(const RunResult& run, const TrainerFile& trainer) {
  const std::vector<Saved> found = checkpoints_of(run, trainer);
  return !found.empty() &&
         tree_or_nothing(run.written(found.back().relative)).contains("pytorch-lightning_version");
}

std::optional<Finding> check_only_best_is_left(const RunResult& run, const TrainerFile& trainer) {
  const std::vector<OptionUse>& options = run.plan().options;
  const bool keeps_one = std::any_of(options.begin(), options.end(), [](const OptionUse& use) {
    return use.name == "keep_last" && use.value == Value(1);
  });
  if (!keeps_one) return std::nullopt;
  const std::set<std::int64_t> left = steps_left_by(run, trainer);
  if (left.size() != 1 || *left.begin() >= run.stop || left != steps_named_as_best(run, trainer))
    return std::nullopt;
  Finding finding = skipped(
      fmt::format("With one checkpoint kept, run \"{}\" ends with its best, of step {}, and not with that of "
                  "step {}, which the case needs.",
                  run.name, *left.begin(), run.stop),
      "Keep the newest beside the best, or a run that is stopped loses every step since its best. With "
      "Trainer, set save_total_limit to 2 or more.");
  finding.place = run.spec().place;
  return finding;
}

}  // namespace ckptcheck
