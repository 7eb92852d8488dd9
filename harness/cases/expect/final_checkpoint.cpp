#include "harness/cases/expect/final_checkpoint.h"

#include <algorithm>

#include "harness/cases/expect/explain.h"
#include "harness/compare/component.h"
#include "harness/formats/manifest.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

const Value* scalar_at(const Tree& tree, const std::string& key) {
  const auto found = tree.find(key);
  return found != tree.end() ? std::get_if<Value>(&found->second) : nullptr;
}

// Such as the --resume argument, which only the resumed run has.
bool is_path_in(const Value* value, const fs::path& folder) {
  return value != nullptr && value->as<std::string>() != nullptr &&
         value->as<std::string>()->find(folder.string()) != std::string::npos;
}

// Judges a key that differs between two controls. A tensor, or a number that is not a time, is training
// state.
bool is_metadata(const std::string& key, const Value* value) {
  if (value == nullptr) return false;
  return is_about_time(key) ||
         (value->as<std::string>() != nullptr && component_of_key(key) == Component::kOther);
}

}  // namespace

void require_same_final_checkpoint(Evidence& evidence, RunId run, RunId control, const Tolerance& tolerance,
                                   Verdict& verdict) {
  const RunResult& last = evidence.run(run);
  const RunResult& whole = evidence.run(control);
  const Tree expected = evidence.checkpoint_tree(whole);
  const Tree actual = evidence.checkpoint_tree(last);
  Differences differences = compare(actual, expected, tolerance);
  const auto excuse = [&](const std::function<bool(const std::string&)>& is_excused) {
    std::erase_if(differences, [&](const Difference& each) {
      return is_excused(each.key) && (verdict.ignored.insert(each.key), true);
    });
  };
  // Our checksums differ only because something else does.
  if (is_sealed(*whole.checkpoint)) {
    std::erase_if(differences, [](const Difference& each) {
      return each.key.starts_with(kManifestFile) && each.kind == Difference::Kind::kValues;
    });
  }
  excuse([&](const std::string& key) {
    return any_glob_matches(evidence.trainer().ignore, key) ||
           is_path_in(scalar_at(actual, key), evidence.folder());
  });
  if (differences.empty()) return;

  std::set<std::string> noisy;
  for (const Difference& each :
       compare(evidence.checkpoint_tree(evidence.repeat(control)), expected, tolerance))
    noisy.insert(each.key);
  excuse([&](const std::string& key) {
    return noisy.contains(key) && is_metadata(key, scalar_at(expected, key));
  });
  if (differences.empty()) return;

  const auto unsettled = std::find_if(differences.begin(), differences.end(),
                                      [&](const Difference& each) { return noisy.contains(each.key); });
  Finding finding =
      unsettled != differences.end()
          ? not_reproducible(whole.name(), unsettled->text(), whole.plan->stop)
          : difference_finding(
                "diverged",
                fmt::format("Run \"{}\" trains like run \"{}\", but ends with another checkpoint: {}.",
                            last.name(), whole.name(), summarise(differences)),
                differences, {.kind = View::Kind::kCheckpoint});
  finding.step = last.plan->stop;
  finding.remedy += " If the key is not training state, list it under `ignore` in the trainer file.";
  throw Unproven(finding);
}

}  // namespace ckptcheck
