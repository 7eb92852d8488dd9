#include "harness/inspect/rivals.h"

#include "harness/compare/compare.h"
#include "harness/formats/open.h"
#include "harness/formats/store.h"

namespace ckptcheck {
namespace {

// A conversion to another format drops tied keys and may round to a half-precision type.
Differences beyond_conversion(const Tree& loaded, const Tree& ignored, const Meter& meter) {
  Differences differences = compare(ignored, loaded, {}, meter);
  std::erase_if(differences, [&](const Difference& each) {
    using enum Difference::Kind;
    if (each.kind != kDtype) return each.kind == kMissing || each.kind == kExtra;
    const Differences rounded = compare({{each.key, ignored.at(each.key)}}, {{each.key, loaded.at(each.key)}},
                                        {.rtol = 0x1p-7, .atol = 0x1p-24});
    return rounded.empty() || (rounded[0].tally && rounded[0].tally->misfits == 0);
  });
  return differences;
}

}  // namespace

Findings find_stale_weights(const Checkpoint& checkpoint, const Meter& meter) {
  Findings findings;
  if (!checkpoint.is_folder) return findings;
  for (const auto& [loaded, ignored] : checkpoint.rivals) {
    // transformers removes shards when it saves one file, but not that file when it saves shards. So these
    // shards are the newer, whatever a copy did to the times.
    const bool is_its_index =
        ignored.filename().string().find(loaded.extension().string() + ".index.") != std::string::npos;
    if (!is_its_index && entry_at(ignored).modified < entry_at(loaded).modified) continue;
    Tree taken, passed_over;
    try {
      taken = open_tree(loaded);
      passed_over = open_tree(ignored);
    } catch (const UnreadFormat&) {
      continue;  // it has a finding of its own
    }
    const Differences differences =
        is_its_index ? compare(passed_over, taken, {}, meter) : beyond_conversion(taken, passed_over, meter);
    if (differences.empty()) continue;
    const std::string name = loaded.lexically_relative(checkpoint.folder).generic_string();
    findings.push_back(
        {.status = is_its_index ? Status::kFail : Status::kInconclusive,
         .code = "stale_weights",
         .message = fmt::format("A loader takes {}, but {} beside it has other weights: they differ in {}.",
                                name, ignored.filename().string(), counted(std::ssize(differences), "key")),
         .why = "The file that is loaded may be left from an earlier save.",
         .remedy = "Remove the older of the two, and save each model into an empty folder.",
         .facts = Value::Table{{"ignored", ignored.filename().string()}, {"first_key", differences[0].key}},
         .key = name,
         .component = Component::kWeights});
  }
  return findings;
}

}  // namespace ckptcheck
