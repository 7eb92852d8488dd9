#include "harness/run/execute.h"

#include <algorithm>

#include "harness/formats/disk.h"
#include "harness/isolate/written_files.h"
#include "harness/launch/hash_seed.h"
#include "harness/launch/processor.h"
#include "harness/record/origins.h"
#include "harness/record/writer.h"
#include "harness/run/blocked_save.h"
#include "harness/run/bucket.h"
#include "harness/run/command_line.h"
#include "harness/run/disk_budget.h"
#include "harness/run/disk_space.h"
#include "harness/run/file_watch.h"
#include "harness/run/in_place.h"
#include "harness/run/logs.h"
#include "harness/run/observations.h"
#include "harness/run/probe_settings.h"
#include "harness/run/run_files.h"
#include "harness/run/shared_files.h"
#include "harness/run/signal_watch.h"
#include "harness/run/stop_after_save.h"
#include "harness/run/stored_run.h"
#include "harness/secrets/sources.h"

namespace ckptcheck {
namespace {

std::int64_t microseconds_now() {
  return std::chrono::duration_cast<std::chrono::microseconds>(
             std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

class Execution {
 public:
  Execution(const RunRequest& request, const Setup& setup, Workspace& workspace, TrainerTraits& traits)
      : request_(request),
        plan_(request.plan),
        spec_(*request.plan.spec),
        parent_(request.parent),
        setup_(setup),
        trainer_(setup.trainer),
        workspace_(workspace),
        traits_(traits),
        pattern_(trainer_.checkpoint, trainer_.metrics, locator()),
        result_(RunResult::of(request)),
        live_(result_.working) {
    if (!trainer_.in_place) return;
    result_.live = *trainer_.in_place;
    live_ = isolate::Layer{layer_folder()}.place_of(result_.live);
  }

  // Nothing, if the run must be made again with another means of isolation.
  std::optional<RunResult> run() && {
    try {
      if (!carry_out()) return std::nullopt;
    } catch (const NotIsolated& error) {
      throw Unproven(not_isolated(error));
    } catch (const std::runtime_error&) {
      require_disk_space(result_);
      throw;
    }
    return std::move(result_);
  }

 private:
  bool is_experiment() const { return !plan_.experiment.is_null(); }
  Isolation* isolation() {
    return is_experiment() ? workspace_.isolation_for_experiments() : workspace_.isolation();
  }

  bool carry_out() {
    fs::create_directories(result_.folder);
    // The first run's caches are there for the others only when it is over.
    const auto turn = workspace_.take_turn();
    workspace_.disk().require_space_for(request_);
    const TempFolders::Lease temp = workspace_.temp_folders().lease(request_.case_folder);
    open_sandbox();
    if (!trainer_.in_place) prepare_files();
    Placeholders values = placeholders_of(result_, resumed_, setup_);
    if (s3::Scratch* scratch = workspace_.scratch()) {
      bucket_.emplace(*scratch, result_, pattern_).fill(values);
      result_.fetch_objects = [this] { bucket_->refresh(); };
    }
    Launch launch = make_launch(values, temp.name());
    result_.command = launch.command;
    result_.processor = processor_name();
    // What a script keeps of these follows from its launch, like the words of its command.
    for (const std::string& key : edited_keys(plan_, trainer_, values)) result_.command.push_back(key);
    learn_command(launch.command);
    for (const auto& [name, value] : launch.environment) learn_variable(name, value);
    write_file(result_.folder / "command.txt",
               known_secrets().masked_text(shell_line(launch.command)) + "\n");
    launch.command = supervised(launch.command, setup_.bin, sandbox_, recording());

    const std::vector<Saved> before = pattern_.find(live_);
    launch.guard = [this] {
      require_disk_space(result_);
      require_no_flood(result_, locator()(live_metrics()));
    };
    const FileWatch watch(live_);
    result_.began = microseconds_now();
    result_.exit = run_process(launch);
    result_.ended = microseconds_now();
    if (result_.was_ended_at_total) result_.exit = {};
    if (bucket_) bucket_->finish();
    result_.fetch_objects = nullptr;
    if (signal_watch_) signal_watch_->finish();
    bucket_.reset();
    result_.wrote_old_folder = spec_.is_moved && !entries_under(request_.case_folder / "out").empty();
    result_.was_ended = result_.exit.kind == Exit::Kind::kEnded;
    launch.guard();
    if (sandbox_ && !sandbox_served()) {
      isolation()->close(*sandbox_);
      remove_folder(result_.folder);
      return false;
    }
    result_.forked = fs::exists(result_.probe_folder() / "forked");
    note_inherited(watch, before);
    const bool told_to_stop = setup_.can_stop() && !plan_.ended_by_harness;
    result_.saved =
        latest_change(before, pattern_.find(live_), told_to_stop ? std::optional(plan_.stop) : std::nullopt);
    if (result_.saved)
      traits_.saves_a_folder = fs::is_directory(locator()(live_path(result_.saved->relative)));
    if (blocked_)
      blocked_->note_ending(latest_change(before, pattern_.find(live_), plan_.block_save).has_value());
    close_sandbox();
    if (result_.saved) {
      result_.checkpoint = after_move(result_.saved->relative);
      traits_.example = result_.saved;
    }
    if (request_.injection.kind <= crash::Injection::Kind::kLateRanks)
      judge_disk_space_complaints(result_, traits_);
    fs::create_directories(live_);  // the trainer may have removed it
    fs::rename(live_, result_.out());
    if (spec_.resume) link_unchanged_files(result_, *parent_);
    if (blocked_) blocked_->require_that_it_held();
    collect_traces(result_);
    collect_losses(result_, trainer_, logs_);
    store_run(result_);
    complete_record(result_, trainer_, traits_);
    workspace_.learn(result_);
    return true;
  }

  void note_inherited(const FileWatch& watch, const std::vector<Saved>& before) {
    result_.opened = watch.opened_for_reading();
    result_.inherited = watch.unchanged();
    // The kernel reports no read on another machine, and not every kernel reports one through an overlay.
    for (const FileEvent& event : setup_.probes() ? read_file_events(result_.probe_folder()) : FileEvents{}) {
      if (event.kind == FileEvent::Kind::kRead && watch.has(event.path)) result_.opened.insert(event.path);
    }
    // A link stays as it is while what it leads to changes.
    if (trainer_.metrics && fs::is_symlink(live_metrics())) result_.inherited.erase(*trainer_.metrics);
    for (const Saved& each : pattern_.find(live_)) {
      const bool is_old = std::find(before.begin(), before.end(), each) != before.end();
      if (!is_old) result_.inherited.erase(each.relative);
      for (const auto& [file, stamp] : is_old ? each.stamps : Stamps{})
        result_.inherited.insert(file.lexically_relative(live_));
    }
  }

  // The layer is outside the run's folder while the run goes on, so that the recorder follows its files.
  fs::path layer_folder() const { return request_.case_folder / "layer"; }

  void open_sandbox() {
    if (isolation() == nullptr) return;
    const auto prepare = [this](const isolate::Sandbox& sandbox) {
      require_private_files(trainer_, sandbox);
      if (!trainer_.in_place) return;
      if (!spec_.resume || !parent_->layer) hide_real_files(trainer_, sandbox.layer);
      prepare_files();
    };
    sandbox_ = isolation()->open(layer_folder(), spec_.resume ? parent_->layer : std::nullopt,
                                 setup_.traced || spec_.recorded, prepare);
  }

  void prepare_files() {
    prepare_out();
    prepare_source();
  }

  bool sandbox_served() {
    Isolation& isolation = *this->isolation();
    const std::optional<supervisor::Obstacle> obstacle = supervisor::take_obstacle(sandbox_->layer);
    if (!obstacle) return !isolation.met_a_limit(*sandbox_, result_.log());
    if (obstacle->exec_error != 0) {
      result_.exit = {Exit::Kind::kNotStarted, obstacle->exec_error};
      return true;
    }
    require_disk_space(result_);
    isolation.refused(*sandbox_, obstacle->not_isolated);
    return false;
  }

  void close_sandbox() {
    if (!sandbox_) return;
    if (fs::is_symlink(live_))
      throw Error(
          "Run \"{}\" replaced {{out}} by a link, and its files cannot be followed there; link a folder "
          "inside {{out}} instead.",
          plan_.name);
    const isolate::Ending ending{result_.exit.succeeded() && !result_.was_ended, locator()(live_metrics())};
    mirror_linked_files(result_, *sandbox_, trainer_, logs_);
    isolation()->close(*sandbox_, ending);
    remove_by_products(trainer_, sandbox_->layer);
    if (trainer_.in_place) {
      remove_compiled_modules(result_.mirror());
      const fs::path in_layer = std::exchange(live_, request_.case_folder / "out");
      remove_folder(live_);
      if (fs::exists(in_layer)) fs::rename(in_layer, live_);
    }
    result_.layer = {result_.folder / "layer"};
    fs::rename(sandbox_->layer.folder, result_.layer->folder);
    sandbox_.reset();
  }

  // A view remembers what it has seen, and the run goes on changing its layer.
  Locate locator() {
    return [this](const fs::path& path) {
      if (!sandbox_ || path.empty()) return path;
      if (trainer_.in_place) return locate_in_layer(*sandbox_, path);
      isolate::View view(*sandbox_);
      return isolate::locate(view, path);
    };
  }

  Finding not_isolated(const NotIsolated& error) const {
    return {
        .status = Status::kError,
        .code = "not_isolated",
        .message = fmt::format(
            "The trainer was not started, since your files cannot be protected from it: {}.", error.what()),
        .why = "A trainer may write anywhere, and a short test run would replace real results.",
        .remedy =
            "Allow user namespaces or ptrace here, and run it outside any debugger. If the trainer can harm "
            "nothing, as in a container that is thrown away, put isolate = false into the trainer file.",
        .place = {trainer_.path.string()}};
  }

  fs::path live_metrics() const { return trainer_.metrics ? live_ / *trainer_.metrics : fs::path(); }
  fs::path live_path(const fs::path& relative) const { return relative == "." ? live_ : live_ / relative; }
  fs::path resumed_path() const { return spec_.resume ? live_path(resumed_.relative) : fs::path(); }

  std::optional<crash::RecorderOptions> recording() const {
    if (!spec_.recorded) return std::nullopt;
    return crash::RecorderOptions{result_.recording(), live_, trainer_.metrics.value_or(""),
                                  request_.injection};
  }

  Watch make_watch() {
    const bool is_traced = spec_.recorded || (sandbox_ && sandbox_->means == isolate::Means::kTracing);
    std::vector<Watch> watches;
    if (request_.stop_rule && request_.stop_rule->signal) {
      watches.emplace_back(std::ref(signal_watch_.emplace(result_, trainer_, traits_, logs_, locator())));
    } else if (request_.stop_rule) {
      watches.push_back(
          stop_after_a_save(*request_.stop_rule, result_, trainer_, traits_, logs_, locator(), is_traced));
    }
    if (trainer_.is_ended_at(plan_.total) || plan_.discovers)
      watches.push_back(stop_at_the_total(result_, trainer_, locator(), is_traced));
    if (request_.has_seen_enough)
      watches.emplace_back(
          [this](const ProcessTree&) { return request_.has_seen_enough(result_.probe_folder()); });
    if (watches.empty()) return {};
    return [watches](const ProcessTree& tree) {
      return std::ranges::any_of(watches, [&](const Watch& watch) { return watch(tree); });
    };
  }

  Launch make_launch(const Placeholders& values, const fs::path& temp) {
    Launch launch{command_of(result_, trainer_, values), trainer_.folder(), workspace_.cache_variables(),
                  result_.log(), plan_.timeout};
    // Otherwise the log of a Python script that hangs would lack its last lines.
    launch.environment["PYTHONUNBUFFERED"] = "1";
    launch.environment["TMPDIR"] = temp;
    for (const auto& [name, value] : trainer_.environment) launch.environment[name] = fill(value, values);
    const std::size_t seed = (plan_.generation + (plan_.other_hash_seed ? 1 : 0)) % kHashSeeds.size();
    if (choose_hash_seed(seed, launch.environment)) result_.hash_seed = kHashSeeds.at(seed);
    if (plan_.other_rounding) choose_other_kernels(launch.environment);
    launch.environment[kTraceVariable] = result_.trace_file().string();
    if (bucket_ && spec_.recorded) bucket_->record(launch.environment);
    launch.slurm = slurm_use_of(launch.command, launch.folder);  // opens files, so it is before the watch
    launch.watch = make_watch();
    if (!setup_.probes()) return launch;
    instruct_probe(result_, trainer_, workspace_.warm_up_sites(), values, launch.environment);
    // A control is never forked, so a forked run passes only if it equals one from a fresh process.
    // An experiment is, unless the servers could write where it must not.
    const bool may_fork =
        is_experiment() ? isolation() == workspace_.isolation() : setup_.fast && !plan_.is_control;
    const bool unprobed_stop = request_.stop_rule && !request_.stop_rule->updates;
    workspace_.observe(result_, seed, may_fork && !unprobed_stop, launch.environment);
    return launch;
  }

  // Resolves links first, since one such as `latest` may point into the folder that is about to move.
  fs::path after_move(const fs::path& relative) const {
    if (is_inside(result_.written(relative), result_.mirror())) return result_.written(relative);
    const fs::path real = fs::canonical(live_path(relative));
    return is_inside(real, live_) ? (result_.out() / real.lexically_relative(live_)).lexically_normal()
                                  : real;
  }

  Saved older_checkpoint() const {
    for (const Saved& each : pattern_.find(live_)) {
      if (each.step == plan_.start) return each;
    }
    throw Unproven(skipped(
        fmt::format("Run \"{}\" left no checkpoint of step {} to roll back to.", parent_->name, plan_.start),
        "Have the options save_every and keep_last count steps."));
  }

  void prepare_out() {
    // A run that ended in an error has left these.
    for (const fs::path& folder : {live_, request_.case_folder / "out"}) remove_folder(folder);
    if (spec_.resume) {
      fs::create_directories(live_.parent_path());
      request_.lay_out ? request_.lay_out(live_) : copy_tree(parent_->out(), live_);
      pattern_.order_change_times(live_);
      const std::optional<Saved> newest = request_.takes_newest ? pattern_.newest(live_) : std::nullopt;
      resumed_ = spec_.rolls_back ? older_checkpoint()
                 : newest         ? *newest
                                  : parent_->saved.value_or(Saved{"."});
      result_.resumed_from = resumed_.relative == "." ? result_.live : result_.live / resumed_.relative;
      prepare_logs();
    } else if (!trainer_.in_place || spec_.recorded) {
      fs::create_directories(live_);
    }
    if (plan_.block_save) blocked_.emplace(plan_, trainer_, traits_, pattern_, live_, locator());
  }

  void prepare_logs() {
    if (!trainer_.metrics) return;
    const fs::path log = live_metrics();
    const fs::path earlier = parent_->out() / *trainer_.metrics;
    if (std::error_code loops; fs::is_symlink(log) || fs::weakly_canonical(log, loops) != log) {
      empty_metrics(result_, log, sandbox_);
    } else if (request_.lay_out && fs::is_regular_file(log) &&
               fs::is_regular_file(fs::symlink_status(earlier))) {
      // A crash state has an empty log, and a script may write its header only in a fresh run.
      fs::copy_file(earlier, log, fs::copy_options::overwrite_existing);
    }
    logs_.inherit(live_, trainer_, parent_->was_ended);
  }

  void prepare_source() {
    result_.source = parent_ != nullptr ? parent_->checkpoint : spec_.init_path;
    if (spec_.rolls_back) result_.source = parent_->written(resumed_.relative);
    if (!result_.source || (spec_.alterations.empty() && !spec_.init_run)) return;
    const fs::path kept = result_.folder / "source";
    const fs::path used = spec_.resume ? resumed_path() : kept;
    std::vector<fs::path> followed{workspace_.folder(), request_.case_folder};
    if (parent_ == nullptr) followed = files_named_by(*result_.source);
    if (!spec_.resume) copy_checkpoint(*result_.source, kept, followed);
    for (const Alteration& alteration : spec_.alterations) alter(used, alteration, request_.case_folder);
    if (spec_.resume) copy_checkpoint(used, kept, followed);
    result_.source = kept;
  }

  const RunRequest& request_;
  const RunPlan& plan_;
  const RunSpec& spec_;
  const RunResult* parent_;
  const Setup& setup_;
  const TrainerFile& trainer_;
  Workspace& workspace_;
  TrainerTraits& traits_;
  std::optional<isolate::Sandbox> sandbox_;  // while the layer is live
  CheckpointPattern pattern_;
  Saved resumed_;
  LogWatch logs_;
  std::optional<SignalWatch> signal_watch_;
  std::optional<BlockedSave> blocked_;
  RunResult result_;
  fs::path& live_;  // where the files of the output folder are now
  std::optional<Bucket> bucket_;
};

}  // namespace

RunResult execute(const RunRequest& request, const Setup& setup, Workspace& workspace,
                  TrainerTraits& traits) {
  // Each repeat rules a means of isolation out.
  while (true) {
    if (auto result = Execution(request, setup, workspace, traits).run()) return std::move(*result);
  }
}

}  // namespace ckptcheck
