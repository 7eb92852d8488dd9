#pragma once

#include <functional>
#include <future>
#include <memory>

#include "reference_impl/model/compiled.h"
#include "reference_impl/train/checkpoint_store.h"
#include "reference_impl/train/preemption.h"
#include "reference_impl/train/training.h"

namespace ckptcheck::reference {

// A checkpoint on its way into a run.
struct Incoming {
  Checkpoint checkpoint;
  bool strict = true;  // whether missing and unexpected keys are refused
};

// The moments at which the loop calls back.
enum class Event { kResumed, kBeforeStep, kBeforePeriodicSave, kPreempted, kBeforeLastSave };

using Write = std::function<void(const Checkpoint&)>;

// Copies the live tensors, and writes the copy in another thread.
std::future<void> write_in_background(const Checkpoint& live, const Write& write);

// The places where a fault can wrap the correct parts. As constructed, they change nothing.
struct Seams {
  // The wrapper.
  std::function<std::shared_ptr<Module>(Backend&, std::shared_ptr<Module>)> compile =
      [](Backend& backend, std::shared_ptr<Module> model) {
        return std::make_shared<Compiled>(backend, std::move(model));
      };
  Unwrap unwrap = innermost;

  // The tree on its way out, and on its way in. `fresh` is what the run would save if it loaded nothing.
  std::function<void(Checkpoint&)> outgoing = [](Checkpoint& /*checkpoint*/) {};
  std::function<void(Incoming&, const Checkpoint&)> incoming = [](Incoming& /*incoming*/,
                                                                  const Checkpoint& /*fresh*/) {};

  // The file system.
  std::function<std::future<void>(const Checkpoint&, const Write&)> background = write_in_background;
  std::function<void(const Checkpoint&, const CheckpointStore&, std::int64_t step)> store = store_checkpoint;
  std::function<std::optional<Checkpoint>(const fs::path& out)> newest = read_newest_checkpoint;
  std::function<void(const fs::path& out, std::int64_t step)> roll_back = set_later_aside;

  std::function<void()> listen = [] { listen_for_preemption(); };

  // The loop's callbacks.
  std::function<void(Event, Training&)> callback = [](Event /*event*/, Training& /*training*/) {};
};

}  // namespace ckptcheck::reference
