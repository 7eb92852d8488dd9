#include "harness/audit/siblings.h"

#include <algorithm>

#include "harness/audit/file_groups.h"
#include "harness/compare/component.h"
#include "harness/formats/model_files.h"
#include "harness/formats/shards.h"
#include "harness/inspect/inventory.h"
#include "harness/tree/glob.h"

namespace ckptcheck::audit {
namespace {

using enum Component;

// By a name that is the same in each checkpoint.
std::map<std::string, std::string> files_of(const Row& row) {
  std::map<std::string, std::string> files;
  const bool is_lone = row.listing.files.empty() && row.listing.real_paths.size() == 1;
  for (const std::string& file : is_lone ? Words{row.save.path.filename().string()} : row.listing.files) {
    // The name that it is known by may have a score or a version in it.
    const bool is_its_name = file == row.save.path.filename() && !row.save.name.has_rank;
    files[is_its_name ? parse_name(file, false).series : without_numbers_of(row.save.name, file)] = file;
  }
  return files;
}

Finding incomplete(std::string message, Component component) {
  return {.code = "incomplete",
          .message = std::move(message),
          .why = std::string(harm_of_losing(component)),
          .remedy = "Resume from a checkpoint that has it.",
          .component = component};
}

class Files {
 public:
  Files(const Rows& series, std::size_t index)
      : series_(series), first_(index - std::min(index, kReach)), index_(index - first_) {
    for (std::size_t i = first_; i < std::min(series.size(), index + kReach + 1); ++i)
      files_.push_back(files_of(*series[i]));
  }

  Findings missing() const {
    Findings findings;
    std::set<std::string> seen;
    for (std::size_t turn = 0; turn < files_.size(); ++turn) {
      const std::size_t i = turn < index_ ? index_ - 1 - turn : turn;  // the nearest earlier one first
      for (const auto& [stable, file] : files_[i]) {
        if (files_[index_].contains(stable) || !seen.insert(stable).second ||
            !is_expected(stable, std::string(last_part_of(file))))
          continue;
        const Role role = parse_name(last_part_of(file), false).role;
        const Component component = role == Role::kModel        ? kWeights
                                    : file.starts_with("sched") ? kSchedule
                                                                : component_of_key(file);
        findings.push_back(
            incomplete(fmt::format("It has no file like {}, which {} has.", file, series_[first_ + i]->name),
                       component));
        findings.back().key = file;
      }
    }
    return findings;
  }

 private:
  static constexpr std::size_t kReach = 8;

  std::size_t holders(const std::string& stable, std::size_t first, std::size_t end) const {
    return std::ranges::count_if(std::span(files_).subspan(first, end - first),
                                 [&](const auto& each) { return each.contains(stable); });
  }

  bool is_expected(const std::string& stable, const std::string& own) const {
    // Indexes and metadata say which of these there must be.
    if (is_weights_file(own) || is_named_like_a_shard(own) || own.ends_with(".distcp") ||
        any_glob_matches({"*zero_pp_rank*", "rng_state_[0-9]*.pth"}, own))
      return false;
    const Name name = parse_name(own, false);
    const bool is_state = name.role == Role::kTrainingState || name.role == Role::kState ||
                          own.starts_with("custom_checkpoint_");
    if (name.is_temporary || !(may_be_saved_state(own) || (is_state && own.ends_with(".json")))) return false;
    const std::size_t earlier = holders(stable, 0, index_);
    const std::size_t later = holders(stable, index_ + 1, files_.size());
    const std::size_t others = files_.size() - 1;
    const bool previous_has_it = index_ > 0 && files_[index_ - 1].contains(stable);
    // An EMA may begin late.
    if (earlier == 0)
      return index_ == 0 && is_state && later == others && later > 1 &&
             series_[first_]->save.name.numbers != std::vector<std::int64_t>{0};
    // A run may go on with fewer ranks.
    if (name.has_rank || glob_matches("random_states_*", own))
      return previous_has_it && (later > 0 || index_ == others);
    if (own == "rng_state.pth") return false;
    return (is_state && (previous_has_it || own.starts_with("opt"))) ||
           (2 * (earlier + later) > others && (others > 1 || name.role != Role::kUnnamed));
  }

