#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <optional>
#include <thread>

#include "harness/launch/hash_seed.h"
#include "harness/launch/isolation.h"
#include "harness/launch/probe.h"
#include "harness/launch/temp_folders.h"

namespace ckptcheck {

// `--fast`: Python processes that have imported a script's libraries, and fork a child for each run. A run's
// command is unchanged: the probe in it hands the script over, or runs it itself if it cannot. Thread-safe.
class ForkServers {
 public:
  // The servers are isolated as runs are, unless `isolation` is null.
  ForkServers(fs::path folder, double timeout, fs::path bin, Isolation* isolation, TempFolders& temp_folders)
      : folder_(std::move(folder)),
        timeout_(timeout),
        bin_(std::move(bin)),
        isolation_(isolation),
        temp_folders_(temp_folders) {}
  ForkServers(const ForkServers&) = delete;
  ForkServers& operator=(const ForkServers&) = delete;
  ~ForkServers() { stopping_ = true; }

  // Has a run in a fresh process list what it imports, unless one has.
  void learn_from(Environment& environment) const;

  // Has a run forked, if the servers can be started. A child has its server's hash seed, so there is a server
  // for each of kHashSeeds.
  void serve(std::size_t hash_seed, Environment& environment);

  // From now on, every run is fresh.
  void give_up(std::string reason);

  // Why no run can be forked, if that is so.
  std::optional<std::string> obstacle();

 private:
  static constexpr std::size_t kServers = kHashSeeds.size();

  fs::path import_list() const { return folder_ / "imports.json"; }
  fs::path home(std::size_t server) const { return folder_ / std::to_string(server); }
  void start();

  fs::path folder_;
  double timeout_;
  fs::path bin_;
  Isolation* isolation_;
  TempFolders& temp_folders_;
  std::mutex mutex_;
  bool started_ = false;
  std::optional<std::string> obstacle_;
  std::atomic<bool> stopping_ = false;
  std::array<std::atomic<bool>, kServers> ended_{};
  std::array<std::jthread, kServers> threads_;
};

}  // namespace ckptcheck
