#include "harness/run/run_files.h"

#include "harness/formats/disk.h"
#include "harness/formats/json.h"
#include "harness/isolate/written_files.h"

namespace ckptcheck {
namespace {

void copy_following(const fs::path& from, const fs::path& to, const std::vector<fs::path>& followed,
                    std::set<fs::path>& entered) {
  std::error_code dangling;
  const fs::path real = fs::canonical(from, dangling);
  if (dangling) return copy_tree(from, to);
  if (!isolate::is_inside_any(real, followed) || entered.contains(real)) return fs::create_symlink(real, to);
  if (!fs::is_directory(real)) return copy_tree(real, to);
  entered.insert(real);
  fs::create_directory(to);
  for (const fs::path& entry : entries_now(real))
    copy_following(entry, to / entry.filename(), followed, entered);
  fs::last_write_time(to, fs::last_write_time(real));
  entered.erase(real);
}

// A fresh run that appends to a linked file finds the user's own lines there.
std::uint64_t older_bytes(const fs::path& own, const fs::path& real, const LogFormat& format) {
  const std::uint64_t older = size_now(real);
  if (older == 0 || older >= size_now(own) || size_now(own) > kLargestJsonLines) return 0;
  const std::string text = read_file(own);
  if (!text.starts_with(read_file(real))) return 0;
  // A run that replaced the file may have written the same first lines, and then the rest goes on from them.
  const std::vector<LoggedLoss> losses = read_log(own, format, older, true);
  const std::vector<LoggedLoss> before = read_log(own, format, 0, true);
  const bool goes_on = !losses.empty() && before.size() > losses.size() &&
                       before[before.size() - losses.size() - 1].step < losses.front().step;
  return goes_on ? 0 : older;
}

}  // namespace

void copy_checkpoint(const fs::path& from, const fs::path& to, const std::vector<fs::path>& followed) {
  std::set<fs::path> entered;
  copy_following(from, to, followed, entered);
}

std::vector<fs::path> files_named_by(const fs::path& checkpoint) {
  std::vector<fs::path> files{fs::canonical(checkpoint)};
  for (const fs::path& entry : entries_now(checkpoint)) {
    if (fs::is_symlink(entry) && fs::is_regular_file(entry)) files.push_back(fs::canonical(entry));
  }
  return files;
}

void empty_metrics(const RunResult& run, const fs::path& metrics,
                   const std::optional<isolate::Sandbox>& sandbox) {
  if (sandbox) {
    isolate::View view(*sandbox);
    const fs::path own = isolate::locate(view, metrics);
    if (size_now(own) == 0) return;
    const isolate::Found found = view.find(metrics.native(), true);
    if (!found.is_writable) return fs::resize_file(view.for_changing(found, false), 0);
  }
  if (size_now(metrics) == 0) return;
  const fs::path own = fs::canonical(metrics);
  if (!is_inside(own, run.request.case_folder)) {
    throw Error(
        "Run \"{}\" must start with an empty metrics file, but a link leads from {{out}}/{} to {}, which is "
        "left alone.",
        run.name, metrics.lexically_relative(run.working).string(), own.string());
  }
  fs::resize_file(own, 0);
}

void mirror_linked_files(RunResult& run, const isolate::Sandbox& sandbox, const TrainerFile& trainer,
                         LogWatch& logs) {
  isolate::View view(sandbox);
  run.links_into_layer = isolate::links_into_layer(view, run.working);
  // In a layer every link leads to a private file, but one that stays in the folder moves with it.
  std::erase_if(run.links_into_layer, [&](const fs::path& link) {
    std::error_code dangling;
    return trainer.in_place && is_inside(fs::canonical(run.working / link, dangling), run.working);
  });
  if (run.links_into_layer.empty()) return;
  isolate::mirror_folder(view, run.working, run.mirror());
  const std::optional<std::string>& metrics = trainer.metrics;
  if (metrics && !run.spec().resume && run.written(*metrics) == run.mirror() / *metrics &&
      is_inside(fs::weakly_canonical(run.mirror() / *metrics), run.mirror()))
    logs.skip(*metrics, older_bytes(run.mirror() / *metrics, run.live / *metrics, trainer.log_format));
}

}  // namespace ckptcheck
