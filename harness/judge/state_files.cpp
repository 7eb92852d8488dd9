#include "harness/judge/state_files.h"

#include <algorithm>
#include <cmath>

#include "harness/formats/python_types.h"
#include "harness/judge/final_export.h"
#include "harness/tree/glob.h"

// Pairing the files, and excusing what a declaration or the launch explains. file_noise.cpp weighs the rest.
namespace ckptcheck {
namespace {

using Kind = Ground::Kind;

constexpr const char* kIgnored = "the trainer file's `ignore` names it";

const Record& writer_of(const Trial& trial, const std::string& path) {
  const auto writer = std::find_if(trial.runs.rbegin(), trial.runs.rend(), [&](const Record* run) {
    return run->files.contains(path) && !run->files.at(path).written.empty();
  });
  return writer != trial.runs.rend() ? **writer : trial.last();
}

// Pickle stores equal values as other bytes once they have been loaded.
bool is_a_checksum(const TextChange& change, const Trial& trial) {
  const auto file_with = [](const Record& run, const Words& words) {
    return words.size() == 1 && run.file_with_checksum ? run.file_with_checksum(words.front()) : std::nullopt;
  };
  const auto file = file_with(trial.whole(), change.expected);
  return file && file == file_with(trial.last(), change.actual);
}

// "a/b/" for an item "a/b/3" or "a/b/3/0" of a list, and otherwise nothing.
std::string list_of(std::string key) {
  bool is_item = false;
  for (; is_digits(key.substr(key.rfind('/') + 1)); is_item = true)
    key.resize(key.find('/') == std::string::npos ? 0 : key.rfind('/'));
  return is_item ? key + "/" : "";
}

// Lists of one length in both files with several items that differ, as weights in JSON are and no history is.
std::set<std::string> vectors_that_differ(const Differences& differences) {
  std::map<std::string, int> items;
  for (const Difference& each : differences)
    items[list_of(each.key)] +=
        each.kind == Difference::Kind::kValues ? 1 : -static_cast<int>(differences.size());
  std::set<std::string> lists;
  for (const auto& [list, count] : items) {
    if (!list.empty() && count >= 3) lists.insert(list);
  }
  return lists;
}

std::set<std::string> other_bytes(const Contents& actual, const Contents& expected) {
  std::set<std::string> keys;
  for (const auto& entry : expected.tree) {
    const auto* tensor = std::get_if<Tensor>(&entry.second);
    if (tensor == nullptr || !tensor->opaque) continue;
    const auto own = actual.tree.find(entry.first);
    if (own == actual.tree.end() || !compare({*own}, {entry}).empty()) keys.insert(entry.first);
  }
  return keys;
}

}  // namespace

std::string StateFiles::Compared::name_of(const std::string& key) const {
  return is_checkpoint && !pair.is_last_checkpoint ? join_key(pair.expected, key) : key;
}

StateFiles::StateFiles(const Trial& trial, const Policy& policy, bool rates_agree, Judgement& judgement)
    : trial_(trial),
      policy_(policy),
      judgement_(judgement),
      generators_(trial),
      saved_step_(trial.whole().stop) {
  if (trial.is_resharded()) per_rank_.emplace(trial, rates_agree);
  if (trial.question == Question::kAgrees || trial.last().stop != trial.whole().stop) return;
  const std::vector<FilePair> pairs = pair_files(trial);
  has_final_export_ = ends_with_an_export(pairs, trial, policy);
  for (const FilePair& pair : pairs) {
    if (pair.is_last_checkpoint && (has_final_export_ || trial.question == Question::kExperiment) &&
        is_of_another_step(pair, trial)) {
      judgement_.unobserved.emplace("checkpoint");
    } else {
      add(pair);
    }
  }
}

bool StateFiles::differ(const std::set<std::string>& except) const {
  return std::ranges::any_of(files_, [&](const Compared& file) {
    return std::ranges::any_of(
        file.open, [&](const Difference& each) { return !except.contains(file.name_of(each.key)); });
  });
}

std::set<std::string> StateFiles::copies() const {
  std::set<std::string> keys;
  for (const Compared& file : files_) {
    if (!file.pair.actual) continue;
    const bool is_export = !file.is_checkpoint &&
                           (file.expected.holds_tensors || differ_like_tensors(file.actual, file.expected));
    const std::set<std::string> vectors = vectors_that_differ(file.open);
    for (const Difference& each : file.open) {
      const Contents& holder = file.expected.tree.contains(each.key) ? file.expected : file.actual;
      const Tensor* tensor = find_tensor(holder.tree, each.key);
      const std::string inner = each.key.substr(std::min(each.key.size(), file.pair.expected.size() + 1));
      const bool is_like_a_checkpoint = has_last_checkpoint_ && files_.front().expected.tree.contains(inner);
      const bool is_array =
          (tensor != nullptr && tensor->elements() != 1) || vectors.contains(list_of(each.key));
      // A count that the resume has rounded to a float is no mere copy: the load changed what it can hold.
      const Tensor* own = find_tensor(file.actual.tree, each.key);
      const bool became_a_float = !is_array && own != nullptr && tensor != nullptr && own->elements() == 1 &&
                                  is_decodable(own->dtype) && is_decodable(tensor->dtype) &&
                                  is_floating(own->dtype) && !is_floating(tensor->dtype) &&
                                  own->numbers() != tensor->numbers();
      if (!became_a_float && (!is_array || holder.label(each.key).component == Component::kRng) &&
          (!is_export || is_like_a_checkpoint))
        keys.insert(file.name_of(each.key));
    }
  }
  return keys;
}

void StateFiles::add(const FilePair& pair) {
  const Record& last = trial_.last();
  const Record& control = trial_.whole();
  const RunFile& usual = control.files.at(pair.expected);
  Compared file{.pair = pair, .except = leftovers(pair, trial_), .is_checkpoint = usual.is_checkpoint};
  const Contents expected = usual.open(file.except);
  const Contents actual =
      pair.actual ? open_as(last.files.at(*pair.actual), file.except, pair.expected) : Contents{};
  const bool is_state = holds_state(pair, actual, expected, trial_, policy_);
  if (is_state && !pair.is_last_checkpoint && any_glob_matches(policy_.ignore, pair.expected)) {
    if (!pair.actual || !compare(actual.tree, expected.tree, policy_.tolerance).empty())
      judgement_.rulings.add(pair.expected, {Disposition::kDeclared, kIgnored});
    return;
  }
  if (is_state && pair.actual && !can_compare(file, actual, expected)) return;

  const auto in = [](const Record& run) {
    return [&run](const std::string& path) { return run.files.contains(path); };
  };
  if (is_state && per_rank_ && !usual.is_checkpoint &&
      per_rank_->is_numbered_by_rank(pair.expected, in(last), in(control))) {
    return judgement_.rulings.add(
        pair.expected,
        {Disposition::kResharded, "there is one for each rank, and the losses meet the tolerance"});
  }

  file.actual = without_folder(actual, last);
  file.expected = without_folder(expected, control);
  file.open = compare(file.actual.tree, file.expected.tree, policy_.tolerance);
  // Such a format may also split its values among other files each time.
  std::erase_if(file.open, [&](const Difference& each) {
    const Tensor* own = find_tensor(file.actual.tree, each.key);
    return file.unread.contains(each.key) || (!file.unread.empty() && own != nullptr && own->opaque);
  });
  if (!is_state) {
    if (pair.actual && !file.open.empty()) judgement_.outputs.insert(*pair.actual);
    return;
  }
  if (!pair.actual) {
    file.open = {
        pair.surplus
            ? Difference{Difference::Kind::kExtra, *pair.surplus, "is one more than the unbroken run leaves"}
            : Difference{Difference::Kind::kMissing, usual.is_checkpoint ? "" : pair.expected, "is missing"}};
    return files_.push_back(std::move(file));
  }

  const Record& first = *trial_.runs.front();
  const bool needs_the_cut = trial_.runs.size() > 1 && (pair.is_last_checkpoint || !file.open.empty());
  const FilePair same{pair.expected, {}, usual.is_checkpoint};
  if (const RunFile* earlier = needs_the_cut ? counterpart(same, control, first) : nullptr) {
    file.at_cut = without_folder(open_as(*earlier, file.except, pair.expected), first);
    if (file.at_cut->damage) file.at_cut.reset();
  }

  for (const auto& [key, leaf] : actual.tree) {
    const auto* own = std::get_if<Value>(&leaf);
    const auto other = expected.tree.find(key);
    const auto* value = other != expected.tree.end() ? std::get_if<Value>(&other->second) : nullptr;
    if (own != nullptr && value != nullptr && own->as<std::string>() != nullptr && *own != *value)
      judgement_.rulings.add(file.name_of(key), {Disposition::kLaunch, "it holds the run's own folder"});
  }
  excuse(file);
  if (pair.is_last_checkpoint) note_last_checkpoint(file);
  if (pair.is_last_checkpoint || !file.open.empty()) files_.push_back(std::move(file));
}

bool StateFiles::can_compare(Compared& file, const Contents& actual, const Contents& expected) {
  const FilePair& pair = file.pair;
  if (expected.damage) {
    if (pair.is_last_checkpoint) {
      obstacles_.push_back({.kind = Kind::kControlDamaged, .detail = *expected.damage});
    } else {
      judgement_.unobserved.insert(pair.expected);
    }
    return false;
  }
  if (actual.damage) {
    obstacles_.push_back({.kind = Kind::kFileDamaged,
                          .run = trial_.runs.size() - 1,
                          .detail = *actual.damage,
                          .file = pair.is_last_checkpoint ? "" : pair.expected});
    return false;
  }
  if (!expected.unread) return true;

  file.unread = other_bytes(actual, expected);
  if (file.unread.empty() && !expected.tree.empty()) return true;
  if (pair.is_last_checkpoint) {
    obstacles_.push_back({.kind = Kind::kUnreadFormat, .detail = *expected.unread});
  } else {
    judgement_.unobserved.insert(pair.expected);
  }
  // The other files of its folder are still compared.
  return file.unread.size() < expected.tree.size();
}

void StateFiles::excuse(Compared& file) {
  if (file.open.empty()) return;
  const Record& control = trial_.whole();
  const std::vector<Preset::Key> declared = preset_keys(
      policy_.presets, file.expected.tree, control.is_probed() ? control.trace->probe->versions : Value());
  const LaunchRule launch(writer_of(trial_, file.pair.actual.value()), control, file.actual, file.expected,
                          file.at_cut ? &*file.at_cut : nullptr);
  const auto is_ignored = [&](const std::string& key) {
    const std::string inner =
        file.is_checkpoint ? key : key.substr(std::min(key.size(), file.pair.expected.size() + 1));
    return any_glob_matches(policy_.ignore, file.name_of(key)) ||
           (!inner.empty() && any_glob_matches(policy_.ignore, inner));
  };

  const auto ruling_on = [&](const std::string& key) -> std::optional<Ruling> {
    // A tensor's attributes go with it.
    const auto owner = owning_tensor(file.expected.tree, key);
    if (is_ignored(key) || (owner && is_ignored(std::string(*owner))))
      return Ruling{Disposition::kDeclared, kIgnored};
    for (const Preset::Key& each : declared) {
      if (glob_matches(each.glob, key))
        return Ruling{Disposition::kDeclared, "a framework's preset names it: " + each.reason};
    }
    if (auto ruling = per_rank_ ? per_rank_->excuse(key, file.actual, file.expected, has_restarted(file, key))
                                : std::nullopt)
      return ruling;
    const Label label = file.actual.label(key);
    if (generators_.was_restored_and_is_shared(label))
      return Ruling{Disposition::kInert,
                    "this RNG was restored, and training does not draw from it while it differs"};
    file.changes[key] = launch.unexplained(key);
    if (file.changes[key].empty() && label.component != Component::kRng)
      return Ruling{Disposition::kLaunch, "it follows from the run's own command line"};
    std::erase_if(file.changes[key], [&](const TextChange& change) { return is_a_checksum(change, trial_); });
    if (file.changes[key].empty() && label.component != Component::kRng)
      return Ruling{Disposition::kEquivalent,
                    "it is the size or the checksum of a file whose values are compared"};
    return std::nullopt;
  };
  std::erase_if(file.open, [&](const Difference& difference) {
    const std::optional<Ruling> ruling = ruling_on(difference.key);
    if (ruling) judgement_.rulings.add(file.name_of(difference.key), *ruling);
    return ruling.has_value();
  });
}

void StateFiles::note_last_checkpoint(const Compared& file) {
  has_last_checkpoint_ = true;
  if (!file.unread.empty()) return;
  const bool is_traced =
      trial_.whole().trace && (trial_.runs.front()->trace || trial_.question == Question::kRecovers);
  if (is_traced && !per_rank_) return;  // the traces show all of this better

  std::set<std::string> moved;
  for (const Difference& each : compare(file.at_cut ? file.at_cut->tree : Tree{}, file.expected.tree))
    moved.insert(each.key);
  std::set<Component> still;
  for (const auto& [key, label] : file.expected.labels) still.insert(label.component);
  for (const std::string& key : moved) still.erase(file.expected.label(key).component);
  for (const Component component : still) judgement_.unchanged.emplace(ckptcheck::name_of(component));

  if (trial_.runs.front()->was_ended) {
    // The script saves when it likes. A name or a counter may start from 0.
    std::optional<std::int64_t> step = trial_.whole().files.at(file.pair.expected).step;
    for (const std::string& key : step ? std::set<std::string>{} : moved) {
      const Value* value = file.expected.scalar(key);
      const auto* count = value != nullptr ? value->as<std::int64_t>() : nullptr;
      if (count != nullptr && *count >= trial_.last().start && *count <= saved_step_)
        step = std::max(*count, step.value_or(0));
    }
    if (step && *step < saved_step_ - 1) saved_step_ = *step;
  }

  for (const auto& [key, leaf] : file.expected.tree) {
    if (!moved.contains(key)) continue;
    const std::vector<double> floats = floats_in(leaf);
    // Runs that have blown up agree whatever was lost.
    if (floats.size() > 1 && std::ranges::all_of(floats, [](double number) { return std::isnan(number); }))
      return trained_.clear();
    const Tensor* bytes = std::get_if<Tensor>(&leaf);
    if (bytes != nullptr && bytes->opaque) trained_[key] = kFewestNumbers;
    if (!floats.empty() && std::ranges::all_of(floats, [](double number) { return std::isfinite(number); }))
      trained_[key] = floats.size() > 1 ? kFewestNumbers : 1;
  }
}

bool StateFiles::witness_training() const {
  int numbers = 0;
  for (const auto& [key, count] : trained_) {
    const auto ruling = judgement_.rulings.all().find(key);
    if (ruling == judgement_.rulings.all().end() || ruling->second.disposition == Disposition::kLost)
      numbers += count;
  }
  return numbers >= kFewestNumbers;
}

}  // namespace ckptcheck
