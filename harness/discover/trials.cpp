#include "harness/discover/trials.h"

#include "harness/formats/disk.h"
#include "harness/run/execute.h"
#include "harness/run/run_checks.h"

namespace ckptcheck {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Follows a run, and asks the probe to end it between two steps.
class Follower {
 public:
  Follower(const HasSeenEnough& has_seen_enough, const std::vector<Series>& disregarded,
           const fs::path& project, isolate::Layer layer, std::function<void(const SoFar&)> show)
      : has_seen_enough_(has_seen_enough),
        disregarded_(disregarded),
        layer_(std::move(layer)),
        show_(std::move(show)),
        reader_(project) {}

  // Whether to kill it.
  bool operator()(const fs::path& probe_folder) {
    constexpr double kBetweenLooks = 0.05;
    constexpr double kLongestStep = 30;
    if (seconds_since(looked_) < kBetweenLooks) return false;
    const Sightings& sightings = reader_.read_on(probe_folder);
    if (sightings.steps == 0) began_training_ = Clock::now();
    if (std::exchange(writes_, sightings.writes.size()) != writes_ || saves_.empty()) count_saves(sightings);
    const SoFar so_far{sightings, saves_, seconds_since(began_), seconds_training()};
    show_(so_far);
    if (!asked_ && has_seen_enough_(so_far)) {
      write_file(probe_folder / "end", "");
      asked_ = Clock::now();
    }
    looked_ = Clock::now();
    return asked_ && (sightings.steps == 0 || seconds_since(*asked_) > kLongestStep);
  }

  double seconds_training() const { return seconds_since(began_training_); }

 private:
  void count_saves(const Sightings& sightings) {
    saves_.clear();
    for (const Series& each :
         find_series(sightings, [&](const fs::path& path) { return layer_.place_of(path); })) {
      if (each.saves.size() <= saves_.size() || counterpart_of(each, disregarded_) != nullptr) continue;
      saves_.clear();
      for (const auto& [step, path] : each.saves) saves_.insert(step);
    }
  }

  const HasSeenEnough& has_seen_enough_;
  const std::vector<Series>& disregarded_;
  isolate::Layer layer_;
  std::function<void(const SoFar&)> show_;
  SightingsReader reader_;
  std::size_t writes_ = 0;
  std::set<std::int64_t> saves_;
  Clock::time_point began_ = Clock::now(), began_training_ = began_, looked_ = began_;
  std::optional<Clock::time_point> asked_;
};

}  // namespace

fs::path Observed::place_of(const fs::path& path) const {
  return is_inside(path, run.live) ? run.written(path.lexically_relative(run.live))
                                   : run.layer.value().place_of(path);
}

Trials::Trials(Setup& setup, Workspace& workspace, std::function<void(const std::string&)> on_progress)
    : setup_(setup),
      workspace_(workspace),
      on_progress_(std::move(on_progress)),
      folder_(workspace.folder() / "discovery") {}

Trials::~Trials() { discard_folder(folder_); }

double Trials::seconds_left() const { return -seconds_since(setup_.deadline.value()); }

bool Trials::stop_forking() {
  workspace_.stop_forking("a forked run failed");
  return std::exchange(setup_.fast, false);
}

Observed Trials::fresh(const Discovered& discovered, const std::string& purpose,
                       const HasSeenEnough& has_seen_enough, bool other_seed) {
  return carry_out(discovered, {.plan = {.spec = &fresh_, .other_seed = other_seed}}, purpose,
                   has_seen_enough);
}

Observed Trials::resumed(const Discovered& discovered, const Observed& parent,
                         const HasSeenEnough& has_seen_enough) {
  return carry_out(discovered,
                   {.plan = {.spec = &resumed_, .start = parent.sightings.steps, .generation = 1},
                    .parent = &parent.run,
                    .takes_newest = true},
                   "Trying to resume with " + discovered.resume.value().shown, has_seen_enough);
}

Observed Trials::longer(const Discovered& discovered) {
  return carry_out(discovered, {.plan = {.spec = &fresh_, .total = 2 * discovered.total}},
                   "Trying a longer run",
                   [&](const SoFar& so_far) { return so_far.sightings.steps > discovered.total; });
}

Observed Trials::signalled(const Discovered& discovered) {
  return carry_out(discovered,
                   {.plan = {.spec = &signalled_}, .stop_rule = StopRule{.signal = SignalRule{1, true}}},
                   "Sending SIG" + discovered.signal, [](const SoFar&) { return false; });
}

Observed Trials::carry_out(const Discovered& discovered, RunRequest request, const std::string& purpose,
                           const HasSeenEnough& has_seen_enough) {
  constexpr double kGrace = 60;  // for a run that was asked to end
  setup_.trainer = trainer_of(discovered, setup_.trainer.path);
  RunPlan& plan = request.plan;
  plan.name = plan.spec->name;
  plan.total = plan.stop = std::max(plan.total, discovered.total);
  plan.timeout = std::max(seconds_left(), 3 * discovered.seconds) + kGrace;
  plan.discovers = true;
  request.case_folder = folder_;
  request.folder_name = std::to_string(++runs_);

  Follower follower(has_seen_enough, disregarded_, discovered.folder, {folder_ / "layer"},
                    [&](const SoFar& so_far) {
                      on_progress_(fmt::format("{}: {}, {}", purpose, counted(so_far.sightings.steps, "step"),
                                               counted(std::ssize(so_far.saves), "save")));
                    });
  request.has_seen_enough = std::ref(follower);
  on_progress_(purpose);
  TrainerTraits traits;
  Observed observed{execute(request, setup_, workspace_, traits)};
  RunResult& run = observed.run;
  run.request.has_seen_enough = nullptr;
  if (run.exit.kind == Exit::Kind::kInterrupted)
    give_up("interrupted", "The check was interrupted.", "Run it again.");

  observed.sightings = SightingsReader(discovered.folder).read_on(run.probe_folder());
  observed.seconds_training = follower.seconds_training();
  observed.ended_by_itself = !run.was_ended && !run.was_ended_at_total;
  const Locate locate = [&](const fs::path& path) { return observed.place_of(path); };
  observed.series = ranked(find_series(observed.sightings, locate), locate);
  return observed;
}

void give_up(std::string code, std::string message, std::string remedy, const RunResult* run) {
  throw Unproven({.status = Status::kError,
                  .code = std::move(code),
                  .message = std::move(message),
                  .remedy = std::move(remedy),
                  .facts = run != nullptr ? facts_of(*run) : Value::Table{}});
}

}  // namespace ckptcheck
