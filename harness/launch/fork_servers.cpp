#include "harness/launch/fork_servers.h"

#include <algorithm>
#include <chrono>

#include "harness/formats/json.h"
#include "harness/launch/log.h"
#include "harness/launch/process.h"
#include "harness/secrets/secrets.h"

namespace ckptcheck {

void ForkServers::learn_from(Environment& environment) const {
  fs::create_directories(folder_);
  if (!fs::exists(import_list())) environment["CKPTCHECK_IMPORTS"] = import_list().string();
}

void ForkServers::start() {
  constexpr double kForEver = 1e9;
  const Value list = read_json(import_list());
  const Node served(list, import_list().string());
  Launch launch{.folder = served.at("folder").text(), .timeout = kForEver};
  for (const Node& variable : served.fields_at("environment"))
    launch.environment[variable.key()] = variable.text();
  for (const char* name : {"CKPTCHECK_EXPERIMENT", "CKPTCHECK_FAST_CLOCK", "CKPTCHECK_IMPORTS",
                           "CKPTCHECK_OVERLAYS", "CKPTCHECK_TRACER", "CKPTCHECK_FORK_FROM"})
    launch.environment.erase(name);
  launch.environment["CKPTCHECK_PROBE"] = "";
  launch.watch = [this](const ProcessTree& /*tree*/) { return stopping_.load(); };
  const bool has_our_seed = std::ranges::any_of(kHashSeeds, [&](int seed) {
    const auto given = launch.environment.find(kHashSeedVariable);
    return given != launch.environment.end() && given->second == std::to_string(seed);
  });
  for (std::size_t server = 0; server < kServers; ++server) {
    fs::create_directories(home(server));
    if (has_our_seed) launch.environment[kHashSeedVariable] = std::to_string(kHashSeeds.at(server));
    std::optional<isolate::Sandbox> sandbox;
    if (isolation_ != nullptr) {
      sandbox = isolation_->open(home(server) / "layer", std::nullopt, false);
      sandbox->serves_forks = true;
    }
    launch.command = supervised({served.at("executable").text(), "-m", "ckptcheck_probe.forkserver.server",
                                 import_list(), home(server)},
                                bin_, sandbox);
    launch.log = home(server) / "log.txt";
    threads_.at(server) = std::jthread([this, launch, server]() mutable {
      try {
        const TempFolders::Lease temp = temp_folders_.lease(home(server));
        launch.environment["TMPDIR"] = temp.name();
        run_process(launch);
      } catch (const std::exception& error) {
        fmt::print(stderr, "--fast: {}\n", printable(known_secrets().masked_text(error.what())));
      }
      ended_.at(server) = true;
    });
  }
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(timeout_);
  for (std::size_t server = 0; server < kServers; ++server) {
    while (!fs::exists(home(server) / "ready")) {
      if (ended_.at(server)) throw Error("{}", log_tail(home(server) / "log.txt", 1));
      if (std::chrono::steady_clock::now() > deadline) throw Error("importing the script's libraries hangs");
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  }
}

void ForkServers::serve(std::size_t hash_seed, Environment& environment) {
  const std::scoped_lock lock(mutex_);
  if (!fs::exists(import_list())) return learn_from(environment);
  try {
    if (!std::exchange(started_, true)) start();
  } catch (const Error& error) {
    obstacle_ = error.what();
    stopping_ = true;
  }
  if (!obstacle_) environment["CKPTCHECK_FORK_FROM"] = home(hash_seed).string();
}

void ForkServers::give_up(std::string reason) {
  const std::scoped_lock lock(mutex_);
  obstacle_ = std::move(reason);
  started_ = stopping_ = true;
}

std::optional<std::string> ForkServers::obstacle() {
  const std::scoped_lock lock(mutex_);
  if (fs::exists(import_list()) || !fs::exists(folder_)) return obstacle_;
  return "no run was seen to be a script that imports PyTorch or JAX, on Python 3.10 or later";
}

}  // namespace ckptcheck
