#include "harness/record/origins.h"

#include <algorithm>

#include "harness/formats/json.h"

namespace ckptcheck {
namespace {

using Kind = FileEvent::Kind;

std::string_view function_of(std::string_view call) { return call.substr(0, call.rfind(':')); }

class Calls {
 public:
  Calls(const FileEvents& events, const std::function<bool(const std::string&)>& is_saved) {
    // The shards of one save are one family of names, whether one process writes them or each rank its own.
    std::map<std::pair<Writer, std::size_t>, std::multiset<std::int64_t>> moments;
    for (const FileEvent& event : events) {
      if (event.kind == Kind::kStep) steps_.insert(event.calls);
      if (event.kind == Kind::kRead) continue;
      auto& own = moments[{writer_of(event), event.process}];
      if (event.updates == 0 || !own.contains(event.updates)) own.insert(event.updates);
      times_[writer_of(event)] = std::max(times_[writer_of(event)], static_cast<int>(own.size()));
    }
    std::set<std::string> loaded;
    for (const FileEvent& event : events) {
      if (event.kind == Kind::kStep || !is_saved(event.path)) continue;
      if (event.kind != Kind::kRead) {
        saves_[event.calls] = std::max(saves_[event.calls], times(event));
        if (loaded.contains(family_of(event.path))) checkpoints_.insert(event.calls);
      } else if (saves_.empty()) {
        loads_.insert(event.calls);
        loaded.insert(family_of(event.path));
      }
    }
  }

  Origin origin_of(const FileEvent& write, bool is_a_save) const {
    if (write.kind == Kind::kAppend) return Origin::kAppended;
    std::set<Origin> all;
    for (const auto& [save, saves] : saves_) all.insert(relative_to(save, saves, write));
    if (all.contains(Origin::kWithSave)) return Origin::kWithSave;
    const bool is_apart = all == std::set{Origin::kApart} || is_outside_the_run(write);
    return is_apart && !is_a_save ? Origin::kApart : Origin::kUnknown;
  }

 private:
  using Writer = std::pair<Words, std::string>;
  static Writer writer_of(const FileEvent& write) { return {write.calls, family_of(write.path)}; }

  int times(const FileEvent& write) const { return times_.at(writer_of(write)); }

  // The script itself, and a call that had begun before the checkpoint was loaded, go on for the whole run.
  // So does one that trains, unless it writes the file again and again, as a function for one epoch would.
  bool lasts(const Words& calls, std::size_t depth, const FileEvent& write) const {
    const auto is_inside_it = [&](const Words& other) {
      return other.size() > depth &&
             std::equal(other.begin(), other.begin() + std::ptrdiff_t(depth), calls.begin());
    };
    return depth == 0 || std::ranges::any_of(loads_, is_inside_it) ||
           (times(write) == 1 && std::ranges::any_of(steps_, is_inside_it));
  }

  // One call loads the checkpoint and saves the next ones, as `trainer.train()` does. An export that follows
  // it does not make the files beside it part of a save.
  bool is_outside_the_run(const FileEvent& write) const {
    const auto is_in_another_call = [&](const Words& save) {
      const auto own = std::ranges::mismatch(save, write.calls).in1;
      return own != save.end() && std::ranges::any_of(loads_, [&](const Words& load) {
               return std::ranges::mismatch(save, load).in1 > own;
             });
    };
    return times(write) == 1 && !checkpoints_.empty() &&
           std::ranges::all_of(checkpoints_, is_in_another_call);
  }

  Origin relative_to(const Words& save, int saves, const FileEvent& write) const {
    const auto [own, other] = std::mismatch(write.calls.begin(), write.calls.end(), save.begin(), save.end());
    const bool shares_a_function =
        own != write.calls.end() && other != save.end() && function_of(*own) == function_of(*other);
    if (shares_a_function && !lasts(save, other - save.begin(), write)) return Origin::kWithSave;
    // If there are several saves, a part of them is written as often.
    if (saves > 1) return times(write) == 1 ? Origin::kApart : Origin::kUnknown;
    const bool save_is_a_call_of_its_own =
        shares_a_function && (other + 1 != save.end() || loads_.contains(save));
    return save_is_a_call_of_its_own ? Origin::kApart : Origin::kUnknown;
  }

  std::map<Writer, int> times_;
  std::map<Words, int> saves_;
  std::set<Words> loads_, steps_;
  std::set<Words> checkpoints_;  // the saves of such files as were loaded
};

}  // namespace

FileEvents read_file_events(const fs::path& folder) {
  std::vector<fs::path> lists = entries_now(folder);
  std::erase_if(lists, [](const fs::path& file) { return file.extension() != ".files"; });
  std::sort(lists.begin(), lists.end());
  FileEvents events;
  for (const fs::path& list : lists) {
    read_json_lines(list, true, [&](const Node& event) {
      static const Words kKinds{"read", "write", "append", "step"};
      events.push_back(
          {static_cast<Kind>(std::ranges::find(kKinds, event.at("kind").one_of(kKinds)) - kKinds.begin()),
           event.at("path").text(), event.texts_at("calls"), static_cast<std::size_t>(&list - lists.data()),
           event.find("updates") ? event.at("updates").integer() : 0});
    });
  }
  return events;
}

std::map<std::string, Origin> origins_of(const FileEvents& events,
                                         const std::function<bool(const std::string&)>& is_saved) {
  const Calls calls(events, is_saved);
  std::map<std::string, Origin> origins;
  for (const FileEvent& event : events) {
    if (event.kind == Kind::kRead || event.kind == Kind::kStep) continue;
    const bool is_a_save = event.kind == Kind::kWrite && is_saved(event.path);
    const Origin origin = calls.origin_of(event, is_a_save);
    const auto [known, is_new] = origins.emplace(event.path, origin);
    if (!is_new && known->second != Origin::kWithSave) known->second = origin;
  }
  return origins;
}

std::set<std::string> read_only_later(const FileEvents& events,
                                      const std::function<bool(const std::string&)>& is_saved) {
  std::set<std::size_t> have_saved;
  std::set<std::string> early;
  std::set<std::string> late;
  for (const FileEvent& event : events) {
    if (event.kind == Kind::kRead) (have_saved.contains(event.process) ? late : early).insert(event.path);
    if (event.kind == Kind::kWrite && is_saved(event.path)) have_saved.insert(event.process);
  }
  std::erase_if(late, [&](const std::string& path) { return early.contains(path); });
  return late;
}

}  // namespace ckptcheck
