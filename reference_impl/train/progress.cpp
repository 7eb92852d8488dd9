#include "reference_impl/train/progress.h"

namespace ckptcheck::reference {
namespace {

std::int64_t count_in(const Node& table, std::string_view key) {
  return table.at(key).integer(0, kMostSteps);
}

Loader::Position read_position(const Node& data, const Training& training) {
  const Loader& loader = training.loader;
  if (const Node saved = data.at("fingerprint"); saved.text() != loader.fingerprint()) {
    saved.fail(
        fmt::format("the run trained on other data ({}) than it is given now ({}); pass the same --text, "
                    "--tokens or --batch, or start a new run with --init",
                    saved.text(), loader.fingerprint()));
  }
  Loader::Position position{data.at("seed").integer(0), count_in(data, "epoch"),
                            data.at("cursor").integer(0, loader.sequences())};
  if (training.settings.shuffle_buffer == 0) return position;
  for (const Node& item : data.at("buffer").items())
    position.buffer.push_back(item.integer(0, loader.sequences() - 1));
  return position;
}

LossScaler read_scaler(const Node& scaler) {
  return {scaler.at("scale").number(kSmallestLossScale, kLargestLossScale), count_in(scaler, "good_updates")};
}

Best read_best(const Node& best) {
  const Node loss = best.at("loss");
  return {loss.value().is_null() ? std::nullopt : std::optional(loss.number()), count_in(best, "step"),
          count_in(best, "evaluations_since")};
}

}  // namespace

Value to_value(const RngState& rng) { return Value::Table{{"seed", rng.seed}, {"counter", rng.counter}}; }

Value progress_of(const Training& training) {
  const Settings& settings = training.settings;
  const Loader::Position& position = training.loader.position();
  Value progress = Value::Table{
      {"schedule", Value::Table{{"position", training.schedule_position}}},
      {"rng", to_value(training.rng)},
      {"data",
       Value::Table{{"seed", position.seed}, {"epoch", position.epoch}, {"cursor", position.cursor}}}};
  if (settings.shuffle_buffer > 0) progress["data"]["buffer"] = Value::list_of(position.buffer);
  if (const LossScaler& scaler = training.accumulation.scaler; settings.loss_scale > 0)
    progress["scaler"] = Value::Table{{"scale", scaler.scale}, {"good_updates", scaler.good_updates}};
  if (training.ema.is_used()) progress["ema"]["updates"] = training.ema.updates;
  if (const Best& best = training.best; settings.eval_every > 0) {
    progress["best"] = Value::Table{{"loss", best.loss ? Value(*best.loss) : Value()},
                                    {"step", best.step},
                                    {"evaluations_since", best.evaluations_since}};
  }
  return progress;
}

std::function<void()> plan_progress(Training& training, const Node& state) {
  const Settings& settings = training.settings;
  const Node saved_rng = state.at("rng");
  return [&training, position = read_position(state.at("data"), training),
          rng = RngState{static_cast<std::uint64_t>(saved_rng.at("seed").integer(0)),
                         static_cast<std::uint64_t>(count_in(saved_rng, "counter"))},
          schedule_position = count_in(state.at("schedule"), "position"), step = count_in(state, "step"),
          scaler = settings.loss_scale > 0 ? read_scaler(state.at("scaler")) : LossScaler{},
          ema_updates = training.ema.is_used() ? count_in(state.at("ema"), "updates") : 0,
          best = settings.eval_every > 0 ? read_best(state.at("best")) : Best{}] {
    training.loader.seek(position);
    training.rng = rng;
    training.set_schedule(schedule_position);
    training.step = step;
    training.accumulation.scaler = scaler;
    training.ema.updates = ema_updates;
    training.best = best;
  };
}

}  // namespace ckptcheck::reference
