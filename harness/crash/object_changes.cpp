#include "harness/crash/object_changes.h"

#include <algorithm>
#include <cerrno>

#include "harness/crash/journal.h"

namespace ckptcheck::crash {
namespace {

class Translator {
 public:
  Translator(const fs::path& recording, const JournalText& journal)
      : root_(journal.root), data_(File::append(recording / kDataFile)) {
    for (const Operation& each : journal.operations) {
      last_ = std::max(last_, each.node);
      if (each.given && each.changes_entries() && is_inside(each.path, root_)) nodes_[each.path] = each.node;
      if (each.node == kRoot && each.action == Action::kMakeFolder) folder_mode_ = each.mode;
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
        put(change, request, operations);
        break;
      case ObjectChange::Kind::kDelete:
        if (!remove(request)) return;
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
  Entry entry_of(const fs::path& path) const { return {nodes_.at(path.parent_path()), path.filename()}; }

  // The object and its new folders are made outside the root, and the outermost is then linked in.
  void put(const ObjectChange& change, Operation& request, std::vector<Operation>& operations) {
    fs::path path = request.path;
    Operation made{.action = Action::kCreate,
                   .node = nodes_[path] = ++last_,
                   .time = change.time,
                   .mode = static_cast<unsigned>(fs::status(change.content).permissions()),
                   .given = true,
                   .path = path};
    Operation write = made;
    write.action = Action::kWrite;
    write.size = fs::file_size(change.content);
    store_bytes(write, change.content, data_);
    while (!nodes_.contains(path.parent_path())) {
      nodes_[path.parent_path()] = ++last_;
      made.to = entry_of(path);
      operations.push_back(made);
      path = path.parent_path();
      made = {.action = Action::kMakeFolder,
              .node = last_,
              .time = change.time,
              .mode = folder_mode_,
              .given = true,
              .path = path};
    }
    operations.push_back(made);
    if (write.size > 0) operations.push_back(write);
    request.node = made.node;
    request.to = entry_of(path);
  }

  bool holds_anything(const fs::path& folder) const {
    const auto next = nodes_.upper_bound(folder);
    return next != nodes_.end() && is_inside(next->first, folder);
  }

  bool remove(Operation& request) {
    request.action = Action::kRemove;
    for (fs::path path = request.path;
         nodes_.contains(path) && path.parent_path() != root_ && !holds_anything(path);
         path = path.parent_path()) {
      request.node = nodes_.extract(path).mapped();
      request.from = entry_of(path);
    }
    return request.node != kElsewhere;
  }

  fs::path root_;
  File data_;
  std::map<fs::path, NodeId> nodes_;
  NodeId last_ = kElsewhere;
  unsigned folder_mode_ = 0;
};

}  // namespace

void add_object_changes(const fs::path& recording, const std::vector<ObjectChange>& changes) {
  JournalText journal = read_journal(recording);
  Translator translator(recording, journal);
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
