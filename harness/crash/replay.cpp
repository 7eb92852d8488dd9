#include "harness/crash/replay.h"

#include <algorithm>

#include "harness/crash/journal.h"
#include "harness/formats/disk.h"
#include "harness/tree/error.h"

namespace ckptcheck::crash {
namespace {

using Kind = Loss::Kind;

std::size_t count_up_to(const std::vector<std::size_t>& positions, std::size_t last) {
  return std::upper_bound(positions.begin(), positions.end(), last) - positions.begin();
}

}  // namespace

Replay::Replay(Recording recording) : recording_(std::move(recording)) {
  for (const Operation& each : recording_.given) note(each, 0);
  for (std::size_t i = 0; i < size(); ++i) note(recording_.operations[i], i + 1);
  if (!nodes_.contains(kRoot)) throw Error("{}: the recording is empty", recording_.folder.string());
  find_durable();
}

void Replay::note(const Operation& operation, std::size_t position) {
  if (operation.error != 0) return;
  if (operation.action == Action::kSyncAll) return syncs_of_all_.push_back(position);
  History& node = nodes_[operation.node];
  if (operation.action <= Action::kSymlink) node.made = &operation;
  if (operation.changes_entries()) namings_.push_back({&operation, position});
  if (operation.action == Action::kSync || operation.synced) node.syncs.push_back(position);
  const bool writes = operation.action == Action::kWrite;
  if (position > 0 && operation.action != Action::kCreate && operation.action != Action::kSync &&
      (!writes || operation.offset != node.sizes.back()))
    node.only_grows = false;
  if (!operation.changes_content()) return;
  const bool empties = !writes && operation.size == 0;
  node.changes.push_back(&operation);
  node.positions.push_back(position);
  node.digests.push_back(
      empties ? 0 : digest_of(node.digests.back(), operation.hash, operation.offset, operation.size));
  node.sizes.push_back(writes ? std::max(node.sizes.back(), operation.offset + operation.size)
                              : operation.size);
  node.written.push_back(node.written.back() + (writes ? operation.size : 0));
  node.last_emptied.push_back(empties ? node.changes.size() : node.last_emptied.back());
}

std::size_t Replay::next_sync(NodeId node, std::size_t position) const {
  const auto next_in = [&](const std::vector<std::size_t>& syncs) {
    const auto found = std::lower_bound(syncs.begin(), syncs.end(), position);
    return found != syncs.end() ? *found : kNever;
  };
  return std::min(next_in(syncs_of_all_), nodes_.contains(node) ? next_in(nodes_.at(node).syncs) : kNever);
}

// The names of one node change in order, so a change that is durable makes the earlier ones durable.
void Replay::find_durable() {
  std::map<NodeId, std::size_t> later;
  for (std::size_t i = namings_.size(); i-- > 0;) {
    Naming& naming = namings_[i];
    const Operation& operation = *naming.operation;
    const NodeId home = operation.to.folder != kElsewhere ? operation.to.folder : operation.from.folder;
    if (naming.position == 0 || home == kElsewhere || operation.is_a_request()) {
      naming.durable = naming.position;
      continue;
    }
    naming.durable = next_sync(home, naming.position);
    for (const NodeId node : {operation.node, operation.other}) {
      if (node != kElsewhere && later.contains(node)) naming.durable = std::min(naming.durable, later[node]);
    }
    later[operation.node] = later[operation.other] = naming.durable;
  }
}

std::pair<std::size_t, std::size_t> Replay::changes_by(NodeId file, std::size_t after) const {
  const History& node = nodes_.at(file);
  const auto last_in = [&](const std::vector<std::size_t>& syncs) {
    const std::size_t count = count_up_to(syncs, after);
    return count > 0 ? syncs[count - 1] : 0;
  };
  return {count_up_to(node.positions, after),
          count_up_to(node.positions, std::max(last_in(node.syncs), last_in(syncs_of_all_)))};
}

Replay::Folders Replay::folders(std::size_t after, const std::set<std::size_t>& undone) const {
  Folders all;
  std::set<NodeId> held_back;
  for (const auto& [operation, position, durable] : namings_) {
    if (position > after) break;
    if (undone.contains(position) || held_back.contains(operation->node) ||
        held_back.contains(operation->other)) {
      held_back.insert({operation->node, operation->other});
      held_back.erase(kElsewhere);
      continue;
    }
    const auto touch = [&, op = operation](const Entry& entry) -> std::map<std::string_view, NodeId>& {
      Folder& folder = all[entry.folder];
      if (!op->given) folder.time = op->time;
      return folder.entries;
    };
    if (operation->from.folder != kElsewhere) {
      auto& entries = touch(operation->from);
      const auto found = entries.find(operation->from.name);
      if (found != entries.end() && found->second == operation->node) entries.erase(found);
      if (operation->action == Action::kExchange) entries[operation->from.name] = operation->other;
    }
    if (operation->to.folder != kElsewhere) touch(operation->to)[operation->to.name] = operation->node;
  }
  return all;
}

Item Replay::file_item(NodeId file, const Recipe& recipe) const {
  const History& node = nodes_.at(file);
  auto [made, synced] = changes_by(file, recipe.after);
  Item item{.node = file};
  for (const Loss& loss : recipe.losses) {
    if (loss.kind != Kind::kUndone && loss.subject == file) item.loss = loss;
  }
  const auto is = [&](Kind kind) { return item.loss && item.loss->kind == kind; };
  const std::size_t fresh =
      std::max(synced, node.last_emptied[made]);  // the changes before the bytes at risk
  if (is(Kind::kLost)) made = synced;
  if (is(Kind::kEmptied)) made = fresh;
  if (is(Kind::kCut) && node.written[made] > node.written[fresh]) {
    const std::uint64_t kept = (node.written[fresh] + node.written[made]) / 2;
    made = std::upper_bound(node.written.begin(), node.written.end(), kept) - node.written.begin() - 1;
    item.partial_size = kept - node.written[made];
  }
  if (recipe.torn && recording_.operations[recipe.after].node == file)
    item.partial_size = recording_.operations[recipe.after].size / 2;
  if (is(Kind::kZeroed) || is(Kind::kHoled)) item.unsynced = made - fresh;

  const std::size_t first = node.last_emptied[made];
  item.changes = std::span(node.changes).subspan(first, made - first);
  item.time = made > 0 ? node.changes[made - 1]->time : node.made->time;
  item.digest = node.digests[made];
  if (item.partial_size > 0 && made < node.changes.size()) {
    item.partial = node.changes[made];
    item.time = item.partial->time;
    item.digest = digest_of(node.digests[made + 1], "part", item.partial_size);
  }
  if (item.unsynced > 0 || is(Kind::kTruncated) || is(Kind::kFlipped)) {
    item.digest = digest_of(item.digest, "harm", static_cast<std::uint64_t>(item.loss->kind),
                            item.unsynced + item.loss->amount);
  }
  return item;
}

void Replay::add_items(const Folders& folders, std::vector<NodeId>& above, const std::string& prefix,
                       const Recipe& recipe, Image& image) const {
  const auto folder = folders.find(above.back());
  if (folder == folders.end()) return;
  for (const auto& [name, id] : folder->second.entries) {
    // Undone renames can put a folder inside itself.
    if (!nodes_.contains(id) || nodes_.at(id).made == nullptr ||
        std::count(above.begin(), above.end(), id) > 0)
      continue;
    const Operation& made = *nodes_.at(id).made;
    const std::string path = prefix + std::string(name);
    Item item{made.action, id, 0, made.time};
    if (made.action == Action::kSymlink) {
      item.link = made.second;
      item.digest = digest_of(0, item.link);
    } else if (item.is_folder()) {
      if (folders.contains(id)) item.time = std::max(item.time, folders.at(id).time);
      above.push_back(id);
      const std::size_t before = image.size();
      add_items(folders, above, path + "/", recipe, image);
      above.pop_back();
      // It is only the prefix of some objects.
      if (made.is_a_request() && image.size() == before) continue;
    } else if (path != recording_.log) {
      item = file_item(id, recipe);
    }
    item.mode = made.mode;
    if (const auto changes = recording_.modes.find(id); changes != recording_.modes.end()) {
      for (const auto& [after, mode] : changes->second) item.mode = after <= recipe.after ? mode : item.mode;
    }
    if (!item.loss || item.loss->kind != Kind::kDeleted) image.emplace(path, item);
  }
}

void Replay::check(const Recipe& recipe) const {
  const auto refuse = [&](const std::string& cause) {
    throw Error("{}: the state \"{}\" does not fit: {}", recording_.folder.string(), recipe.text(), cause);
  };
  if (recipe.after > size()) refuse("it has " + counted(std::ssize(recording_.operations), "operation"));
  if (recipe.torn && (recipe.after == size() || recording_.operations[recipe.after].action != Action::kWrite))
    refuse(fmt::format("operation {} is no write", recipe.after + 1));
  for (const Loss& loss : recipe.losses) {
    if (loss.kind != Kind::kUndone) {
      if (!nodes_.contains(loss.subject)) refuse(fmt::format("it has no file {}", loss.subject));
    } else if (loss.subject == 0 || loss.subject > recipe.after ||
               !recording_.operations[loss.subject - 1].changes_entries()) {
      refuse(fmt::format("operation {} has changed no folder", loss.subject));
    }
  }
}

Image Replay::image(const Recipe& recipe) const {
  check(recipe);
  std::set<std::size_t> undone;
  for (const Loss& loss : recipe.losses) {
    if (loss.kind == Kind::kUndone) undone.insert(loss.subject);
  }
  Image image;
  std::vector<NodeId> above{kRoot};
  add_items(folders(recipe.after, undone), above, "", recipe, image);
  return image;
}

void Replay::build(const Image& image, const fs::path& folder) const {
  crash::build(image, recording_.folder / kDataFile, folder);
}

std::vector<std::vector<Loss>> Replay::at_risk(std::size_t after) const {
  std::set<std::size_t> unsynced;
  for (const Naming& each : namings_) {
    if (each.position <= after && each.durable > after) unsynced.insert(each.position);
  }
  // What no outcome can show, such as the files of a folder whose removal is durable, is left out.
  std::multimap<NodeId, NodeId> children;
  for (const auto& [id, folder] : folders(after, unsynced)) {
    for (const auto& [name, child] : folder.entries) children.emplace(id, child);
  }
  for (const std::size_t position : unsynced) {
    const Operation& operation = recording_.operations[position - 1];
    children.emplace(operation.to.folder, operation.node);
    children.emplace(operation.from.folder, operation.other);
  }
  const std::set<NodeId> visible = reachable(children);

  std::vector<std::vector<Loss>> risks;
  for (const std::size_t position : unsynced) {
    const Operation& operation = recording_.operations[position - 1];
    if (visible.contains(operation.to.folder) || visible.contains(operation.from.folder))
      risks.push_back({{Kind::kUndone, position}});
  }
  for (const NodeId file : visible) {
    if (!nodes_.contains(file)) continue;
    const auto [made, synced] = changes_by(file, after);
    if (made == synced) continue;
    std::vector<Loss>& losses = risks.emplace_back(1, Loss{Kind::kLost, file});
    if (nodes_.at(file).last_emptied[made] > synced) losses.push_back({Kind::kEmptied, file});
    for (const Kind kind : {Kind::kCut, Kind::kZeroed, Kind::kHoled}) losses.push_back({kind, file});
  }
  return risks;
}

std::optional<std::string> replay_mismatch(const Replay& replay, const fs::path& real) {
  const fs::path built = replay.recording().folder / "replayed";
  replay.build(replay.image({replay.size()}), built);
  auto difference = first_difference(built, real, replay.recording().log);
  remove_folder(built);
  return difference;
}

}  // namespace ckptcheck::crash
