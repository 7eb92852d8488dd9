#include "harness/adapter/merge_check.h"

#include <algorithm>
#include <set>

#include "harness/adapter/findings.h"
#include "harness/adapter/rounding.h"
#include "harness/tree/glob.h"

namespace ckptcheck::peft {
namespace {

using Kind = Difference::Kind;

Words drop_ignored(Plan& plan, const Words& globs) {
  std::set<std::string> ignored;
  Words keys = keys_of(plan.extra);
  for (const Expectation& each : plan.tensors) keys.push_back(each.key);
  for (const std::string& glob : globs) {
    bool used = false;
    for (const std::string& key : keys) {
      if (!matches_branch(glob, key)) continue;
      ignored.insert(key);
      used = true;
    }
    if (!used) throw Error("--ignore \"{}\" matches no key; the keys are {}", glob, join_some(keys));
  }
  std::erase_if(plan.tensors, [&](const Expectation& each) { return ignored.contains(each.key); });
  std::erase_if(plan.extra, [&](const auto& each) { return ignored.contains(each.first); });
  if (!ignored.empty() && std::ranges::none_of(plan.tensors, &Expectation::is_adapted))
    throw Error("--ignore leaves no tensor that the adapter changes, so nothing would be proved");
  return {ignored.begin(), ignored.end()};
}

bool is_zero(const Tensor& tensor) {
  bool zero = true;
  std::vector<double> numbers;
  std::vector<std::byte> buffer;
  for (std::uint64_t first = 0; zero && first < tensor.elements(); first += numbers.size()) {
    numbers.resize(std::min<std::uint64_t>(tensor.elements() - first, 4096));
    read_numbers(tensor, first, numbers, buffer);
    zero = std::ranges::all_of(numbers, [](double number) { return number == 0; });
  }
  return zero;
}

bool is_zero(const Merge& merge) {
  return std::ranges::all_of(merge.updates, [](const Update& update) {
    return update.scale == 0 || is_zero(update.left) || is_zero(update.right);
  });
}

std::string misfits_text(const Tensor& actual, const Tally& tally) {
  std::string text = fmt::format("differs in {} of {} elements", tally.misfits, actual.elements());
  if (tally.non_finite > 0) text += fmt::format(" ({} NaN or infinite)", tally.non_finite);
  if (tally.misfits > tally.non_finite) text += fmt::format(", by up to {:.3g}", tally.absolute);
  return text + fmt::format("; first at {}", show_shape(index_of(actual, tally.first)));
}

void add_finding(const Cause& cause, const Words& keys, MergeCheck& result) {
  const Finding& finding = result.findings.emplace_back(finding_of(cause, keys, result.config));
  result.diff.explanations.push_back({finding.code, finding.message, keys});
}

class Checker {
 public:
  explicit Checker(MergeCheck& result) : result_(result), diff_(result.diff) {}

  void check(const Plan& plan, const Meter& meter) {
    std::uint64_t done = 0, total = 0;
    for (const Expectation& each : plan.tensors) total += each.merge.start.byte_size();
    for (const Expectation& each : plan.tensors) {
      check_tensor(each);
      if (meter) meter(done += each.merge.start.byte_size(), total);
    }
    for (const Expectation* each : unmoved_) check_unmoved(*each);
    for (const auto& [key, leaf] : plan.extra) {
      diff_.b.emplace(key, leaf);
      fail({Kind::kExtra, key, "is in neither the base nor the adapter"}, {Fault::kExtra});
    }
    settle_causes();
    report();
    if (result_.findings.empty()) weigh_evidence();
  }

  void report_unfitting(const Plan& plan) {
    Words keys;
    for (const auto& [key, how] : plan.unfitting) keys.push_back(key);
    Finding& finding = result_.findings.emplace_back(finding_of({Fault::kUnfitting}, keys, result_.config));
    finding.message += fmt::format(" {} {}.", keys.front(), plan.unfitting.begin()->second);
  }

 private:
  void fail(Difference difference, Cause cause) {
    diff_.differences.push_back(std::move(difference));
    causes_.push_back(std::move(cause));
  }

  void note(const std::string& text) {
    if (!text.empty() && !contains(diff_.notes, text)) diff_.notes.push_back(text);
  }

