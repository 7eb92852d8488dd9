#include "harness/compare/component.h"

#include <algorithm>
#include <array>
#include <cctype>

namespace ckptcheck {
namespace {

struct Advice {
  std::string_view subject, harm, remedy;
};

// In the order of the enum.
constexpr std::array<Advice, 12> kAdvice{{
    {"the set of keys",
     "A tensor whose key is not found keeps its initial value, and training goes on from it.",
     "Save and load the model without its wrappers, under the same names on both sides, and load strictly."},
    {"the step counter",
     "Steps are repeated or skipped, and all that is derived from the step moves with them.",
     "Save the number of finished updates, and go on with the one after it."},
    {"the weights", "Training goes on from another model than the one that was saved.",
     "Save every parameter at full precision, and load it into the tensor that the optimizer updates."},
    {"the buffers", "Running statistics start again, which changes the model's outputs.",
     "Save the model's whole state, not only its trainable parameters."},
    {"the optimizer's state",
     "The updates after the resume have the wrong size and direction; the loss shows it a step late.",
     "Save the optimizer's moments and step counts, and load them after the optimizer is built."},
    {"the schedule", "The rate warms up again or decays at the wrong time.",
     "Save the scheduler's position after it has stepped, and restore it after the scheduler is built."},
    {"the random state",
     "Dropout masks and other draws repeat earlier ones, or differ from an unbroken run's.",
     "Save every generator's state, restore it last, and draw nothing between that and the first step."},
    {"the data position", "Some samples are trained on twice and others never.",
     "Save the epoch, the position in it and the shuffle's seed, and skip to that position on resume."},
    {"the loss scaler", "The scale must be found again, and the steps that overflow meanwhile are skipped.",
     "Save the scale together with its growth counter."},
    {"the averaged weights", "The model that is evaluated and exported forgets its history.",
     "Save the averaged weights and their update counter apart from the live ones."},
    {"the gradients",
     "The batch and the observed state agree, so something that the trace does not show differs.",
     "Look for state outside the checkpoint: a generator, a buffer, a mode flag or pending gradients."},
    {"other state", "The resumed run is not the run that was stopped.",
     "Find what this value is computed from, and save that in the checkpoint."},
}};

struct Marker {
  std::string_view word;
  Component component;
};

// The first that a key has wins, so the parts that repeat parameters' names come before the weights.
constexpr std::array<Marker, 22> kMarkers{{
    {"optimizer", Component::kOptimizer},
    {"optim", Component::kOptimizer},
    {"exp", Component::kOptimizer},
    {"ema", Component::kEma},
    {"grad", Component::kGradients},
    {"running", Component::kBuffers},
    {"weight", Component::kWeights},
    {"weights", Component::kWeights},
    {"bias", Component::kWeights},
    {"scheduler", Component::kSchedule},
    {"schedule", Component::kSchedule},
    {"lr", Component::kSchedule},
    {"rng", Component::kRng},
    {"random", Component::kRng},
    {"scaler", Component::kScaler},
    {"data", Component::kData},
    {"sampler", Component::kData},
    {"epoch", Component::kData},
    {"step", Component::kStep},
    {"model", Component::kWeights},
    {"buffers", Component::kBuffers},
    {"logits", Component::kWeights},
}};

const Advice& advice(Component component) { return kAdvice.at(static_cast<std::size_t>(component)); }

Words words_in(std::string_view key) {
  Words words(1);
  for (const char letter : key) {
    if (std::isalpha(static_cast<unsigned char>(letter)) != 0) {
      words.back() += static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    } else {
      words.emplace_back();
    }
  }
  return words;
}

}  // namespace

bool is_about_time(std::string_view key) {
  const Words clock{"time",   "timestamp", "runtime", "walltime", "date",
                    "second", "seconds",   "elapsed", "duration", "at"};
  const Words words = words_in(key.substr(key.rfind('/') + 1));
  return std::any_of(words.begin(), words.end(),
                     [&](const std::string& word) { return contains(clock, word); });
}

Component component_of_key(std::string_view key) {
  const Words words = words_in(key);
  for (const Marker& marker : kMarkers) {
    if (contains(words, marker.word)) return marker.component;
  }
  return Component::kOther;
}

std::string_view describe(Component component) { return advice(component).subject; }
std::string_view harm_of_losing(Component component) { return advice(component).harm; }
std::string_view remedy_for_losing(Component component) { return advice(component).remedy; }

}  // namespace ckptcheck
