#include "harness/crash/object_changes.h"

#include <algorithm>
#include <cerrno>
#include <chrono>

#include "harness/crash/journal.h"
#include "harness/formats/hash.h"

namespace ckptcheck::crash {
namespace {

class Translator {
 public:
  Translator(const fs::path& recording, JournalText& journal, const fs::path& mirror)
      : root_(journal.root), data_(File::append(recording / kDataFile)) {
    for (Operation& each : journal.operations) {
      last_ = std::max(last_, each.node);
      if (!each.given || !each.changes_entries() || !is_inside(each.path, root_ / mirror)) continue;
      nodes_[each.path] = each.node;
      if (each.path == root_ / mirror) folder_mode_ = each.mode;
      each.synced = each.action == Action::kMakeFolder && each.path != root_ / mirror;
    }
  }

  void add(const ObjectChange& change, std::vector<Operation>& operations) {
    Operation request{.action = Action::kLink,
                      .time = change.time,
                      .number = change.request,
                      .synced = true,
                      .path = root_ / change.name};
    switch (change.kind) {
      case ObjectChange::Kind::kPut:
        request.to = entry_of(request.path, operations);
        request.node = add_content(change, request.path, operations);
        break;
      case ObjectChange::Kind::kDelete:
        if (!nodes_.contains(request.path)) return;
        request.action = Action::kRemove;
        request.from = entry_of(request.path, operations);
        request.node = nodes_.extract(request.path).mapped();
        break;
      case ObjectChange::Kind::kFailedRequest:
        request.error = ECONNRESET;
        break;
      case ObjectChange::Kind::kUnobserved:
        request = {.second = "objects changed without a request that passed through the proxy"};
    }
    operations.push_back(std::move(request));
  }

 private:
  // Each prefix is a folder from the start, which a state shows only while it holds an object.
  Entry entry_of(const fs::path& path, std::vector<Operation>& operations) {
    const fs::path folder = path.parent_path();
    if (!nodes_.contains(folder)) {
      const Entry place = entry_of(folder, operations);
      operations.push_back({.action = Action::kMakeFolder,
                            .node = nodes_[folder] = ++last_,
                            .to = place,
                            .mode = folder_mode_,
                            .given = true,
                            .synced = true,
                            .path = folder});
    }
    return {nodes_.at(folder), path.filename()};
  }

  // A whole file outside the root, which the put links in.
  NodeId add_content(const ObjectChange& change, const fs::path& path, std::vector<Operation>& operations) {
    const fs::path& content = change.content;
    const auto time = std::chrono::file_clock::to_sys(fs::last_write_time(content)).time_since_epoch();
    Operation step{.action = Action::kCreate,
                   .node = nodes_[path] = ++last_,
                   .time = std::chrono::nanoseconds(time).count(),
                   .mode = static_cast<unsigned>(fs::status(content).permissions()),
                   .given = true,
                   .path = path};
    operations.push_back(step);
    step.action = Action::kWrite;
    step.size = fs::file_size(content);
    store_bytes(step, content, data_);
    if (!change.metadata.empty()) {
      Hasher hasher;
      hasher.add(std::as_bytes(std::span(change.metadata)));
      step.hash += hasher.hex();
    }
    if (step.size > 0 || !change.metadata.empty()) operations.push_back(step);
    return step.node;
  }

  fs::path root_;
  File data_;
  std::map<fs::path, NodeId> nodes_;
  NodeId last_ = kElsewhere;
  unsigned folder_mode_ = 0;
};

}  // namespace

void add_object_changes(const fs::path& recording, const fs::path& mirror,
                        const std::vector<ObjectChange>& changes) {
  JournalText journal = read_journal(recording);
  Translator translator(recording, journal, mirror);
  std::vector<Operation> merged;
  auto next = changes.begin();
  for (Operation& each : journal.operations) {
    while (!each.given && next != changes.end() && next->time <= each.time) translator.add(*next++, merged);
    merged.push_back(std::move(each));
  }
  while (next != changes.end()) translator.add(*next++, merged);
  journal.operations = std::move(merged);
  rewrite_journal(recording, journal);
}

}  // namespace ckptcheck::crash
