#include "harness/audit/audit.h"

#include <algorithm>
#include <ranges>

#include "harness/audit/lineage.h"
#include "harness/audit/order.h"
#include "harness/audit/reading.h"
#include "harness/audit/references.h"
#include "harness/formats/store.h"

namespace ckptcheck::audit {
namespace {

// Without a slash at its end, so that the paths under it have one spelling.
fs::path checked_root(const fs::path& folder) {
  if (const StoreEntry::Kind kind = entry_at(folder).kind; kind == StoreEntry::Kind::kMissing) {
    file_bytes(folder);  // throws with the cause
  } else if (kind != StoreEntry::Kind::kFolder) {
    throw Error(
        "{}: is no folder; give the folder of the run, or use `ckptcheck inspect --verify` on one file",
        folder.string());
  }
  std::string text = folder.string();
  while (text.size() > 1 && text.ends_with('/')) text.pop_back();
  return text;
}

std::optional<std::int64_t> first_logged_step(const RunLogs& logs) {
  return logs.losses.empty() ? std::nullopt : std::optional(logs.losses.begin()->second.rows.front().step);
}

void add_new(Words& words, const Words& more) {
  for (const std::string& each : more) {
    if (!contains(words, each)) words.push_back(each);
  }
}

class Auditor {
 public:
  Auditor(const fs::path& folder, const Progress& progress)
      : root_(checked_root(folder)), selector_(progress) {
    Found found = find_saves(root_);
    for (const fs::path& unlisted : found.unlisted)
      audit_.obstacles.push_back({.status = Status::kInconclusive,
                                  .code = "not_read",
                                  .message = fmt::format("{} cannot be listed.", unlisted.string()),
                                  .why = "It may hold checkpoints.",
                                  .remedy = "Audit as a user who may read it."});
    folders_ = sort_into_runs(std::move(found), root_, audit_.rows);
  }

  Audit latest() && {
    for (RunFolder& folder : folders_ | std::views::reverse) {
      drop_other_files(folder);
      audit_.resume_from = selector_.choose(folder.series);
      if (audit_.resume_from != nullptr) break;
    }
    note_other_runs();
    return std::move(audit_);
  }

  Audit whole() && {
    for (RunFolder& folder : folders_) {
      drop_other_files(folder);
      for (const Rows& series : folder.series) total_ += series.size();
    }
    for (RunFolder& folder : folders_) {
      Run run = read_run(folder);
      if (run.rows.empty()) continue;
      judge(folder, run);
      if (run.resume_from != nullptr) audit_.resume_from = run.resume_from;
      audit_.runs.push_back(std::move(run));
    }
    note_other_runs();
    return std::move(audit_);
  }

 private:
  // What an earlier folder leaves for one that resumes it.
  struct Version {
    fs::path folder;
    Lineage lineage;
    RunLogs logs;
    std::optional<std::int64_t> start;
  };

  // Very many files that are each named in their own way, and none like a checkpoint, are a dataset.
  void drop_other_files(RunFolder& folder) {
    constexpr std::ptrdiff_t kMostDoubtful = 64;
    const auto is_doubtful = [](const Rows& series) {
      return series[0]->save.name.likelihood == Likelihood::kDoubtful;
    };
    if (std::ranges::count_if(folder.series, is_doubtful) > kMostDoubtful)
      std::erase_if(folder.series, is_doubtful);
    std::erase_if(folder.series, [&](const Rows& series) { return !selector_.holds_checkpoints(series); });
  }

  // The newest first, so that a live job's rotation removes only what matters least.
  void read_series(Rows& series) {
    Row* newer = nullptr;
    const Facts* with_log = nullptr;
    for (Row* row : series | std::views::reverse) {
      selector_.read(*row, Depth::kAll, fmt::format(" ({} of {})", ++done_, total_));
      if (!row->facts || row->facts->losses.empty()) continue;
      if (with_log == nullptr || !share_trainers_log(*row, *newer, with_log->losses)) with_log = &*row->facts;
      newer = row;
    }
    selector_.put_in_order(series);
  }

  Run read_run(RunFolder& folder) {
    for (Rows& series : folder.series) read_series(series);
    for (const Rows& series : folder.series) {
      for (std::size_t i = 0; i < series.size(); ++i) selector_.settle(folder.series, series, i);
      for (Row* row : series) {
        if (row->is_faulty()) excuse_if_active(*row);
      }
    }
    Run run{.folder = folder.path, .resume_from = selector_.choose(folder.series)};
    for (Row* row : folder.temporary) {
      selector_.read(*row, Depth::kAll);
      assign_steps({row});
      run.rows.push_back(row);
    }
    for (const Rows& series : folder.series) {
      assign_steps(series);
      run.rows.insert(run.rows.end() - std::ssize(folder.temporary), series.begin(), series.end());
    }
    if (folder.series.size() > 1 && std::ranges::all_of(run.rows, [](const Row* row) {
          return row->step || row->save.name.numbers.empty();
        }))
      std::ranges::stable_sort(run.rows, {}, [](const Row* row) {
        return std::pair(row->step.value_or(INT64_MAX), row->save.name.numbers.empty());
      });
    check_best_checkpoint(run.rows);
    for (const Link& link : folder.links) {
      if (link.second != nullptr && std::ranges::find(run.rows, link.second) == run.rows.end()) continue;
      follow_link(link);
      // A pointer is no checkpoint, so it has a row only if something is wrong with it.
      if (link.second == nullptr || !link.first->save.is_pointer) run.rows.push_back(link.first);
    }
    std::erase_if(run.rows, [](const Row* row) { return row->condition == Condition::kGone; });
    return run;
  }