  void check_tensor(const Expectation& expected) {
    const Tensor& start = expected.merge.start;
    diff_.a.emplace(expected.key, start);
    ++(expected.is_adapted() ? result_.adapted : expected.is_saved ? result_.saved : result_.untouched);
    if (!expected.actual) {
      return fail({Kind::kMissing, expected.key, "is missing from the merged model"},
                  {expected.is_saved && !expected.is_adapted() ? Fault::kSavedModuleLost : Fault::kMissing});
    }
    const Tensor& actual = *expected.actual;
    diff_.b.emplace(expected.key, actual);
    const bool are_floats = is_plain_float(start.dtype) && is_plain_float(actual.dtype);
    if (actual.shape != start.shape ||
        (!are_floats && (expected.is_adapted() || !can_tally(actual, start)))) {
      const bool is_stale = expected.in_base && same_bits(*expected.in_base, actual);
      return fail({actual.shape != start.shape ? Kind::kShape : Kind::kDtype, expected.key,
                   fmt::format("is {} instead of {}", actual.show(), start.show())},
                  {is_stale ? Fault::kSavedModuleLost : Fault::kShape});
    }
    if (expected.is_untouched() && start.shape.size() > 1 && are_floats) ++matrices_;
    if (!expected.is_adapted() && (!are_floats || start.dtype == actual.dtype)) {
      const Differences found = compare({{expected.key, actual}}, {{expected.key, start}});
      if (found.empty() || found.front().tally->misfits == 0) return note(expected.tie_note);
      if (!are_floats)
        return fail(found.front(), {expected.is_saved ? Fault::kSavedDiffers : Fault::kUntouchedDiffers});
    }
    check_values(expected);
  }

  void check_values(const Expectation& expected) {
    const Tensor& actual = *expected.actual;
    const std::vector<DType> working = working_types(expected.merge, actual);
    const Fit fit = fit_of(expected.merge, actual, working);
    if (fit.holds()) {
      note(expected.tie_note);
      return count(expected, expected.merge, fit);
    }
    if (const auto untied =
            expected.if_untied ? exact_fit(*expected.if_untied, actual, working) : std::nullopt)
      return count(expected, *expected.if_untied, *untied);
    fail_values(expected, fit);
  }

  // One working type may lose a layer's update, while the other layers show that the merge used another.
  void check_unmoved(const Expectation& expected) {
    const auto& shown = shown_types_[{expected.merge.base_type, expected.actual->dtype}];
    if (!shown.empty() && !expected.if_untied) {
      const Fit fit = fit_of(expected.merge, *expected.actual, {shown.begin(), shown.end()});
      if (!fit.holds()) return fail_values(expected, fit);
    }
    lost_.push_back(expected.key);
  }

  void fail_values(const Expectation& expected, const Fit& fit) {
    const Tensor& actual = *expected.actual;
    const Cause cause = cause_of(expected, fit, result_.config);
    if (cause.fault == Fault::kUntouchedDiffers && actual.shape.size() > 1 &&
        fit.tally.misfits > actual.elements() / 100)
      ++other_matrices_;
    fail({Kind::kValues, expected.key, misfits_text(actual, fit.tally), fit.tally.absolute, fit.tally},
         cause);
  }

  void count(const Expectation& expected, const Merge& merge, const Fit& fit) {
    if (merge.updates.empty()) return;
    // DoRA moves the weights by its own rounding even before training.
    if (is_zero(merge)) return zero_.push_back(expected.key);
    result_.updated += fit.updated;
    result_.visible += fit.witnesses;
    if (fit.witnesses == 0) return unmoved_.push_back(&expected);
    shown_types_[{merge.base_type, expected.actual->dtype}].insert(fit.working);
  }

  std::ptrdiff_t number_of(Fault fault) const { return std::ranges::count(causes_, fault, &Cause::fault); }

  void rename(Fault from, const Cause& to) {
    std::ranges::replace_if(causes_, [&](const Cause& cause) { return cause.fault == from; }, to);
  }

