#include "harness/cases/execute.h"

#include <sys/stat.h>

#include <array>

#include "harness/cases/matrix.h"
#include "harness/formats/json.h"
#include "harness/formats/safetensors.h"
#include "harness/trace/writer.h"

namespace ckptcheck {
namespace {

constexpr std::string_view kObstacle = "This blocks a save on purpose.\n";

// Keeps modification times, since a trainer may pick its newest checkpoint by them.
void copy_tree(const fs::path& from, const fs::path& to, bool follow_links) {
  const fs::file_status status = follow_links ? fs::status(from) : fs::symlink_status(from);
  if (fs::is_symlink(status)) return fs::copy_symlink(from, to);
  if (fs::is_directory(status)) {
    fs::create_directory(to);
    for (const auto& entry : fs::directory_iterator(from))
      copy_tree(entry.path(), to / entry.path().filename(), follow_links);
  } else if (fs::is_regular_file(status)) {
    fs::copy_file(from, to);
  } else {
    return;
  }
  fs::last_write_time(to, fs::last_write_time(from));
}

// Changes when a file of the checkpoint is written or replaced.
using Stamps = std::map<fs::path, std::array<std::int64_t, 4>>;

Stamps stamps_of(const fs::path& checkpoint, const fs::path& except) {
  std::vector<fs::path> files{checkpoint};
  if (fs::is_directory(checkpoint)) {
    files = files_under(checkpoint);
    for (fs::path& file : files) file = (checkpoint / file).lexically_normal();
  }
  Stamps stamps;
  for (const fs::path& file : files) {
    struct stat status{};
    if (file == except || ::stat(file.c_str(), &status) != 0) continue;
    stamps[file] = {static_cast<std::int64_t>(status.st_ino), status.st_size, status.st_mtim.tv_sec,
                    status.st_mtim.tv_nsec};
  }
  return stamps;
}

class Execution {
 public:
  Execution(const RunPlan& plan, const RunResult* parent, const Setup& setup, const fs::path& case_folder,
            const fs::path& folder, Habits& habits)
      : plan_(plan),
        spec_(*plan.spec),
        parent_(parent),
        setup_(setup),
        trainer_(setup.trainer),
        habits_(habits),
        case_folder_(case_folder),
        live_(case_folder / "out"),
        result_{.plan = &plan, .folder = folder} {}

  RunResult run() && {
    fs::create_directories(result_.folder);
    prepare_out();
    prepare_source();
    const Placeholders values{{"out", live_.string()},
                              {"total", std::to_string(plan_.total)},
                              {"stop", std::to_string(plan_.stop)},
                              {"step", std::to_string(plan_.start)},
                              {"checkpoint", live_checkpoint(plan_.start).string()},
                              {"bin", setup_.bin.string()}};
    Launch launch{command(values), trainer_.folder(), {}, result_.log(), plan_.timeout};
    for (const auto& [name, value] : trainer_.environment) launch.environment[name] = fill(value, values);
    launch.environment[kTraceVariable] = trace_path().string();
    result_.command = launch.command;
    write_file(result_.folder / "command.txt", shell_line(launch.command) + "\n");

    const fs::path checkpoint = live_checkpoint(plan_.stop);
    const Stamps before = stamps_of(checkpoint, live_metrics());
    result_.exit = run_process(launch);
    const Stamps after = stamps_of(checkpoint, live_metrics());
    if (!after.empty() && after != before) result_.checkpoint = after_move(checkpoint);
    if (result_.checkpoint) habits_.saves_a_folder = fs::is_directory(checkpoint);
    const bool unblocked =
        !obstacle_.empty() && (!fs::is_regular_file(obstacle_) || read_file(obstacle_) != kObstacle);
    fs::create_directories(live_);  // the trainer may have removed it
    fs::rename(live_, result_.out());
    if (unblocked) {
      throw PlacedError(spec_.block_save->place(),
                        "the trainer replaced the obstacle, so the save was not blocked; a run above "
                        "this one would show whether it saves a file or a folder");
    }
    read_observations();
    return std::move(result_);
  }

 private:
  fs::path trace_path() const { return result_.folder / "trace.jsonl"; }
  fs::path live_metrics() const { return trainer_.metrics ? live_ / *trainer_.metrics : fs::path(); }
  fs::path live_checkpoint(std::int64_t step) const {
    const fs::path relative = checkpoint_path(trainer_, step);
    return relative == "." ? live_ : live_ / relative;
  }

  // Resolves links first, since one such as `latest` may point into the folder that is about to move.
  fs::path after_move(const fs::path& path) const {
    const fs::path real = fs::canonical(path);
    return is_inside(real, live_) ? (result_.out() / real.lexically_relative(live_)).lexically_normal()
                                  : real;
  }