  void judge(const RunFolder& folder, Run& run) {
    std::vector<Lineage> lineages = lineages_of(folder.series);
    if (lineages.empty()) return;
    std::ranges::stable_sort(lineages, std::greater(), [](const Lineage& each) {
      return std::pair(each.rows.back()->facts->has_training_state, each.rows.size());
    });
    Lineage& main = lineages.front();
    Version version{folder.path, {}, read_run_logs(folder.logs, root_)};
    version.start = first_logged_step(version.logs);
    const Findings inherited = inherit(main, version, run);
    run.learning_rates = version.logs.learning_rates;
    for (const auto& [kind, log] : version.logs.losses) {
      main.history.logs.push_back(log);
      if (log.rows.size() > run.losses.size()) run.losses = log.rows;
    }
    if (const Facts& last = *main.rows.back()->facts; !last.losses.empty()) {
      main.history.logs.push_back({"the log of " + main.rows.back()->name, last.losses});
      run.losses = last.losses;
      run.learning_rates = last.learning_rates;
    }
    main.history.learning_rates = run.learning_rates;
    for (const Lineage& lineage : lineages) {
      const Restarts restarts = judge_restarts(lineage.history);
      for (const Finding& finding : restarts.findings) {
        if (std::ranges::count(inherited, finding.message, &Finding::message) == 0)
          run.restarts.findings.push_back(finding);
      }
      add_new(run.restarts.notes, restarts.notes);
      if (&lineage == &main) run.restarts.not_checked = restarts.not_checked;
    }
    add_new(run.restarts.not_checked, version.logs.unread);
    version.lineage = std::move(main);
    if (!versions_.empty() && !are_versions_of_one_run(versions_.back().folder, folder.path))
      versions_.clear();
    versions_.push_back(std::move(version));
  }

  // Returns the findings that the earlier folders have reported already.
  Findings inherit(Lineage& lineage, Version& version, Run& run) const {
    for (const Version& earlier : versions_ | std::views::reverse) {
      if (!are_versions_of_one_run(earlier.folder, version.folder) ||
          !continue_lineage(lineage, version.start, earlier.lineage, earlier.start))
        continue;
      run.restarts.notes.push_back(
          fmt::format("it is compared as a resume of {}", earlier.folder.lexically_relative(root_).string()));
      RunLogs logs = earlier.logs;
      logs.append(version.logs);
      version.logs = std::move(logs);
      version.start = earlier.start;
      Findings findings;
      for (const Run& each : audit_.runs)
        findings.insert(findings.end(), each.restarts.findings.begin(), each.restarts.findings.end());
      return findings;
    }
    return {};
  }

  void note_other_runs() {
    if (audit_.resume_from == nullptr) return;
    const fs::path& chosen = audit_.resume_from->save.run;
    const auto others = std::ranges::count_if(folders_, [&](const RunFolder& each) {
      return each.path != chosen && !are_versions_of_one_run(each.path, chosen) &&
             std::ranges::any_of(each.series, [](const Rows& rows) {
               const Row& row = *rows.back();
               return row.save.name.likelihood == Likelihood::kSure &&
                      (row.facts ? row.facts->has_training_state : row.save.name.series != "model");
             });
    });
    if (others > 0)
      audit_.notes.push_back(
          fmt::format("{} holds several runs. {} was written to last of those that can be resumed; give a "
                      "run's own folder to choose another.",
                      root_.string(), chosen.string()));
  }

  fs::path root_;
  Selector selector_;
  Audit audit_;
  std::vector<RunFolder> folders_;
  std::vector<Version> versions_;
  std::size_t done_ = 0, total_ = 0;
};

}  // namespace

Status Audit::status() const {
  Status status = obstacles.empty() ? Status::kSkip : Status::kInconclusive;
  for (const Run& run : runs) {
    for (const Row* row : run.rows) status = std::min(status, row->status());
    if (!run.restarts.findings.empty()) status = std::min(status, status_of(run.restarts.findings));
  }
  if (status != Status::kSkip) return status;
  return runs.empty() ? Status::kError : Status::kInconclusive;
}

Audit audit_folder(const fs::path& folder, const Progress& progress) {
  return Auditor(folder, progress).whole();
}

Audit find_latest(const fs::path& folder, const Progress& progress) {
  return Auditor(folder, progress).latest();
}

}  // namespace ckptcheck::audit
