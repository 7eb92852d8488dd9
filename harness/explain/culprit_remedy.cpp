#include "harness/explain/culprit_remedy.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "harness/compare/component.h"
#include "harness/digest/digest.h"
#include "harness/explain/advice.h"
#include "harness/formats/hash.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

struct Switch {
  std::string_view glob;  // of a suspect's labels
  std::string_view remedy;
};

constexpr auto kSwitches = std::to_array<Switch>({
    {"transformers.ExportableState.*",
     "Set restore_callback_states_from_checkpoint=True in TrainingArguments, and have the callback's state() "
     "list this attribute."},
    {"transformers.TrainerCallback.*",
     "Derive the callback from ExportableState too, return this attribute from its state(), and set "
     "restore_callback_states_from_checkpoint=True in TrainingArguments."},
    {"keras.DataAdapter._epoch",
     "fit() shuffles as if it began at epoch 0, whatever initial_epoch says. Pass shuffle=False and a "
     "PyDataset "
     "that takes its order from the true epoch."},
    {"keras.Callback.*",
     "Keras saves no callback's state, and most callbacks reset it in on_train_begin(). Write it to a file "
     "with each "
     "checkpoint, and set it again in the on_train_begin() of a callback that comes later in the list."},
    {"*lightning.Callback.*",
     "Return it from the callback's state_dict() and set it in load_state_dict(), which Lightning then "
     "calls."},
    {"*lightning.LightningDataModule.*",
     "Return it from the data module's state_dict() and set it in load_state_dict(), which Lightning then "
     "calls."},
    {"*lightning.LightningModule.*",
     "Register it as a buffer, or save it in on_save_checkpoint() and set it in on_load_checkpoint()."},
});

// That of the nearest object around the value, since a callback may lead to the module that holds it.
std::optional<std::string_view> switch_for(const Suspect& suspect) {
  std::map<std::ptrdiff_t, std::string_view> by_distance;
  for (const Switch& each : kSwitches) {
    for (const std::string& label : suspect.labels) {
      if (glob_matches(each.glob, label)) by_distance.emplace(std::ranges::count(label, '.'), each.remedy);
    }
  }
  return by_distance.empty() ? std::nullopt : std::optional(by_distance.begin()->second);
}

bool shares_a_word(const std::string& key, const std::string& variable) {
  const Words words = words_in(key);
  return std::ranges::any_of(words_in(variable), [&](const std::string& word) {
    return std::ranges::any_of(words, [&](const std::string& other) {
      return other == word || (word.size() > 3 && other.starts_with(word)) ||
             (other.size() >= 3 && word.starts_with(other));
    });
  });
}

// A small whole number is in every checkpoint, so its key must also sound like the variable.
bool holds(const std::string& key, const Leaf& leaf, const Label& label, const Value& mark,
           const Suspect& suspect) {
  // A model's own counter, such as an average's, may by chance equal another that counts alike.
  const bool is_a_models = label.component == Component::kWeights || label.component == Component::kBuffers ||
                           label.component == Component::kEma;
  if (is_a_models && mark.is_number() && suspect.component == Component::kSchedule) return false;
  const auto* text = mark.as<std::string>();
  if (text != nullptr && text->starts_with("rng "))
    return !label.generator.empty() && text->substr(4).starts_with(label.generator);
  if (const auto* tensor = std::get_if<Tensor>(&leaf)) {
    constexpr std::uint64_t kMostElements = 1U << 20U;
    if (!tensor->has_values || tensor->opaque || tensor->elements() > kMostElements) return false;
    if (text != nullptr) return text->ends_with(hash_of(*tensor));
    return tensor->elements() == 1 && is_decodable(tensor->dtype) &&
           holds(key, Value(tensor->numbers().front()), label, mark, suspect);
  }
  const auto& value = std::get<Value>(leaf);
  const bool is_equal =
      value.is_number() && mark.is_number() ? value.number() == mark.number() : value == mark;
  const bool is_rare = mark.as<double>() != nullptr && std::fmod(mark.number() * 1000, 1) != 0;
  return is_equal && (is_rare || shares_a_word(key, suspect.variable()));
}

