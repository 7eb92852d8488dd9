#include "harness/expect/final_checkpoint.h"

#include <algorithm>

#include "harness/compare/component.h"
#include "harness/compare/presets.h"
#include "harness/expect/explain.h"
#include "harness/expect/metadata.h"
#include "harness/formats/manifest.h"
#include "harness/formats/open.h"
#include "harness/formats/python_types.h"
#include "harness/judge/divergence.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

// The traces agree on all that matters, so a stream that ends differently is one that training does not use.
bool has_idle_stream(const RunResult& last, const RunResult& whole) {
  if (!last.is_probed() || !whole.is_probed() || last.ranks().size() != whole.ranks().size()) return false;
  for (std::size_t rank = 0; rank < last.ranks().size(); ++rank) {
    const Trace& a = *last.ranks()[rank];
    const Trace& b = *whole.ranks()[rank];
    if (a.steps.empty() || std::ssize(a.steps) > std::ssize(b.steps)) continue;
    const Moment& own = a.end ? *a.end : a.steps.back().after;
    const Moment& other = a.end && b.end
                              ? *b.end
                              : b.steps.at(std::min<std::size_t>(last.plan->stop, b.steps.size()) - 1).after;
    for (const Divergence& each : compare_states(own.state, other.state, 0, Phase::kEnd)) {
      if (each.component == Component::kRng) return true;
    }
  }
  return false;
}

// Something that each run leaves.
struct Artefact {
  std::string name;
  fs::path in_control;
  std::function<Tree(const RunResult&)> open;
};

void require_same(const Artefact& artefact, const Evidence& evidence, const RunResult& last,
                  const Control& control, const Tolerance& tolerance, Verdict& verdict) {
  const RunResult& whole = control.run();
  const SavedBy expected(whole, artefact.open(whole));
  const SavedBy actual(last, artefact.open(last));
  Differences differences = compare(actual.tree, expected.tree, tolerance);
  const auto excuse = [&](const std::function<bool(const std::string&)>& is_excused) {
    std::erase_if(differences, [&](const Difference& each) {
      return is_excused(each.key) && (verdict.ignored.insert(each.key), true);
    });
  };
  // Our checksums differ only because something else does.
  if (is_sealed(artefact.in_control)) {
    std::erase_if(differences, [](const Difference& each) {
      return each.key.starts_with(kManifestFile) && each.kind == Difference::Kind::kValues;
    });
  }
  const Words preset = harmless_keys(expected.tree);
  const bool resharded = last.plan->ranks != whole.plan->ranks;
  // Fewer ranks that save over one folder leave the files of the others.
  const auto is_stale_file = [&](const std::string& key) {
    const Tensor* file = find_tensor(actual.tree, key);
    return file != nullptr && file->opaque && key.ends_with(".distcp");
  };
  // A tensor's attributes go with it.
  const auto is_ignored = [&](const std::string& key) {
    const auto owner = owning_tensor(expected.tree, key);
    return any_glob_matches(evidence.trainer().ignore, key) ||
           (owner && any_glob_matches(evidence.trainer().ignore, *owner));
  };
  const bool idle_stream = has_idle_stream(last, whole);
  excuse([&](const std::string& key) {
    return is_ignored(key) || any_glob_matches(preset, key) || describes_the_run(key, actual, expected) ||
           ((resharded || idle_stream) &&
            (is_random_state(key, expected.tree) || is_random_state(key, actual.tree))) ||
           (resharded && (component_of_key(key) == Component::kData || is_stale_file(key)));
  });
  if (differences.empty()) return;

  const SavedBy again(control.again(), artefact.open(control.again()));
  std::set<std::string> noisy;
  for (const Difference& each : compare(again.tree, expected.tree, tolerance)) {
    // Each control has a folder of its own, and that alone is no variation.
    if (!mentions_its_folder(each.key, again) || !describes_the_run(each.key, again, expected))
      noisy.insert(each.key);
  }
  excuse([&](const std::string& key) { return noisy.contains(key) && may_vary(key, expected.tree); });
  if (differences.empty()) return;

  const auto unsettled = std::find_if(differences.begin(), differences.end(),
                                      [&](const Difference& each) { return noisy.contains(each.key); });
  Finding finding =
      unsettled != differences.end()
          ? not_reproducible(whole.name(), unsettled->text(), whole.plan->stop)
          : difference_finding("diverged",
                               fmt::format("Run \"{}\" trains like run \"{}\", but ends with another {}: {}.",
                                           last.name(), whole.name(), artefact.name, summarise(differences)),
                               differences, {.kind = View::Kind::kCheckpoint});
  if (finding.component && contains(words_in(artefact.name + "/" + differences.front().key), "best")) {
    finding.component = Component::kOther;
    finding.why = "A resumed run that forgets its best result may replace the best model with a worse one.";
    finding.remedy = "Restore the best result so far, and what was saved with it.";
  }
  finding.step = whole.plan->stop;
  finding.remedy += " If the key is not training state, list it under `ignore` in the trainer file.";
  throw Unproven(finding);
}

// Only what we can parse, since a log differs in any case.
Tree parsed_part(const fs::path& path) {
  try {
    Tree tree = fs::exists(path) ? open_tree(path) : Tree{};
    std::erase_if(tree, [](const auto& entry) {
      const auto* tensor = std::get_if<Tensor>(&entry.second);
      return tensor != nullptr && tensor->opaque;
    });
    return tree;
  } catch (const Error&) {
    return {};
  }
}

// The outermost paths that match, relative to `out`.
std::set<fs::path> matching_paths(const fs::path& out, const std::string& glob) {
  std::set<fs::path> found;
  for (const fs::path& file : files_under(out)) {
    fs::path path;
    for (const fs::path& part : file) {
      path /= part;
      if (!glob_matches(glob, part.string())) continue;
      found.insert(path);
      break;
    }
  }
  return found;
}

}  // namespace

void require_same_final_checkpoint(const Evidence& evidence, const RunResult& last, const Control& control,
                                   const Tolerance& tolerance, Verdict& verdict) {
  const auto open = [&](const RunResult& run) { return evidence.checkpoint_tree(run); };
  require_same({"checkpoint", control.run().checkpoint.value_or(""), open}, evidence, last, control,
               tolerance, verdict);
}

void require_same_kept_files(const Evidence& evidence, const RunResult& last, const Control& control,
                             const Words& globs, const Tolerance& tolerance, Verdict& verdict) {
  const fs::path out = control.run().written();
  const std::vector<Saved> checkpoints =
      CheckpointPattern(evidence.trainer().checkpoint, evidence.trainer().metrics).find(out);
  for (const std::string& glob : globs) {
    for (const fs::path& path : matching_paths(out, glob)) {
      const bool in_checkpoint = std::any_of(checkpoints.begin(), checkpoints.end(), [&](const Saved& each) {
        return is_inside(out / path, (out / each.relative).lexically_normal()) ||
               is_inside(each.relative, path);
      });
      if (in_checkpoint || any_glob_matches(evidence.trainer().ignore, path.string())) continue;
      const auto open = [&](const RunResult& run) { return parsed_part(run.written(path)); };
      if (open(control.run()).empty()) {
        verdict.unobserved.insert(path.string());
      } else {
        require_same({path.string(), out / path, open}, evidence, last, control, tolerance, verdict);
      }
    }
  }
}

}  // namespace ckptcheck