  const Rows& series_;
  std::size_t first_, index_;
  std::vector<std::map<std::string, std::string>> files_;
};

}  // namespace

Findings missing_for_framework(const Row& row) {
  const auto has = [&](std::string_view glob) {
    return std::ranges::any_of(row.listing.files,
                               [&](const std::string& file) { return glob_matches(glob, file); });
  };
  const Facts& facts = *row.facts;
  if (has("optimizer.bin") && has("*model*") && !has("random_states_*") && !has("train*") &&
      !has("rng_state*"))
    return {incomplete(
        "It is a checkpoint of Accelerate's, but has no random_states_0.pkl, which is written last.", kRng)};
  const bool has_a_scheduler = facts.framework == Framework::kLightning
                                   ? facts.snapshot.counters.contains("lr_schedulers/0/last_epoch")
                                   : facts.framework == Framework::kAccelerate && has("scheduler.bin");
  if (has_a_scheduler && !facts.components.contains(kOptimizer))
    return {incomplete("It has a scheduler's state, but no optimizer's.", kOptimizer)};
  return {};
}

Findings missing_files(const Rows& series, std::size_t index) { return Files(series, index).missing(); }

Row* file_of_same_save(const Rows& series, const Row& row) {
  const auto found =
      std::ranges::find(series, row.save.name.save, [](const Row* each) { return each->save.name.save; });
  return found != series.end() ? *found : nullptr;
}

Findings missing_partner(const Row& earlier, const Row* partner) {
  if (partner != nullptr && !partner->is_faulty()) return {};
  return {
      incomplete(partner != nullptr
                     ? fmt::format("It goes with {}, which is not complete.", partner->name)
                     : fmt::format("It has no file like {} beside it, as earlier saves have.", earlier.name),
                 kWeights)};
}

Findings missing_state(const Rows& series, std::size_t index) {
  const Facts& own = *series[index]->facts;
  Rows earlier, later;
  for (std::size_t i = 0; i < series.size(); ++i) {
    if (i != index && series[i]->facts) (i < index ? earlier : later).push_back(series[i]);
  }
  // Before the first update an optimizer has no state.
  const bool is_first = earlier.empty();
  if (is_first && (later.size() < 2 || own.snapshot.step == 0)) return {};
  const Row& other = is_first ? *later[0] : *earlier.back();
  Findings findings;
  for (const Component component : {kWeights, kOptimizer, kSchedule, kRng, kData, kScaler, kEma, kStep}) {
    const auto has_it = [&](const Row* each) { return each->facts->components.contains(component); };
    // Other state may be dropped on purpose, but every later save needs the optimizer.
    const auto older = std::find_if(earlier.rbegin(), earlier.rend(), has_it);
    const Row* holder = component == kOptimizer && older != earlier.rend() ? *older : &other;
    if (own.components.contains(component) || !has_it(holder)) continue;
    if (is_first && (component == kEma || component == kScaler || component == kData || !has_it(later[1])))
      continue;
    findings.push_back(
        incomplete(fmt::format("It lacks {}, which {} has.", describe(component), holder->name), component));
  }
  const bool is_smaller =
      own.weight_tensors < other.facts->weight_tensors && own.weight_elements < other.facts->weight_elements;
  if (findings.empty() && !is_first && is_smaller &&
      (later.empty() || later[0]->facts->weight_tensors == other.facts->weight_tensors))
    findings.push_back(incomplete(fmt::format("It has {} of weights, but {} has {}.",
                                              counted(static_cast<long long>(own.weight_tensors), "tensor"),
                                              other.name, other.facts->weight_tensors),
                                  kWeights));
  return findings;
}

}  // namespace ckptcheck::audit
