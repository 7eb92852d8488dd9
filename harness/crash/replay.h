#pragma once

#include "harness/crash/image.h"
#include "harness/crash/recording.h"

namespace ckptcheck::crash {

// The states that a recording can lead to, under the model of docs/crash.md.
class Replay {
 public:
  explicit Replay(Recording recording);
  Replay(const Replay&) = delete;
  Replay& operator=(const Replay&) = delete;

  const Recording& recording() const { return recording_; }
  std::size_t size() const { return recording_.operations.size(); }

  // Throws an Error if the recipe does not fit the recording.
  Image image(const Recipe& recipe) const;
  void build(const Image& image, const fs::path& folder) const;

  // What a power loss after so many operations can take: for each entry and each file, its alternatives.
  std::vector<std::vector<Loss>> at_risk(std::size_t after) const;

  // Whether the run did nothing to a file but make it and add to its end, as to a log.
  bool only_grows(NodeId file) const { return nodes_.at(file).only_grows; }
  std::uint64_t final_size(NodeId file) const { return nodes_.at(file).sizes.back(); }

 private:
  static constexpr std::size_t kNever = SIZE_MAX;

  // Positions count operations from 1, and what was given has 0.
  struct History {
    const Operation* made = nullptr;
    std::vector<const Operation*> changes;
    std::vector<std::size_t> positions;
    std::vector<std::size_t> syncs;
    // After each number of changes.
    std::vector<Digest> digests{0};
    std::vector<std::uint64_t> sizes{0};
    std::vector<std::uint64_t> written{0};
    std::vector<std::size_t> last_emptied{0};
    bool only_grows = true;
  };

  struct Naming {
    const Operation* operation;
    std::size_t position;
    std::size_t durable = kNever;  // the position from which no power loss undoes it
  };

  struct Folder {
    std::map<std::string_view, NodeId> entries;
    std::int64_t time = 0;
  };
  using Folders = std::map<NodeId, Folder>;

  void note(const Operation& operation, std::size_t position);
  void find_durable();
  std::size_t next_sync(NodeId node, std::size_t position) const;
  // The numbers of a file's changes that were made, and that were synced.
  std::pair<std::size_t, std::size_t> changes_by(NodeId file, std::size_t after) const;
  Folders folders(std::size_t after, const std::set<std::size_t>& undone) const;
  Item file_item(NodeId file, const Recipe& recipe) const;
  void add_items(const Folders& folders, std::vector<NodeId>& above, const std::string& prefix,
                 const Recipe& recipe, Image& image) const;
  void check(const Recipe& recipe) const;

  Recording recording_;
  std::map<NodeId, History> nodes_;
  std::vector<Naming> namings_;
  std::vector<std::size_t> syncs_of_all_;
};

// How the replay of all the operations differs from the folder that the run left, if it does.
std::optional<std::string> replay_mismatch(const Replay& replay, const fs::path& real);

}  // namespace ckptcheck::crash