// A snapshot of the model equals the saved weights without having been saved.
bool is_a_weight(const Value& mark, const Leaf& saved, const Record& saver) {
  const auto* text = mark.as<std::string>();
  if (text == nullptr || !saver.is_probed() || saver.trace->steps.empty()) return false;
  const State& last = saver.trace->steps.back().after.state;
  const auto* tensor = std::get_if<Tensor>(&saved);
  const std::string digest = tensor != nullptr ? probe_digest_of(*tensor) : *text;
  return last.contains(Component::kWeights) &&
         std::ranges::any_of(last.at(Component::kWeights), [&](const auto& weight) {
           const auto* hash = std::get<Value>(weight.second).template as<std::string>();
           return hash != nullptr && (text->ends_with(*hash) || hash->ends_with(digest));
         });
}

// "history" for "history/7".
std::string without_indices(std::string key) {
  const std::size_t end = key.find('/', key.find_last_not_of("/0123456789"));
  return key.erase(std::min(end, key.size()));
}

// "rng" for "rng/has_uint32", since a library spreads the state of an RNG over several keys.
std::string holder_of_generator(const std::string& key, const Contents& contents) {
  const std::string generator = contents.label(key).generator;
  const auto is_a_part = [&](const auto& each) {
    return each.first != key && each.second.generator == generator;
  };
  const std::string holder = key.substr(0, key.rfind('/'));
  const auto other = std::ranges::find_if(contents.labels, is_a_part);
  const bool is_spread =
      std::ranges::count_if(contents.labels, is_a_part) > 1 && other->first.starts_with(holder + "/");
  return is_spread ? without_indices(holder) : key;
}

// The key under which the run before the resume saved the value.
std::optional<std::string> saved_as(const Culprit& culprit, const Record& saver) {
  const Value* marks = culprit.about.find("marks");
  if (marks == nullptr || marks->as<Value::List>() == nullptr) return std::nullopt;
  for (const auto& [path, file] : saver.files) {
    if (path != saver.last_save && (file.is_checkpoint || file.origin != Origin::kWithSave)) continue;
    const Contents contents = file.open({});
    // A history may end with a value that is saved for its own sake.
    Words keys;
    for (const Value& mark : *marks->as<Value::List>()) {
      const auto found = std::ranges::find_if(contents.tree, [&](const auto& each) {
        return holds(each.first, each.second, contents.label(each.first), mark, culprit.values.front());
      });
      if (found != contents.tree.end() && !is_a_weight(mark, found->second, saver))
        keys.push_back(found->first);
    }
    if (keys.empty() || keys.size() != marks->as<Value::List>()->size()) continue;
    if (culprit.values.front().is_a("rng")) return holder_of_generator(keys.front(), contents);
    return culprit.values.front().is_a("list") ? without_indices(keys.front()) : keys.front();
  }
  return std::nullopt;
}

bool is_where_it_resumed(const Suspect& suspect) {
  const auto* own = suspect.actual.as<std::int64_t>();
  return !suspect.moves && suspect.expected == Value(0) && own != nullptr && *own > 0;
}

// Of the state that the traces know, a checkpoint's keys are labelled.
std::optional<std::string> saved_component(Component component, const Record& saver) {
  if (!saver.last_save) return std::nullopt;
  for (const auto& [key, label] : saver.files.at(*saver.last_save).open({}).labels) {
    if (label.component == component) return key.substr(0, key.find('/'));
  }
  return std::nullopt;
}

}  // namespace

