#include "harness/run/workspace.h"

#include <unistd.h>

#include "harness/formats/disk.h"
#include "harness/formats/store.h"
#include "harness/launch/frameworks.h"
#include "harness/launch/janitor.h"
#include "harness/run/disk_budget.h"
#include "harness/s3/scratch.h"
#include "harness/secrets/secrets.h"

namespace ckptcheck {
namespace {

fs::path new_folder_in(const fs::path& parent) {
  std::error_code refused;
  fs::create_directories(parent, refused);
  if (refused)
    throw Error("{}: cannot make the working folder: {}; pass --work another", parent.string(),
                refused.message());
  return make_unique_folder(fs::canonical(parent) / "ckptcheck-");
}

Environment variables_of(const TrainerFile& trainer) {
  Environment variables = trainer.environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (const auto equals = text.find('='); equals != std::string_view::npos)
      variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return variables;
}

std::unique_ptr<s3::Scratch> scratch_for(const TrainerFile& trainer) {
  if (!trainer.s3_folder) return nullptr;
  return std::make_unique<s3::Scratch>(s3::read_settings(trainer.environment),
                                       s3::Address::parse(*trainer.s3_folder));
}

void remove_objects(s3::Scratch& scratch) {
  try {
    scratch.clear("/");
  } catch (const StoreFailure& failure) {
    const std::string note =
        fmt::format("note: objects may be left under {}: {}", scratch.address_of("/").text(), failure.what());
    fmt::print(stderr, "{}\n", printable(known_secrets().masked_text(note)));
  }
}

// The janitor is forked before the first request, so that it shares no connection with us.
std::unique_ptr<Janitor> begin_to_use(s3::Scratch* scratch) {
  if (scratch == nullptr) return nullptr;
  auto janitor = std::make_unique<Janitor>([scratch] { remove_objects(*scratch); });
  scratch->require_access();
  return janitor;
}

}  // namespace

Workspace::Workspace(const fs::path& parent, const Setup& setup)
    : setup_(setup),
      scratch_(scratch_for(setup.trainer)),
      scratch_janitor_(begin_to_use(scratch_.get())),
      folder_(new_folder_in(parent)),
      disk_(std::make_unique<DiskBudget>(folder_)),
      alone_(setup.probes() || uses_launcher(setup.trainer.train)) {
  temp_folders_.emplace(folder_);
  Environment variables = variables_of(setup.trainer);
  cache_variables_ = isolate::caches_outside_temp(variables, temp_folders_->usual());
  variables.insert(cache_variables_.begin(), cache_variables_.end());
  if (setup.trainer.isolate != Isolate::kNo)
    isolation_.emplace(setup.trainer, std::vector{folder_, temp_folders_->folder()}, variables);
  if (isolation_ && !setup.trainer.writable.empty()) {
    TrainerFile strict = setup.trainer;
    strict.writable.clear();
    strict_isolation_.emplace(strict, std::vector{folder_, temp_folders_->folder()}, variables);
  }
  if (setup.probes() && !uses_slurm(setup.trainer))
    servers_.emplace(folder_ / "fork", setup.timeout_of(std::nullopt), setup.bin, isolation(),
                     *temp_folders_);
}

Workspace::~Workspace() {
  servers_.reset();
  if (scratch_) remove_objects(*scratch_);
  strict_isolation_.reset();
  isolation_.reset();
  temp_folders_.reset();
  std::error_code ignored;
  remove_shared_files();
  if (entries_now(folder_) == std::vector{folder_ / "controls"}) discard_folder(folder_ / "controls");
  fs::remove(folder_, ignored);
}

void Workspace::remove_shared_files() const {
  for (const char* part : {"caches", "fork", "python"}) discard_folder(folder_ / part);
}

Workspace::Control Workspace::control(const std::string& key,
                                      const std::function<Control(const fs::path&)>& execute) {
  std::unique_lock lock(mutex_);
  if (controls_.contains(key)) {
    const std::shared_future<Control> result = controls_.at(key);
    lock.unlock();
    return result.get();
  }
  const fs::path folder = folder_ / "controls" / std::to_string(controls_.size() + 1);
  std::packaged_task<Control(const fs::path&)> task(execute);
  const std::shared_future<Control> own = controls_[key] = task.get_future().share();
  lock.unlock();
  task(folder);
  return own.get();
}

void Workspace::observe(const RunResult& run, std::size_t hash_seed, bool may_fork,
                        Environment& environment) {
  std::call_once(installed_, [&] { install_probe(setup_.probe_source, folder_ / "python"); });
  inject_probe(folder_ / "python", run.probe_folder(), environment);
  if (isolation_ || scratch_) {
    Words addresses = run.plan().experiment.is_null() ? setup_.trainer.writable : Words{};
    std::erase_if(addresses, [](const std::string& each) { return !is_address(each); });
    if (scratch_) addresses.push_back(scratch_->address_of("/").text());
    environment["CKPTCHECK_S3_WRITABLE"] = join(addresses, "\n");
  }
  if (!servers_) return;
  may_fork ? servers_->serve(hash_seed, environment) : servers_->learn_from(environment);
}

std::unique_lock<std::mutex> Workspace::take_turn() {
  std::unique_lock turn(turn_);
  if (!alone_) turn.unlock();
  return turn;
}

std::unique_lock<std::mutex> Workspace::take_turn_to_experiment() {
  return alone_ ? std::unique_lock(turn_to_experiment_) : std::unique_lock<std::mutex>();
}

void Workspace::learn(const RunResult& run) {
  const TrainerFile& trainer = setup_.trainer;
  disk_->learn(run, trainer);
  const bool has_ranks = uses_launcher(trainer.train) || (run.is_probed() && run.trace->ranks);
  const bool own_port = trainer.passes(trainer.train, "port") || contains(trainer.train, "--standalone");
  const std::string backend = run.trace ? run.trace->backend : "";
  const bool on_device = (run.is_probed() && run.is_on_a_device()) || backend == "cuda" ||
                         (run.plan().device == "cuda" && run.exit.succeeded());
  const std::scoped_lock lock(mutex_);
  if (has_ranks && !own_port) why_alone_ = "their ranks would meet on one port; pass {port} to the launcher";
  if (on_device && !setup_.jobs_given) why_alone_ = "they share a GPU; pass --jobs if it has room for more";
  alone_ = why_alone_.has_value();
  if (run.trace && !run.spec().resume)
    warm_up_sites_.insert(run.trace->warm_up_sites.begin(), run.trace->warm_up_sites.end());
}

Words Workspace::warm_up_sites() {
  const std::scoped_lock lock(mutex_);
  return {warm_up_sites_.begin(), warm_up_sites_.end()};
}

bool Workspace::is_not_of_overlays(const std::string& cause) {
  const std::scoped_lock lock(mutex_);
  return not_of_overlays_.contains(cause);
}

void Workspace::note_not_of_overlays(const std::string& cause) {
  const std::scoped_lock lock(mutex_);
  not_of_overlays_.insert(cause);
}

void Workspace::stop_forking(std::string reason) {
  if (servers_) servers_->give_up(std::move(reason));
}

Words Workspace::notes() {
  Words notes;
  const std::optional<std::string> obstacle =
      servers_          ? servers_->obstacle()
      : setup_.probes() ? "Slurm starts the trainer"
                        : "it works through the probe, which the trainer file turns off";
  if (setup_.fast && obstacle) notes.push_back(fmt::format("--fast used fresh processes: {}.", *obstacle));
  if (isolation_ && uses_slurm(setup_.trainer))
    notes.emplace_back("Slurm starts the trainer, so what it writes outside {out} is not isolated.");
  if (disk_->has_held_a_case_back())
    notes.emplace_back(
        "Fewer cases ran at once than --jobs allows, since the disk might not have held more.");
  const std::scoped_lock lock(mutex_);
  if (why_alone_) notes.push_back(fmt::format("The runs went one at a time, since {}.", *why_alone_));
  return notes;
}

}  // namespace ckptcheck
