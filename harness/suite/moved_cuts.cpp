#include "harness/suite/moved_cuts.h"

#include <algorithm>

#include "harness/case/matrix.h"
#include "harness/launch/command.h"

namespace ckptcheck {
namespace {

// "step 3", "epoch_end (step 5)".
std::string asked_place(const MovedCut& cut) {
  return is_digits(cut.named) ? "step " + cut.named : fmt::format("{} (step {})", cut.named, cut.asked_step);
}

std::string tested_value(const MovedCut& cut) { return fmt::format("{}{}", cut.exact ? "" : "~", cut.step); }

// Metrics alone place a save only if they have every step, and a resume has shown which came next.
bool shows_its_cut(const RunResult& run, const RunResult* resumed) {
  return !run.was_ended || run.saved->step || run.trace ||
         (resumed != nullptr && resumed->logs_every_step && !resumed->metrics.empty());
}

Value::Table choice_as_tested(const Case& spec, const MovedCuts& cuts) {
  Value::Table choice = spec.choice;
  for (Field& axis : choice) {
    Words values;
    for (const MovedCut& cut : cuts) {
      if (cut.axis == axis.key && !contains(values, tested_value(cut))) values.push_back(tested_value(cut));
    }
    if (!values.empty()) axis.value = join(values, "/");
  }
  return choice;
}

}  // namespace

std::string MovedCut::asked() const {
  if (axis.empty()) return fmt::format("a cut at {}{}", is_digits(named) ? "step " : "", named);
  return suffix_of({{axis, named}}).substr(1);
}

std::string MovedCut::text() const {
  const std::string passed_over = asked() + (is_digits(named) ? "" : fmt::format(" (step {})", asked_step));
  if (!exact) {
    return fmt::format(
        "cut near step {}, at a save whose step the trainer does not show; not known to be tested: {}", step,
        passed_over);
  }
  const char* where = !ends_epoch ? "" : *ends_epoch ? ", at the end of an epoch" : ", inside an epoch";
  return fmt::format("cut at step {}{}; not tested: {}", step, where, passed_over);
}

MovedCuts find_moved_cuts(const Plan& plan, const std::map<RunId, const RunResult*>& made,
                          const TrainerFile& trainer) {
  MovedCuts cuts;
  for (const auto& [id, run] : made) {
    const RunSpec& spec = run->spec();
    // Without {stop}, the crash point stands for whichever save comes first.
    if (!spec.stop || spec.signal || !run->saved || spec.stop->landmark() == "crash_point") continue;
    const auto child = std::find_if(made.begin(), made.end(), [parent = id](const auto& each) {
      return each.second->spec().resume == parent;
    });
    const RunResult* resumed = child != made.end() ? child->second : nullptr;
    // The plan of a run from which another falls back ends at the older checkpoint.
    const bool fell_back = resumed != nullptr && resumed->spec().falls_back_to;
    MovedCut cut{.run = spec.name,
                 .axis = spec.stop_axis,
                 .named = spec.stop->text(),
                 .asked_step = plan.runs[id].stop,
                 .step = fell_back ? run->saved->step.value() : run->stop,
                 .exact = trainer.step_line || shows_its_cut(*run, resumed)};
    if (cut.exact && trainer.steps_per_epoch) cut.ends_epoch = cut.step % *trainer.steps_per_epoch == 0;
    if (cut.step != cut.asked_step || !cut.exact) cuts.push_back(std::move(cut));
  }
  return cuts;
}

std::string name_as_tested(const Case& spec, const MovedCuts& cuts) {
  const std::size_t stem = spec.name.size() - suffix_of(spec.choice).size();
  return spec.name.substr(0, stem) + suffix_of(choice_as_tested(spec, cuts));
}

std::string title_as_tested(const Case& spec, const MovedCuts& cuts) {
  if (cuts.empty() || spec.title.empty()) return spec.title;
  Placeholders values;
  for (const Field& axis : choice_as_tested(spec, cuts)) values[axis.key] = plain_text(axis.value);
  // A title may also speak of its cut in words of its own.
  Words others;
  for (const MovedCut& cut : cuts) {
    if (!contains(placeholders_in(spec.title_pattern), cut.axis))
      others.push_back(fmt::format("cut at step {} instead of {}", tested_value(cut), asked_place(cut)));
  }
  return (spec.choice.empty() ? spec.title : fill(spec.title_pattern, values)) +
         (others.empty() ? "" : fmt::format(" ({})", join(others, "; ")));
}

std::string advice_on(const MovedCuts& cuts) {
  constexpr std::size_t kMostPlaces = 12;
  // Landmarks first, since a reader misses them most.
  std::set<std::tuple<bool, std::int64_t, std::string>> sorted;
  for (const MovedCut& cut : cuts) sorted.emplace(is_digits(cut.named), cut.asked_step, asked_place(cut));
  Words places;
  for (const auto& each : sorted) places.push_back(std::get<std::string>(each));
  return fmt::format(
      "Cases that ask for these cuts were cut at one of the trainer's own saves instead: {}. To test the "
      "cuts "
      "themselves, pass {{stop}} to the script, or have it save after every step.",
      join_some(places, kMostPlaces));
}

Value to_value(const MovedCuts& cuts) {
  Value::List list;
  for (const MovedCut& cut : cuts) {
    list.emplace_back(Value::Table{{"run", cut.run},
                                   {"asked", cut.asked()},
                                   {"asked_step", cut.asked_step},
                                   {"step", cut.step},
                                   {"exact", cut.exact},
                                   {"summary", cut.text()}});
  }
  return list;
}

}  // namespace ckptcheck