  // Some causes show only in the model as a whole.
  void settle_causes() {
    const bool is_anchored = result_.visible > 0 || number_of(Fault::kNotMerged) > 0;
    // An adapter with more targets changes most matrices too, but not all of them, and not in full rank.
    const auto full_ranks = static_cast<std::size_t>(std::ranges::count_if(causes_, &Cause::has_full_rank));
    if (!is_anchored && matrices_ > 0 && (other_matrices_ == matrices_ || 2 * full_ranks > matrices_) &&
        number_of(Fault::kAdaptedDiffers) + number_of(Fault::kOtherAdapter) > 0) {
      const Cause other{Fault::kOtherBase, std::to_string(number_of(Fault::kUntouchedDiffers))};
      for (const Fault fault : {Fault::kUntouchedDiffers, Fault::kAdaptedDiffers, Fault::kOtherAdapter})
        rename(fault, other);
    }
    const bool some_were_merged =
        result_.visible > 0 || std::ranges::any_of(causes_, [](const Cause& cause) {
          return (cause.fault >= Fault::kMergedTwice && cause.fault < Fault::kOtherAdapter) ||
                 cause.fault == Fault::kAdaptedDiffers;
        });
    if (some_were_merged) rename(Fault::kNotMerged, {Fault::kPartlyMerged});
    if (number_of(Fault::kSwapped) > 0) rename(Fault::kSavedDiffers, {Fault::kSwapped});
    for (std::size_t i = 0; i < causes_.size() && result_.config.bias == "lora_only"; ++i) {
      const std::string& key = diff_.differences[i].key;
      if (causes_[i].fault == Fault::kUntouchedDiffers && key.ends_with(".bias") && result_.config.targets &&
          result_.config.targets(key.substr(0, key.rfind('.'))))
        causes_[i] = {Fault::kBiasNotSaved};
    }
  }

  void report() {
    std::map<std::pair<Fault, std::string>, std::vector<std::size_t>> groups;
    for (std::size_t i = 0; i < causes_.size(); ++i)
      groups[{causes_[i].fault, causes_[i].detail}].push_back(i);
    Differences ordered;
    for (const auto& [name, members] : groups) {
      Words keys;
      for (const std::size_t i : members) keys.push_back(diff_.differences[i].key);
      add_finding(causes_[members.front()], keys, result_);
      for (const std::size_t i : members)
        ordered.emplace_back(diff_.differences[i]).explanation = result_.findings.back().message;
    }
    diff_.differences = std::move(ordered);
  }

  void weigh_evidence() {
    if (result_.visible == 0) return result_.findings.push_back(without_effect(lost_.empty()));
    if (!zero_.empty()) note(fmt::format("The adapter's update is zero in {}.", join_some(zero_)));
    if (!lost_.empty())
      note(fmt::format("Rounding loses the whole update of {}, so those layers prove nothing.",
                       join_some(lost_)));
    if (2 * result_.visible < result_.updated) {
      note(fmt::format(
          "The update shows in only {} of the {} elements that have one, and rounding loses it in the "
          "rest. A merge that is saved in a wider type keeps more of it.",
          result_.visible, result_.updated));
    }
  }

  MergeCheck& result_;
  Diff& diff_;
  std::vector<Cause> causes_;  // one for each difference
  Words zero_, lost_;
  std::vector<const Expectation*> unmoved_;  // they fit, but would do so without their update too
  std::map<std::pair<DType, DType>, std::set<DType>> shown_types_;  // by the base's and the merged type
  std::size_t matrices_ = 0,
              other_matrices_ = 0;  // of the untouched tensors: all, and those that differ widely
};

}  // namespace

MergeCheck check_merge(const fs::path& base_path, const fs::path& merged_path, const fs::path& adapter_path,
                       const DiffOptions& options, const Meter& meter) {
  const Adapter adapter = read_adapter(adapter_path);
  const Model base = open_model(base_path, options.subtree_a);
  if (base.form != Form::kPlain) {
    throw Error("{}: is {}, but the first argument has to be the plain base{}", base.path,
                base.form == Form::kAdapter ? "an adapter" : "a model that PEFT wraps",
                adapter.config.base_model.empty() ? "" : fmt::format(", \"{}\"", adapter.config.base_model));
  }
  const Model merged = open_model(merged_path, options.subtree_b);
  MergeCheck result{.folder = adapter.folder, .config = adapter.config};
  if (merged.form != Form::kPlain) {
    Words keys = keys_of(merged.weights);
    std::erase_if(keys, [](const std::string& key) { return !is_peft_key(key); });
    const Fault fault = merged.form == Form::kAdapter ? Fault::kOnlyAdapter : Fault::kStillWrapped;
    add_finding({fault}, keys, result);
    return result;
  }
  Plan plan = plan_merge(base, merged, adapter);
  Words& notes = result.diff.notes;
  for (const Words& more : {base.notes, merged.notes, plan.notes})
    notes.insert(notes.end(), more.begin(), more.end());
  if (!plan.unfitting.empty()) {
    Checker(result).report_unfitting(plan);
    return result;
  }
  result.diff.ignored = drop_ignored(plan, options.ignore);
  Checker(result).check(plan, meter);
  if (merged.has_adapter_beside && result.status() == Status::kPass)
    add_finding({Fault::kAdapterBeside}, {}, result);
  return result;
}

}  // namespace ckptcheck::peft
