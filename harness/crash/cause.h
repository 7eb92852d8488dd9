#pragma once

#include "harness/crash/replay.h"

// Why a state is bad, in terms of the save that led to it.
namespace ckptcheck::crash {

struct Cause {
  std::string name;  // stable, for programs
  std::string what;  // one sentence, without its full stop
  std::string remedy;
  std::string file;  // that it is about, if there is one
};

// The output folder when a checkpoint had just been completed.
struct Version {
  std::string path;  // of the checkpoint
  std::size_t after = 0;
  Image image;
};

// The path of a whole copy of one of the checkpoints, under any name.
std::optional<std::string> good_checkpoint(const Image& state, const std::vector<Version>& versions);

Cause overwritten(const Replay& replay, NodeId file, const std::string& path, const Version& before);
Cause left_behind(const std::string& path);

// What the order of the operations does wrong, in a state on the way from one version to the next.
Cause cause_in_order(const Replay& replay, const Image& state, const Version& before, const Version& next);

// For a state that would be good without its first loss.
Cause cause_in_loss(const Replay& replay, const Recipe& recipe);

Words describe_losses(const Replay& replay, const Recipe& recipe);

// The operations that led to the state, and what then happened.
Words story_of(const Replay& replay, const Recipe& recipe);

}  // namespace ckptcheck::crash
