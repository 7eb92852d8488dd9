#include "harness/audit/runs.h"

#include <algorithm>
#include <cstring>

#include "harness/audit/order.h"
#include "harness/formats/store.h"
#include "harness/tree/glob.h"

namespace ckptcheck::audit {
namespace {

fs::path family_of(const fs::path& run) {
  return glob_matches("version_[0-9]*", run.filename().string()) ? run.parent_path() / "version_" : run;
}

void sort_by_last_write(std::vector<RunFolder>& runs) {
  std::map<fs::path, double> times;
  for (const RunFolder& run : runs) {
    double& time = times[family_of(run.path)];
    for (const Rows& series : run.series) {
      for (const Row* row : series) time = std::max(time, row->listing.modified);
    }
  }
  std::ranges::sort(runs, [&](const RunFolder& a, const RunFolder& b) {
    const double first = times.at(family_of(a.path));
    const double second = times.at(family_of(b.path));
    return first != second ? first < second : ::strverscmp(a.path.c_str(), b.path.c_str()) < 0;
  });
}

}  // namespace

bool are_versions_of_one_run(const fs::path& a, const fs::path& b) {
  return a != b && family_of(a) == family_of(b);
}

std::vector<RunFolder> sort_into_runs(Found found, const fs::path& root, std::deque<Row>& rows) {
  std::map<fs::path, const Row*> by_real_path;
  for (Save& save : found.saves) {
    Row& row = rows.emplace_back(Row{std::move(save)});
    row.name = row.save.path.lexically_relative(root).string();
    if (row.save.target) continue;
    by_real_path[resolved_path(row.save.path)] = &row;
    for (const std::string& member : row.save.members)
      by_real_path[resolved_path(row.save.folder / member)] = &row;
  }
  by_real_path.erase("");

  std::map<fs::path, RunFolder> runs;
  std::map<std::pair<fs::path, std::string>, Rows> series;
  for (Row& row : rows) {
    const Save& save = row.save;
    if (save.target) {
      const fs::path real = resolved_path(*save.target);
      const auto target = by_real_path.find(real);
      if (real.empty() || target != by_real_path.end()) {
        if (!save.name.is_temporary && (!real.empty() || save.name.likelihood == Likelihood::kSure))
          runs[real.empty() ? save.run : target->second->save.run].links.emplace_back(
              &row, real.empty() ? nullptr : target->second);
        continue;
      }
      // A link to a checkpoint elsewhere is read as that checkpoint.
      if (save.is_pointer) continue;
    }
    row.listing = listing_of(save);
    if (!save.name.is_temporary) {
      series[{save.run, save.series}].push_back(&row);
    } else if (save.name.likelihood != Likelihood::kDoubtful) {
      runs[save.run].temporary.push_back(&row);
    }
  }
  for (auto& [key, members] : series) {
    sort_by_name(members);
    runs[key.first].series.push_back(std::move(members));
  }
  for (fs::path& log : found.logs) {
    fs::path folder = log.parent_path();
    while (!runs.contains(folder) && folder != root && folder.has_relative_path())
      folder = folder.parent_path();
    if (const auto run = runs.find(folder); run != runs.end()) run->second.logs.push_back(std::move(log));
  }
  std::vector<RunFolder> sorted;
  for (auto& [path, run] : runs) sorted.emplace_back(std::move(run)).path = path;
  sort_by_last_write(sorted);
  return sorted;
}

}  // namespace ckptcheck::audit
