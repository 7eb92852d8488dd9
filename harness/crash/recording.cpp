#include "harness/crash/recording.h"

#include <fmt/core.h>

#include "harness/crash/journal.h"

namespace ckptcheck::crash {
namespace {

// The nodes that are in the output folder at some time.
std::set<NodeId> nodes_that_matter(const std::vector<Operation>& operations) {
  std::multimap<NodeId, NodeId> children;
  for (const Operation& each : operations) {
    if (!each.changes_entries() || each.error != 0) continue;
    children.emplace(each.to.folder, each.node);
    if (each.action == Action::kExchange) children.emplace(each.from.folder, each.other);
  }
  return reachable(children);
}

}  // namespace

std::set<NodeId> reachable(const std::multimap<NodeId, NodeId>& children) {
  std::set<NodeId> found{kRoot};
  for (std::vector<NodeId> open{kRoot}; !open.empty();) {
    const auto [first, end] = children.equal_range(open.back());
    open.pop_back();
    for (auto child = first; child != end; ++child) {
      if (child->second != kElsewhere && found.insert(child->second).second) open.push_back(child->second);
    }
  }
  return found;
}

Recording read_recording(const fs::path& folder) {
  JournalText journal = read_journal(folder);
  Recording recording{folder, journal.root, journal.log};
  const std::set<NodeId> nodes = nodes_that_matter(journal.operations);
  for (Operation& each : journal.operations) {
    if (each.error != 0 && !recording.failed) recording.failed = each;
    const bool about_all = each.node == kElsewhere && each.action >= Action::kSyncAll;
    if (!nodes.contains(each.node) && !nodes.contains(each.other) && !about_all && each.error == 0) continue;
    if (each.action == Action::kUnseen) {
      if (!recording.unseen) recording.unseen = describe(each, recording.root);
      continue;
    }
    if (each.action == Action::kSetMode) {
      recording.modes[each.node][recording.operations.size()] = each.mode;
      continue;
    }
    if (!nodes.contains(each.from.folder)) each.from = {};
    if (!nodes.contains(each.to.folder)) each.to = {};
    const bool is_made = each.action <= Action::kMakeFolder && !each.given;
    if (is_made && each.to.folder == kElsewhere && !is_inside(each.path, recording.root))
      recording.staged.emplace_back(each.path);
    (each.given ? recording.given : recording.operations).push_back(std::move(each));
  }
  return recording;
}

Recording take_snapshot(const fs::path& folder, const fs::path& root, const std::string& log) {
  const Journal journal(folder, root, log);
  return read_recording(folder);
}

Words list_operations(const Recording& recording, std::size_t count) {
  const std::vector<Operation>& all = recording.operations;
  const auto is_write = [&](std::size_t i) { return all[i].action == Action::kWrite && all[i].error == 0; };
  Words lines;
  for (std::size_t i = 0; i < count; ++i) {
    Operation series = all[i];
    const std::size_t first = i;
    while (is_write(first) && i + 1 < count && is_write(i + 1) && all[i + 1].node == series.node)
      series.size += all[++i].size;
    lines.push_back(fmt::format("{}{}: {}", first + 1, i > first ? fmt::format("-{}", i + 1) : "",
                                describe(series, recording.root)));
  }
  return lines;
}

}  // namespace ckptcheck::crash
