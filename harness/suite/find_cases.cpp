#include "harness/suite/find_cases.h"

#include <algorithm>

#include "harness/expect/expectations.h"
#include "harness/launch/frameworks.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

// A case has one name however it was reached, so that the command which reruns it finds it.
std::string case_name(const fs::path& file, const fs::path& built_in) {
  const fs::path full = fs::canonical(fs::absolute(file).parent_path()) / file.stem();
  if (is_inside(full.parent_path(), built_in) && full.parent_path() != built_in) {
    return full.lexically_relative(built_in).string();
  }
  return (full.parent_path().filename() / full.filename()).string();
}

std::vector<fs::path> case_files_in(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const fs::path& file : files_under(folder)) {
    const bool hidden = std::any_of(file.begin(), file.end(),
                                    [](const fs::path& part) { return part.string().starts_with('.'); });
    const bool holds_rules = file.filename() == "rules.toml" || file.stem().extension() == ".rules";
    if (file.extension() == ".toml" && !hidden && !holds_rules)
      files.push_back((folder / file).lexically_normal());
  }
  return files;
}

// As short as it can be, for reports.
fs::path from_here(const fs::path& path) {
  const fs::path here = fs::current_path();
  return is_inside(path, here) ? path.lexically_relative(here) : path;
}

fs::path locate(const std::string& argument, const fs::path& built_in) {
  const bool has_cases = fs::is_directory(argument) ? !case_files_in(argument).empty() : fs::exists(argument);
  if (has_cases) return argument;
  Words known;
  for (const fs::path& file : case_files_in(built_in)) {
    const std::string name = case_name(file, built_in);
    const std::string family = name.substr(0, name.find('/'));
    if (argument == name) return from_here(file);
    if (argument == family) return from_here(built_in / family);
    if (!contains(known, family)) known.push_back(family);
  }
  if (fs::exists(argument)) throw Error("{}: the folder holds no case file (*.toml)", argument);
  throw Error("{}: no such file, folder or built-in family; {}", argument, suggest(argument, known));
}

bool is_reference(const TrainerFile& trainer) { return trainer.options.contains("reference"); }

// A case with no run says nothing about a user's trainer, and must not make a suite of skips pass.
bool is_about(const Case& spec, const TrainerFile& trainer) {
  if (spec.runs.empty()) return spec.invalid || is_reference(trainer);
  // Most trainers have few of these, and a skip for each would hide the skips that matter.
  static const Words kSpecial{"reference",      "plain",       "accumulate",   "ema",
                              "bf16",           "loss_scale",  "groups",       "buffer",
                              "shuffle_buffer", "best_metric", "async_save",   "keep_last",
                              "auto_resume",    "wrap",        "wrap_outside", "reshards_data"};
  const auto is_foreign = [&](const OptionUse& use) {
    if (use.value == false || !contains(kSpecial, use.name)) return false;
    // An option of the same name that takes other values is the user's own.
    const auto option = trainer.options.find(use.name);
    return option == trainer.options.end() ||
           uses_placeholder(option->second, "value") == (use.value == true);
  };
  return std::none_of(spec.runs.begin(), spec.runs.end(), [&](const RunSpec& run) {
    if (run.signal && !run.signal->lost_rank.empty()) return !trainer.ranks && !has_a_launcher(trainer);
    // One case asks for a periodic save, and the other is for a trainer that cannot be asked.
    if (run.signal && run.signal->phase == "save" &&
        run.options.empty() == trainer.options.contains("save_every"))
      return true;
    return (run.ranks && !trainer.ranks) || (run.signal && run.signal->needs_the_probe() && !trainer.probe) ||
           std::any_of(run.options.begin(), run.options.end(), is_foreign);
  });
}

bool sends_a_signal(const Case& spec) {
  return std::ranges::any_of(spec.runs, [](const RunSpec& run) { return run.signal && !run.signal->kills; });
}

bool loses_a_rank(const Case& spec) {
  return std::ranges::any_of(spec.runs,
                             [](const RunSpec& run) { return run.signal && !run.signal->lost_rank.empty(); });
}

// Sweeps take minutes, and few trainers pass them or the family `history` whole, so a user asks for those by
// name.
bool runs_by_default(const Case& spec, const TrainerFile& trainer) {
  if (!is_about(spec, trainer) || (sends_a_signal(spec) && !trainer.preemption)) return false;
  return is_reference(trainer) || (!spec.sweeps && spec.family != "history");
}

}  // namespace

std::vector<Case> discover_cases(const Words& arguments, const fs::path& built_in, const TrainerFile& trainer,
                                 const Axes& axes) {
  std::vector<fs::path> roots;
  for (const std::string& argument : arguments) roots.push_back(locate(argument, built_in));
  if (arguments.empty()) roots.push_back(from_here(built_in));
  std::vector<Case> cases;
  std::set<fs::path> seen;
  for (const fs::path& root : roots) {
    const bool is_folder = fs::is_directory(root);
    for (const fs::path& file : is_folder ? case_files_in(root) : std::vector{root}) {
      const fs::path real = fs::weakly_canonical(file);
      if ((is_folder && real == fs::weakly_canonical(trainer.path)) || !seen.insert(real).second) continue;
      for (Case& each : read_case_file(file, case_name(file, built_in), axes)) {
        const bool has_optional_kin = (each.sweeps || sends_a_signal(each) || loses_a_rank(each)) &&
                                      is_folder && is_inside(real, built_in);
        const bool is_wanted =
            arguments.empty() ? runs_by_default(each, trainer) : !has_optional_kin || is_about(each, trainer);
        if (is_wanted) cases.push_back(std::move(each));
      }
    }
  }
  if (cases.empty()) throw Error("{}: holds no case file", roots.front().string());
  return cases;
}

void keep_only(std::vector<Case>& cases, const Words& globs) {
  const auto selects = [](const std::string& glob, const Case& each) {
    // A file that cannot be read has no variants, and must not drop out when one of them is asked for.
    return glob == each.name || glob_matches(glob, each.name) ||
           (each.invalid && glob.starts_with(each.name + "@"));
  };
  Words names;
  for (const Case& each : cases) names.push_back(each.name);
  for (const std::string& glob : globs) {
    if (std::any_of(cases.begin(), cases.end(), [&](const Case& each) { return selects(glob, each); }))
      continue;
    throw Error("--only \"{}\" selects no case; {}", glob, suggest(glob, names));
  }
  std::erase_if(cases, [&](const Case& each) {
    return !globs.empty() && std::none_of(globs.begin(), globs.end(),
                                          [&](const std::string& glob) { return selects(glob, each); });
  });
}

void keep_shard(std::vector<Case>& cases, std::size_t index, std::size_t count) {
  std::vector<Case> kept;
  for (std::size_t i = index - 1; i < cases.size(); i += count) kept.push_back(std::move(cases[i]));
  cases = std::move(kept);
}

}  // namespace ckptcheck