void add_remedy(Finding& finding, const Culprit& culprit, const Trial& trial, bool keeps_remedy) {
  const Suspect& suspect = culprit.values.front();
  const Record& saver = **(trial.runs.end() - 2);
  const Place loaded = place_in(culprit.about, "loaded");
  const Place overwritten = place_in(culprit.about, "overwritten");
  const Place copied = place_in(culprit.about, "copied");
  const auto key =
      suspect.is_a_whole_component() ? saved_component(suspect.component, saver) : saved_as(culprit, saver);

  std::string fate = "never_saved";
  std::string remedy = "It is not in the checkpoint. Save it there, and set it again on resume.";
  if (!overwritten.file.empty()) {
    fate = "overwritten";
    remedy = fmt::format("It is loaded at {}, and then overwritten at {}. Load it after that line.",
                         short_place(loaded), short_place(overwritten));
  } else if (!copied.file.empty()) {
    fate = "loaded_into_a_copy";
    remedy = fmt::format("It is loaded into a copy at {}. Load it into the one that training uses.",
                         short_place(copied));
  } else if (!suspect.same_as().empty() && !suspect.actual.is_null()) {
    if (key || !loaded.file.empty()) fate = "loaded_into_a_copy";
    remedy =
        "Assigning a loaded object to one name leaves the other with the old object. Load into the old "
        "object in place, or set both names.";
  } else if (is_where_it_resumed(suspect)) {
    fate = "set_by_the_resume";
    remedy =
        "An unbroken run leaves it at 0, so the training must not depend on it. Count a schedule's steps "
        "from the start of the whole run.";
  } else if (key && culprit.values.size() > 1 && !suspect.collection().empty()) {
    fate = "never_loaded";
    remedy = fmt::format(
        "The checkpoint has its items, as at \"{}\", but the resume leaves them out or puts them in another "
        "order. Load them all, in the order in which they were saved.",
        *key);
  } else if (key) {
    fate = "never_loaded";
    remedy = fmt::format(
        "The checkpoint has it as \"{}\", but it is never loaded. Set it from there on resume.", *key);
  } else if (suspect.expected == "absent") {
    fate = "set_by_the_resume";
    remedy = "Only a resumed run sets it. Leave it as an unbroken run has it.";
  }
  // A label says only that something of that kind is saved, and not that it is this state.
  if (!suspect.is_unit() || !key) finding.facts["fate"] = fate;

  const Trace* trace = trial.last().trace ? &*trial.last().trace : nullptr;
  const bool was_loaded = !overwritten.file.empty() || !copied.file.empty();
  if (keeps_remedy && !switch_for(suspect)) {
    if (was_loaded || (key && !suspect.is_unit())) finding.remedy += " " + remedy;
  } else if (suspect.component == Component::kGradients) {
    finding.remedy =
        "Save only after an update, or save each parameter's .grad and the position in the accumulation "
        "window.";
  } else if (suspect.path == kFrozenPath) {
    finding.remedy =
        "A state_dict does not hold that flag. On resume, freeze or unfreeze as the run had by then.";
  } else if (suspect.path == kSharedGroupsPath) {
    finding.remedy =
        "load_state_dict() makes new param_groups. Load into the inner optimizer, and then set the wrapper's "
        "param_groups to those of that optimizer again.";
  } else if (suspect.is_unit()) {
    finding.remedy = remedy_for(suspect.component, trace);
  } else if (const auto own = switch_for(suspect); own && !was_loaded && suspect.expected != "absent") {
    finding.remedy = *own;
  } else {
    const bool has_advice =
        fate == "never_saved" && (suspect.path.starts_with(kGeneratorScope) ||
                                  suspect.path.starts_with("<seed_generators>") || !suspect.whole.empty());
    finding.remedy = has_advice && trial.whole().is_probed() ? remedy_for(suspect.component, trace) : remedy;
  }
}

Place place_in(const Value& notes, std::string_view key) {
  const Value* place = notes.find(key);
  if (place == nullptr || place->find("file") == nullptr) return {};
  const Node node(*place, "the probe's notes");
  return {node.at("file").text(), static_cast<int>(node.at("line").integer(0, INT32_MAX))};
}

std::string short_place(const Place& place) {
  return fmt::format("{}:{}", fs::path(place.file).filename().string(), place.line);
}

}  // namespace ckptcheck
