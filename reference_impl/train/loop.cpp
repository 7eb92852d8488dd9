#include "reference_impl/train/loop.h"

#include "harness/formats/json.h"
#include "reference_impl/model/parallel.h"
#include "reference_impl/train/attributes.h"
#include "reference_impl/train/commit.h"
#include "reference_impl/train/log.h"
#include "reference_impl/train/observer.h"
#include "reference_impl/train/save.h"

namespace ckptcheck::reference {
namespace {

std::string summary(const LoadReport& report) {
  const auto part = [](const Words& keys, std::string_view name) {
    return fmt::format("{} {}{}", keys.size(), name,
                       keys.empty() ? "" : fmt::format(" ({})", join_some(keys)));
  };
  return fmt::format("keys: {} loaded, {}, {}", report.loaded.size(), part(report.missing, "missing"),
                     part(report.unexpected, "unexpected"));
}

void log_step(File& metrics, const Training& training, float loss, double lr) {
  const Value line = Value::Table{{"step", training.step}, {"loss", static_cast<double>(loss)}, {"lr", lr}};
  metrics.write(to_json(line) + "\n");
  log_line(
      fmt::format("step {}/{}  loss {:.6f}  lr {:.3e}", training.step, training.settings.total, loss, lr));
}

}  // namespace

bool run_job(Backend& backend, Job job, const Seams& seams) {
  Training training(backend, job.config, job.settings, std::move(job.data), job.seeds);
  const AttributeRequests requests(job.attributes, training.tasks.size());
  TraceWriter trace(job.trace, backend.name());
  Observer observer(training, trace, job.outputs);
  log_line("backend: " + backend.name());

  for (auto& task : training.tasks) {
    if (job.wrap) task = std::make_shared<Parallel>(task);
    if (job.compile) task = seams.compile(backend, task);
    if (job.wrap_outside) task = std::make_shared<Parallel>(task);
  }
  std::error_code elsewhere;
  const bool resumes_here = job.source && job.scope == LoadScope::kEverything &&
                            fs::equivalent(job.source->checkpoint.folder / "..", job.store.out, elsewhere);
  if (job.source) {
    observer.before_load();
    load(training, std::move(*job.source), job.scope, seams, [&](const LoadReport& report) {
      observer.loaded(report);
      log_line(summary(report));
    });
    if (job.scope == LoadScope::kEverything) seams.callback(Event::kResumed, training);
  }
  if (training.step > job.stop) {
    throw Error("the checkpoint is at step {}, past the stop at {}; raise --stop or --total", training.step,
                job.stop);
  }
  make_durable_folder(job.store.out);
  if (resumes_here && training.step < job.stop) seams.roll_back(job.store.out, training.step);
  File metrics = File::append(job.store.out / "metrics.jsonl");
  Saver saver(training, job.store, job.async_save, seams);
  observer.started();
  requests.answer("start", training.tasks, trace);

  while (training.step < job.stop && !is_preempted()) {
    seams.callback(Event::kBeforeStep, training);
    const StepRecord record = training.advance();
    const float loss = record.pass->loss.read().front();
    observer.keep_outputs(record, loss);
    const bool is_best = training.track_best();
    observer.stepped(record, loss);
    log_step(metrics, training, loss, record.lr);

    if (is_best) saver.save_best();
    if (job.save_every > 0 && training.step % job.save_every == 0 && training.step < job.stop &&
        !is_preempted()) {
      saver.save_periodic();
      observer.saved();
    }
  }
  if (is_preempted()) seams.callback(Event::kPreempted, training);
  const bool every_save_worked = saver.save_last();
  requests.answer("end", training.tasks, trace);
  observer.ended();
  return every_save_worked;
}

}  // namespace ckptcheck::reference
