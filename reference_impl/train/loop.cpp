#include "reference_impl/train/loop.h"

#include <cstdio>

#include "harness/formats/json.h"
#include "reference_impl/train/attributes.h"
#include "reference_impl/train/commit.h"
#include "reference_impl/train/observer.h"
#include "reference_impl/train/save.h"

namespace ckptcheck::reference {
namespace {

void say(const std::string& line) {
  fmt::print("{}\n", printable(line));
  std::fflush(stdout);
}

std::string summary(const LoadReport& report) {
  const auto part = [](const Words& keys, std::string_view name) {
    return fmt::format("{} {}{}", keys.size(), name,
                       keys.empty() ? "" : fmt::format(" ({})", join_some(keys)));
  };
  return fmt::format("keys: {} loaded, {}, {}", report.loaded.size(), part(report.missing, "missing"),
                     part(report.unexpected, "unexpected"));
}

}  // namespace

bool run_job(Backend& backend, Job job, const Seams& seams) {
  Training training(backend, job.config, job.settings, std::move(job.data), job.seeds);
  const AttributeRequests requests(job.attributes, training.tasks.size());
  TraceWriter trace(job.trace, backend.name());
  Observer observer(training, trace, job.outputs);
  say("backend: " + backend.name());

  if (job.compile) {
    for (auto& task : training.tasks) task = seams.compile(backend, task);
  }
  if (job.source) {
    observer.before_load();
    load(training, std::move(*job.source), job.scope, seams, [&](const LoadReport& report) {
      observer.loaded(report);
      say(summary(report));
    });
  }
  if (training.step > job.stop) {
    throw Error("the checkpoint is at step {}, past the stop at {}; raise --stop or --total", training.step,
                job.stop);
  }
  make_durable_folder(job.out);
  File metrics = File::append(job.out / "metrics.jsonl");
  const auto save_now = [&] {
    const fs::path folder = job.out / fmt::format("checkpoint-{}", training.step);
    save(training, folder, seams);
    say("saved " + folder.string());
  };
  observer.started();
  requests.answer("start", training.tasks, trace);

  bool every_save_worked = true;
  while (training.step < job.stop) {
    const StepRecord record = training.advance();
    const float loss = record.pass->loss.read().front();
    observer.stepped(record, loss);
    metrics.write(to_json(Value::Table{
                      {"step", training.step}, {"loss", static_cast<double>(loss)}, {"lr", record.rate}}) +
                  "\n");
    say(fmt::format("step {}/{}  loss {:.6f}  lr {:.3e}", training.step, job.settings.total, loss,
                    record.rate));

    if (job.save_every > 0 && training.step % job.save_every == 0 && training.step < job.stop) {
      try {
        save_now();
      } catch (const std::runtime_error& error) {
        fmt::print(stderr, "error: the save at step {} failed: {}\n", training.step, printable(error.what()));
        every_save_worked = false;
      }
    }
  }
  save_now();
  requests.answer("end", training.tasks, trace);
  observer.ended();
  return every_save_worked;
}

}  // namespace ckptcheck::reference
