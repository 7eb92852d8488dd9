#include <algorithm>
#include <cstring>
#include <iterator>
#include <sstream>

#include "harness/expect/expectations.h"
#include "harness/explain/findings.h"

// How the saves of a resumed run stand beside those that it found.
namespace ckptcheck::expect {
namespace {

bool comes_before(const std::string& a, const std::string& b) { return strverscmp(a.c_str(), b.c_str()) < 0; }

bool has_number(std::string name, std::int64_t number) {
  std::ranges::replace_if(name, [](char c) { return c < '0' || c > '9'; }, ' ');
  std::istringstream numbers(name);
  return std::count(std::istream_iterator<std::int64_t>(numbers), {}, number) > 0;
}

Finding clash(std::string message) {
  return {.code = "checkpoints_clash",
          .message = std::move(message),
          .why = "A later restart or a rotation takes the wrong checkpoint for the newest.",
          .remedy = "Name each checkpoint by the global step, or restore the counter that numbers them.",
          .component = Component::kOther};
}

}  // namespace

Check keeps_its_save(const Node& table, Scope& scope) {
  const RunId id = scope.run(table.at("run"));
  return [id, step = scope.step(id, table.at("keeps_its_save"))](Evidence& evidence, Verdict& verdict) {
    const RunResult& run = evidence.run(id);
    const std::int64_t wanted = evidence.step(id, step);
    Words left;
    Words others;
    for (const auto& [path, file] : run.files) {
      if (file.step == wanted && !file.written.empty()) return;
      if (file.is_checkpoint) left.push_back(path);
      if (!file.is_checkpoint && !file.written.empty() && has_number(path, wanted)) others.push_back(path);
    }
    std::ranges::sort(left, comes_before);
    if (!others.empty()) {
      Finding finding =
          clash(fmt::format("Run \"{}\" resumed after step {}, and wrote {}, which `checkpoint` does not "
                            "match, instead of its own checkpoint of step {}.",
                            run.name, run.start, join_some(others), wanted));
      finding.remedy =
          "When a run resumes from an older checkpoint, move the later ones out of the way, so that their "
          "names are free.";
      finding.step = wanted;
      return verdict.findings.push_back(std::move(finding));
    }
    verdict.findings.push_back(
        {.code = "checkpoint_lost",
         .message = fmt::format("Run \"{}\" resumed after step {}, but does not keep its own checkpoint of "
                                "step {}. It leaves {}.",
                                run.name, run.start, wanted, left.empty() ? "none" : join_some(left, 6)),
         .why = "The checkpoints of an abandoned run outrank each new one, so a preemption loses the work "
                "since the roll-back.",
         .remedy = "When a run resumes from an older checkpoint, move the later ones out of the way, or "
                   "rotate by the time of the save.",
         .step = wanted,
         .component = Component::kOther});
  };
}

Check saves_after(const Node& table, Scope& scope) {
  const RunId id = scope.run(table.at("run"));
  const RunId earlier = scope.run(table.at("saves_after"));
  if (scope.spec(id).resume != earlier) table.at("saves_after").fail("must be the run that this one resumes");
  return [id, earlier](Evidence& evidence, Verdict& verdict) {
    const RunResult& run = evidence.run(id);
    const RunResult& saver = evidence.run(earlier);
    const std::string& pattern = evidence.trainer().checkpoint;
    if (pattern.find("{step}") == std::string::npos && pattern.find("{number}") == std::string::npos) {
      throw Unproven(
          skipped("The case compares the numbers of checkpoints, and their path has no {step} or {number}.",
                  "Put one into `checkpoint` in the trainer file, if the names have it."));
    }
    for (const auto& [path, file] : saver.files) {
      const auto now = run.files.find(path);
      if (!file.is_checkpoint || now == run.files.end() || now->second.written.empty()) continue;
      const Differences changes =
          compare(now->second.open(now->second.logs).tree, file.open(now->second.logs).tree);
      // A script may save the step that it resumed from again, with a new time in it.
      if (std::ranges::any_of(changes,
                              [](const Difference& each) { return each.tally && !each.key.empty(); }) ||
          (!changes.empty() && file.step != run.start))
        return verdict.findings.push_back(clash(fmt::format(
            "Run \"{}\" wrote over {}, which run \"{}\" had saved.", run.name, path, saver.name)));
    }
    if (run.last_save && saver.last_save && family_of(*run.last_save) == family_of(*saver.last_save) &&
        pattern.find('*') == std::string::npos && comes_before(*run.last_save, *saver.last_save)) {
      verdict.findings.push_back(
          clash(fmt::format("Run \"{}\" saved {} last, which ranks below the {} that it resumed from.",
                            run.name, *run.last_save, *saver.last_save)));
    }
  };
}

}  // namespace ckptcheck::expect