  void prepare_out() {
    if (spec_.resume) {
      copy_tree(parent_->out(), live_, false);
      // Emptied, not skipped over: a script that retrains from step 0 would write the same first lines again.
      if (fs::is_regular_file(fs::symlink_status(live_metrics()))) fs::resize_file(live_metrics(), 0);
    } else {
      fs::create_directory(live_);
    }
    if (!plan_.block_save) return;
    // Neither a folder nor a file can be renamed onto the other kind, or opened as it.
    const fs::path obstacle = live_checkpoint(*plan_.block_save);
    if (fs::exists(obstacle))
      throw PlacedError(spec_.block_save->place(), "a checkpoint is already where the save would be blocked");
    obstacle_ = habits_.saves_a_folder.value_or(!obstacle.has_extension()) ? obstacle : obstacle / "obstacle";
    fs::create_directories(obstacle_.parent_path());
    write_file(obstacle_, kObstacle);
  }

  void prepare_source() {
    result_.source = parent_ != nullptr ? parent_->checkpoint : spec_.init_path;
    if (!result_.source || (spec_.alterations.empty() && !spec_.init_run)) return;
    const fs::path kept = result_.folder / "source";
    const fs::path used = spec_.resume ? live_checkpoint(plan_.start) : kept;
    if (!spec_.resume) copy_tree(*result_.source, kept, true);
    for (const Alteration& alteration : spec_.alterations) alter(used, alteration, case_folder_);
    if (spec_.resume) copy_tree(used, kept, true);
    result_.source = kept;
  }

  // The value of an option that stands for a file, which is written now if the harness makes it.
  std::string file_for(const std::string& option) const {
    if (option == "init") return result_.source->string();
    if (option == "outputs") return result_.outputs().string();
    const fs::path path = result_.folder / (option == "batch" ? "batch.safetensors" : "attributes.json");
    option == "batch" ? write_safetensors(*spec_.inline_batch, path)
                      : write_file(path, to_json(spec_.attribute_requests, 2));
    return path.string();
  }

  Words command(const Placeholders& values) const {
    Words options;
    for (const OptionUse& use : plan_.options) {
      Placeholders with_value = values;
      with_value["value"] = use.value.is_null() ? file_for(use.name) : plain_text(use.value);
      for (const std::string& word : trainer_.options.at(use.name)) options.push_back(fill(word, with_value));
    }
    Words pattern = spec_.resume ? trainer_.resume : trainer_.train;
    if (!contains(pattern, "{options}")) pattern.emplace_back("{options}");
    Words words;
    for (const std::string& word : pattern) {
      Words filled = word == "{device}" ? trainer_.devices.at(plan_.device) : Words{word};
      for (std::string& each : filled) each = fill(each, values);
      if (word == "{options}") filled = options;
      words.insert(words.end(), filled.begin(), filled.end());
    }
    return words;
  }

  void read_observations() {
    result_.logs_every_step = habits_.logs_every_step;
    const bool failed = !result_.exit.succeeded();
    if (fs::exists(trace_path()) && fs::file_size(trace_path()) > 0)
      result_.trace = read_trace(trace_path(), failed);
    if (!trainer_.metrics || !fs::exists(result_.out() / *trainer_.metrics)) return;
    std::vector<LoggedLoss>& metrics = result_.metrics =
        read_metrics(result_.out() / *trainer_.metrics, failed);
    // The first fresh run shows how the trainer counts. A step 0 alone may be an evaluation before training.
    if (!habits_.counts_from_zero.has_value() && !spec_.resume && !failed && !metrics.empty()) {
      const bool from_zero = logs_all(metrics, 0, plan_.stop - 1) && metrics.back().step < plan_.stop;
      habits_.counts_from_zero = from_zero;
      habits_.logs_every_step = plan_.stop > 1 && (from_zero || logs_all(metrics, 1, plan_.stop));
    }
    for (LoggedLoss& logged : metrics) logged.step += habits_.counts_from_zero.value_or(false) ? 1 : 0;
  }

  const RunPlan& plan_;
  const RunSpec& spec_;
  const RunResult* parent_;
  const Setup& setup_;
  const TrainerFile& trainer_;
  Habits& habits_;
  fs::path case_folder_;
  fs::path obstacle_;
  fs::path live_;
  RunResult result_;
};

}  // namespace

fs::path checkpoint_path(const TrainerFile& trainer, std::int64_t step) {
  const fs::path path = fill(trainer.checkpoint, {{"step", std::to_string(step)}});
  return path.has_filename() ? path : path.parent_path();
}

RunResult execute(const RunPlan& plan, const RunResult* parent, const Setup& setup,
                  const fs::path& case_folder, const fs::path& folder, Habits& habits) {
  return Execution(plan, parent, setup, case_folder, folder, habits).run();
}

}  // namespace ckptcheck
