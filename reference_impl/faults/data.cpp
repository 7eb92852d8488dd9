#include "reference_impl/faults/faults.h"

// Faults in the loader's position.
namespace ckptcheck::reference::faults {
namespace {

void move(Training& training, const std::function<void(Loader::Position&)>& change) {
  Loader::Position position = training.loader.position();
  change(position);
  training.loader.seek(position);
}

// Skips the right number of batches, but never tells the sampler which epoch it is.
void shuffle_order_wrong(Seams& seams) {
  on_event(seams, Event::kResumed,
           [](Training& training) { move(training, [](Loader::Position& at) { at.epoch = 0; }); });
}

// Goes on with the next epoch, whose cursor is then at its end already.
void epoch_boundary_empty_epoch(Seams& seams) {
  on_event(seams, Event::kResumed, [](Training& training) {
    if (training.loader.is_exhausted()) move(training, [](Loader::Position& at) { ++at.epoch; });
  });
}

void skip_repeated_every_epoch(Seams& seams) {
  const auto offset = std::make_shared<std::int64_t>(0);
  on_event(seams, Event::kResumed, [offset](Training& training) {
    if (!training.loader.is_exhausted()) *offset = training.loader.position().cursor;
  });
  on_event(seams, Event::kBeforeStep, [offset](Training& training) {
    if (*offset == 0 || !training.loader.is_exhausted()) return;
    move(training, [&](Loader::Position& at) { at = {at.seed, at.epoch + 1, *offset, at.buffer}; });
  });
}

// Saves the position of a reader that is one batch ahead of the training.
void prefetch_cursor_skew(Seams& seams) {
  const auto ahead = std::make_shared<Loader::Position>();
  for (const Event event : {Event::kBeforePeriodicSave, Event::kBeforeLastSave}) {
    on_event(seams, event, [ahead](Training& training) {
      Loader reader = training.loader;
      reader.next(0);
      *ahead = reader.position();
    });
  }
  on_save(seams, [ahead](Value& state) {
    state["data"]["epoch"] = ahead->epoch;
    state["data"]["cursor"] = ahead->cursor;
  });
}

// Saves how much this process has read of the epoch in which it resumed, without what it skipped.
void second_resume_cursor(Seams& seams) {
  const auto start = std::make_shared<Loader::Position>();
  on_event(seams, Event::kResumed, [start](Training& training) { *start = training.loader.position(); });
  on_save(seams, [start](Value& state) {
    Value& data = state["data"];
    if (whole(data["epoch"]) == start->epoch) data["cursor"] = whole(data["cursor"]) - start->cursor;
  });
}

// Replays one batch for each update, although an update took several.
void accum_unit_confusion(Seams& seams) {
  on_event(seams, Event::kResumed, [](Training& training) {
    move(training, [](Loader::Position& at) { at = {at.seed}; });
    for (std::int64_t update = 0; update < training.schedule_position; ++update) training.loader.next(0);
  });
}

}  // namespace

Faults data_faults() {
  return {{"data-position-lost", [](Seams& seams) { not_restored(seams, "data"); }},
          {"shuffle-order-wrong", shuffle_order_wrong},
          {"epoch-boundary-empty-epoch", epoch_boundary_empty_epoch},
          {"skip-repeated-every-epoch", skip_repeated_every_epoch},
          {"stream-buffer-lost", [](Seams& seams) { not_restored(seams, "data", "buffer"); }},
          {"prefetch-cursor-skew", prefetch_cursor_skew},
          {"second-resume-cursor", second_resume_cursor},
          {"accum-unit-confusion", accum_unit_confusion}};
}

}  // namespace ckptcheck::reference::faults
