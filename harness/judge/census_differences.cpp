#include "harness/judge/census_differences.h"

#include <algorithm>
#include <ranges>

#include "harness/judge/census_values.h"

namespace ckptcheck {
namespace {

constexpr const char* kAbsent = "absent";
constexpr std::string_view kTraced = "traced ";  // before the description of what a trace shows

Value untraced(const Value& value) {
  return description_of(value).starts_with(kTraced)
             ? Value(std::string(description_of(value).substr(kTraced.size())))
             : value;
}

bool are_equal(const Value& a, const Value& b) {
  if (a.is_number() && b.is_number() && a.kind() != b.kind()) return a.number() == b.number();
  // One string may be a word of one run's command line only.
  const auto digest = [](const Value& value) {
    const std::string_view text = description_of(value);
    return text.starts_with("string ") || text.starts_with("launch ") ? text.substr(text.find(' ')) : "";
  };
  if (!digest(a).empty() && digest(a) == digest(b)) return true;
  // The trace compares what it shows, under whichever name.
  if (description_of(a) == "traced" || description_of(b) == "traced") return true;
  if (!description_of(a).empty() && describe_alike(description_of(a), description_of(b))) return true;
  // A place that only one run's trace shows is compared here.
  return (description_of(a).starts_with(kTraced) && description_of(b).starts_with(kTraced)) ||
         untraced(a) == untraced(b);
}

bool has_scope(const LiveValues& values, const std::string& path) {
  if (path.find('/') == std::string::npos) return false;
  const std::string scope = path.substr(0, path.find('/') + 1);
  const auto next = values.lower_bound(scope);
  return values.contains(scope.substr(0, scope.size() - 1)) ||
         (next != values.end() && next->first.starts_with(scope));
}

class Comparison {
 public:
  Comparison(const LiveValues& actual, const LiveValues& expected, const Census& usual, std::size_t rank)
      : actual_(actual), expected_(expected), usual_(usual), rank_(rank) {}

  // What the control has. A function that only it is in has no variables to compare.
  void add_to(Suspects& found) const {
    std::set<std::string> differing;
    for (const auto& [path, value] : expected_) {
      const Value* own = value_at(actual_, path);
      const std::string parent = parent_of(path);
      if (differing.contains(parent)) differing.insert(path);
      if (differing.contains(parent) || description_of(value).starts_with('@') ||
          (own != nullptr && are_equal(*own, value)))
        continue;
      differing.insert(path);
      if (own != nullptr || has_scope(actual_, path))
        add(path, own != nullptr ? *own : Value(kAbsent), value, found);
    }
  }

  // The control may have a second name for an object where the resumed run has another object. What that
  // holds is compared too, unless the first name shows the same difference.
  void add_split_values_to(Suspects& found) const {
    for (const auto& [second, first] : split_names()) {
      std::set<std::string> differing;
      for (auto each = expected_.find(first); each != expected_.end() && each->first.starts_with(first);
           ++each) {
        const auto& [path, value] = *each;
        if (path != first && path[first.size()] != '/') continue;
        const std::string name = second + path.substr(first.size());
        const Value* own = value_at(actual_, name);
        const Value* twin = value_at(actual_, path);
        if (differing.contains(parent_of(path))) differing.insert(path);
        if (differing.contains(path) || own == nullptr || description_of(value).starts_with('@') ||
            are_equal(*own, value))
          continue;
        differing.insert(path);
        if (twin == nullptr || !are_equal(*own, *twin)) add(name, *own, value, found, path);
      }
    }
  }

  // The second names themselves, which an experiment can join to the first again.
  void add_split_names_to(Suspects& found) const {
    for (const auto& [second, first] : split_names())
      add(second, *value_at(actual_, second), "@" + first, found, first);
  }

  // The numbers and flags that only the resumed run has set on an object of the user's.
  void add_extras_to(Suspects& found) const {
    for (const auto& [path, value] : actual_) {
      if (value.as<std::string>() != nullptr || value_at(expected_, path) != nullptr) continue;
      const std::optional<LiveObject> holder = object_at(expected_, parent_of(path));
      if (holder && !holder->is_librarys) add(path, value, kAbsent, found);
    }
  }

