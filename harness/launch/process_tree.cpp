#include "harness/launch/process_tree.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <fstream>
#include <map>
#include <random>
#include <sstream>
#include <thread>

#include "harness/tree/text.h"

namespace ckptcheck {
namespace {

// Empty if the process is gone, or is not ours.
std::string read_about(pid_t process, std::string_view file) {
  std::ostringstream text;
  text << std::ifstream(fmt::format("/proc/{}/{}", process, file)).rdbuf();
  return text.str();
}

}  // namespace

ProcessTree::ProcessTree() {
  std::random_device random;
  mark = fmt::format("{}-{:08x}{:08x}", getpid(), random(), random());
}

std::vector<pid_t> ProcessTree::members() const {
  const std::string entry = fmt::format("{}={}", kMarkVariable, mark);
  std::vector<pid_t> found;
  std::multimap<pid_t, pid_t> children;
  for (const fs::path& path : entries_now("/proc")) {
    if (!is_digits(path.filename().string())) continue;
    const pid_t process = std::stoi(path.filename().string());
    const std::string status = read_about(process, "stat");
    std::istringstream fields(status.substr(status.rfind(')') + 1));
    char state = 0;
    pid_t parent = 0;
    pid_t group = 0;
    if (!(fields >> state >> parent >> group) || state == 'Z') continue;
    if (group == leader || read_about(process, "environ").find(entry) != std::string::npos) {
      found.push_back(process);
    } else {
      children.emplace(parent, process);
    }
  }
  for (std::size_t i = 0; i < found.size(); ++i) {
    for (auto [child, end] = children.equal_range(found[i]); child != end; ++child)
      found.push_back(child->second);
  }
  return found;
}

std::vector<fs::path> ProcessTree::files_being_written() const {
  std::vector<fs::path> files;
  for (const pid_t process : members()) {
    for (const fs::path& link : entries_now(fmt::format("/proc/{}/fd", process))) {
      std::error_code closed;
      const fs::path file = fs::read_symlink(link, closed);
      const fs::perms mode = fs::symlink_status(link, closed).permissions();
      if (!closed && (mode & fs::perms::owner_write) != fs::perms::none) files.push_back(file);
    }
  }
  return files;
}

void ProcessTree::kill_all(const std::vector<pid_t>& known) const {
  constexpr int kRounds = 200;  // one may start another as it dies, or take a moment to go
  std::vector<pid_t> alive = members();
  alive.insert(alive.end(), known.begin(), known.end());
  killpg(leader, SIGKILL);
  for (int round = 0; round < kRounds && !alive.empty(); ++round) {
    for (const pid_t process : alive) kill(process, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    alive = members();
  }
}

}  // namespace ckptcheck
