#include "harness/inspect/verify.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "harness/compare/compare.h"
#include "harness/compare/component.h"
#include "harness/inspect/survey.h"

namespace ckptcheck {
namespace {

// Masks, running extremes and best scores hold infinities by design.
bool may_be_infinite(const std::string& key, const Tensor& tensor, const Tally& infinities,
                     Component component) {
  const Words words = words_in(key.substr(key.find_last_of("./") + 1));
  if (component == Component::kOptimizer || contains(words, "weight")) return false;
  if (tensor.elements() == 1 && component == Component::kOther) return true;
  if (std::any_of(words.begin(), words.end(),
                  [](const std::string& word) { return contains({"mask", "min", "max", "best"}, word); }))
    return true;
  // An additive mask under any name has zeros besides.
  if (tensor.shape.size() < 2 || infinities.misfits == tensor.elements() ||
      show_element(tensor, infinities.first) != "-inf")
    return false;
  return compare({{key, tensor}}, {{key, Tensor::zeros(tensor.dtype, tensor.shape)}}, {.atol = 0})
             .at(0)
             .tally->misfits == infinities.misfits;
}

void check_checksums(const Checkpoint& checkpoint, const Meter& meter) {
  std::vector<Job> jobs;
  jobs.reserve(checkpoint.checks.size());
  for (const IntegrityCheck& check : checkpoint.checks) jobs.push_back({1, check.bytes, true});
  for_each_piece(jobs, [&](const Piece& piece, Buffers&) { checkpoint.checks[piece.job].run(); }, meter);
}

void check_values(const Checkpoint& checkpoint, Verification& result, const Meter& meter) {
  Tree zeros;
  Words undecoded, scalars, excused;
  for (const auto& [key, leaf] : checkpoint.tree) {
    if (const auto* tensor = std::get_if<Tensor>(&leaf)) {
      zeros.emplace_hint(zeros.end(), key, Tensor::zeros(tensor->dtype, tensor->shape));
      if (!is_decodable(tensor->dtype) || tensor->opaque ||
          checkpoint.tree.contains(join_key(key, "__dtype__")))
        undecoded.push_back(key);
    } else if (const auto* number = std::get<Value>(leaf).as<double>();
               number != nullptr && !std::isfinite(*number)) {
      scalars.push_back(fmt::format("{} ({})", key, *number));
    }
  }
  // Against zero and under the widest tolerance, only what is not finite fails.
  const Tolerance widest{.atol = std::numeric_limits<double>::max()};
  for (const Difference& each : compare(checkpoint.tree, zeros, widest, meter)) {
    if (!each.tally || each.tally->non_finite == 0) continue;
    const Tensor& tensor = *find_tensor(checkpoint.tree, each.key);
    const Differences with_itself = compare({{each.key, tensor}}, {{each.key, tensor}}, widest);
    const std::uint64_t nans = with_itself.empty() ? 0 : with_itself[0].tally->misfits;
    const std::uint64_t infinities = each.tally->non_finite - nans;
    const Component component = component_in(checkpoint, each.key, tensor);
    if (nans == 0 && may_be_infinite(each.key, tensor, *each.tally, component)) {
      excused.push_back(each.key);
      continue;
    }
    const Shape first = index_of(tensor, each.tally->first);
    result.findings.push_back(
        {.code = "not_finite",
         .message = fmt::format("{} has {} NaN and {} infinite of {} values, the first at {}.",
                                each.key.empty() ? "The tensor" : each.key, nans, infinities,
                                tensor.elements(), show_shape(first)),
         .why = "A value that is not finite spreads to everything that is computed from it.",
         .remedy = "Resume from an earlier checkpoint, and look for the step at which the loss overflowed.",
         .facts =
             Value::Table{{"nan", nans}, {"infinite", infinities}, {"first_index", Value::list_of(first)}},
         .key = each.key,
         .component = component});
  }
  if (!excused.empty())
    result.notes.push_back(
        fmt::format("infinite, as masks and running extremes are: {}", join_some(excused)));
  if (!scalars.empty())
    result.notes.push_back(fmt::format("scalars that are not finite: {}", join_some(scalars)));
  if (!undecoded.empty())
    result.notes.push_back(
        fmt::format("not searched for NaN, since they are only bytes to us: {}", join_some(undecoded)));
}

}  // namespace

Verification verify(const Checkpoint& checkpoint, const Meter& meter) {
  Verification result;
  for (const IntegrityCheck& check : checkpoint.checks) result.checksums += check.is_checksum ? 1 : 0;
  check_checksums(checkpoint, meter);
  check_values(checkpoint, result, meter);
  Words unsealed;
  for (const CheckpointFile& file : checkpoint.files) {
    if (file.suspect) {
      result.findings.push_back(
          {.status = Status::kInconclusive,
           .code = "unread_format",
           .message =
               fmt::format("{} is named like a checkpoint, but is in no format that we read.", file.name),
           .why = "It is either damaged or in a format of the trainer's own.",
           .remedy = "Load it with the program that wrote it.",
           .key = file.name});
    }
    if (!file.has_checksums && file.name != "manifest.json") unsealed.push_back(file.name);
  }
  if (!unsealed.empty())
    result.notes.push_back(
        fmt::format("no checksums, so a changed bit would not show: {}", join_some(unsealed)));
  return result;
}

}  // namespace ckptcheck