 private:
  std::map<std::string, std::string> split_names() const {
    std::map<std::string, std::string> names;
    for (const auto& [path, value] : expected_) {
      if (!description_of(value).starts_with('@')) continue;
      const std::string first(description_of(value).substr(1));
      const Value* own = value_at(actual_, path);
      if (own != nullptr && own != value_at(actual_, first)) names.emplace(path, first);
    }
    return names;
  }

  bool moves(const Suspect& suspect, const std::string& path) const {
    if (!usual_.moving || suspect.is_unit() || suspect.is_a("rng")) return true;
    const auto inner = usual_.moving->lower_bound(path + "/");
    return usual_.moving->contains(path) || (inner != usual_.moving->end() && inner->starts_with(path + "/"));
  }

  void add(const std::string& path, const Value& actual, const Value& expected, Suspects& found,
           const std::string& first_name = "") const {
    if (std::ranges::find(found, path, &Suspect::path) != found.end()) return;
    Suspect& suspect = found.emplace_back(
        Suspect{.path = path, .actual = untraced(actual), .expected = untraced(expected), .rank = rank_});
    suspect.moves = moves(suspect, first_name.empty() ? path : first_name);
    label(suspect, expected_);
  }

  const LiveValues& actual_;
  const LiveValues& expected_;
  const Census& usual_;
  std::size_t rank_;
};

std::optional<std::string> latest_common_look(const Census& own, const Census& usual, bool stop_alike) {
  for (const std::string_view kind : {"update", "save", "end"}) {
    for (const Census::Look& look : std::views::reverse(own.looks)) {
      if (look.at.starts_with(kind) && usual.look(look.at) != nullptr && (stop_alike || kind == "update"))
        return look.at;
    }
  }
  return std::nullopt;
}

// "main()/model" for "main()/model/head/bias".
std::string variable_around(const std::string& path) {
  return path.substr(0, path.find('/', path.find('/') + 1));
}

Words names_of(const std::string& path, const Census& census) {
  Words names{path};
  for (const Census::Look& look : census.looks) {
    for (const auto& [alias, value] : look.values) {
      const std::string_view target =
          description_of(value).starts_with('@') ? description_of(value).substr(1) : "";
      if (!target.empty() && (path == target || (path.starts_with(target) && path[target.size()] == '/')))
        names.push_back(alias + path.substr(target.size()));
    }
  }
  return names;
}

bool is_noted(const Census& donor, std::string_view note, const std::string& variable) {
  return donor.notes.find(note) != nullptr &&
         contains(Node(donor.notes, "the probe's notes").texts_at(note), variable);
}

// The control has it at the cut, and was not seen to assign it before it reads it.
bool outlives_the_cut(const std::string& variable, const Census& donor) {
  const LiveValues* at_cut = donor.look("cut");
  return at_cut != nullptr && at_cut->contains(variable) && !is_noted(donor, "assigned_after_cut", variable);
}

bool is_carried_over(const Words& names, const LiveValues& at_cut, const Census& parent,
                     const Census& donor) {
  bool exists = false;
  for (const std::string& name : names) {
    const std::string variable = variable_around(name);
    exists =
        exists || name.starts_with('<') || at_cut.contains(variable) || outlives_the_cut(variable, donor);
    const Value* own = value_at(at_cut, name);
    for (const Census::Look& look : parent.looks) {
      const Value* saved = look.at == "end" || look.at == "pause" || look.at.starts_with("save")
                               ? value_at(look.values, name)
                               : nullptr;
      if (own != nullptr && saved != nullptr && are_equal(*own, *saved)) return true;
    }
  }
  return !exists;
}

}  // namespace

bool can_compare_live_state(const Record& run, const Record& control) {
  if (run.censuses.empty() || run.censuses.size() != control.censuses.size()) return false;
  return latest_common_look(*run.censuses.front(), *control.censuses.front(), run.stop == control.stop)
      .has_value();
}

Suspects live_differences(const Record& run, const Record& control) {
  Suspects found;
  for (std::size_t rank = 0; rank < std::min(run.censuses.size(), control.censuses.size()); ++rank) {
    const Census& own = *run.censuses[rank];
    const Census& usual = *control.censuses[rank];
    const auto at = latest_common_look(own, usual, run.stop == control.stop);
    if (!at) continue;
    // Each save may be made from other functions.
    for (const Census::Look& look : own.looks) {
      const bool counts = look.at == *at || (at->starts_with("save") && look.at.starts_with("save"));
      if (!counts || usual.look(look.at) == nullptr) continue;
      const Comparison comparison(look.values, *usual.look(look.at), usual, rank);
      comparison.add_to(found);
      comparison.add_split_values_to(found);
    }

    // A variable that the step assigns after its update is only late.
    const LiveValues* own_end = own.look("end");
    const LiveValues* usual_end = usual.look("end");
    std::erase_if(found, [&](const Suspect& each) {
      if (each.rank != rank || each.actual != kAbsent || own_end == nullptr || usual_end == nullptr)
        return false;
      const Value* a = value_at(*own_end, each.path);
      const Value* b = value_at(*usual_end, each.path);
      return a != nullptr && b != nullptr && are_equal(*a, *b) && !each.is_a("object");
    });
  }
  return found;
}

Words unread_paths(const Record& run, const Record& control) {
  Words paths;
  for (std::size_t rank = 0; rank < std::min(run.censuses.size(), control.censuses.size()); ++rank) {
    const Census& usual = *control.censuses[rank];
    paths.insert(paths.end(), usual.left_out.begin(), usual.left_out.end());
    for (const std::string& path : run.censuses[rank]->left_out) {
      const bool is_shared = std::ranges::any_of(usual.looks, [&](const Census::Look& look) {
        const Value* value = value_at(look.values, path);
        return value != nullptr && !description_of(*value).empty();
      });
      if (is_shared) paths.push_back(path);
    }
    // The resumed run may train in another function, whose variables have no partners.
    const auto at = latest_common_look(*run.censuses[rank], usual, run.stop == control.stop);
    if (!at) continue;
    for (const auto& [path, value] : *usual.look(*at)) {
      const bool is_in_a_function = path.find("()/") < path.find('/') && !path.starts_with('<');
      if (is_in_a_function && (!usual.moving || usual.moving->contains(path)) &&
          !has_scope(*run.censuses[rank]->look(*at), path))
        paths.push_back(variable_around(path));
    }
  }
  return paths;
}

Suspects differences_at_cut(const Record& resumed, const Record& donor, const Record& moving,
                            const std::string& look) {
  Suspects found;
  for (std::size_t rank = 0; rank < std::min(resumed.censuses.size(), donor.censuses.size()); ++rank) {
    const LiveValues* own = resumed.censuses[rank]->look("cut");
    const LiveValues* usual = donor.censuses[rank]->look(look);
    if (own == nullptr || usual == nullptr) continue;
    const bool has_moving = rank < moving.censuses.size() && moving.censuses[rank]->moving;
    const Comparison comparison(*own, *usual, *(has_moving ? moving : donor).censuses[rank], rank);
    comparison.add_to(found);
    comparison.add_extras_to(found);
    comparison.add_split_names_to(found);
  }
  // The variables of the last step are still there in the control, but only some are read again.
  std::erase_if(found, [&](const Suspect& each) {
    return each.actual == kAbsent && std::ranges::count(each.path, '/') == 1 && !each.path.starts_with('<') &&
           !is_noted(*donor.censuses[each.rank], "read_after_cut", each.path);
  });
  return found;
}

Words carried_over(const Suspects& values, const Record& resumed, const Record& parent, const Record& control,
                   const Record& donor) {
  Words paths;
  const std::size_t ranks = std::min(resumed.censuses.size(), control.censuses.size());
  const Census unseen;
  for (const Suspect& each : values) {
    bool holds = ranks > 0;
    for (std::size_t rank = 0; holds && rank < ranks; ++rank) {
      const LiveValues* at_cut = resumed.censuses[rank]->look("cut");
      holds = at_cut != nullptr &&
              is_carried_over(names_of(each.path, *control.censuses[rank]), *at_cut,
                              rank < parent.censuses.size() ? *parent.censuses[rank] : unseen,
                              rank < donor.censuses.size() ? *donor.censuses[rank] : unseen);
    }
    if (holds) paths.push_back(each.path);
  }
  return paths;
}

}  // namespace ckptcheck
