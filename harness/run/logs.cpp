#include "harness/run/logs.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "harness/formats/disk.h"
#include "harness/formats/hash.h"
#include "harness/formats/json.h"
#include "harness/launch/log.h"

namespace ckptcheck {
namespace {

std::uint64_t inode_of(const fs::path& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 ? status.st_ino : 0;
}

std::string hash_of_start(const fs::path& path, std::uint64_t bytes) {
  Tensor start = file_bytes(path);
  start.shape = {static_cast<std::int64_t>(bytes)};
  return hash_of(start);
}

// The kernel reads it for us, since a page that lies past its file's end by now would raise SIGBUS.
std::optional<char> byte_at(const char* mapped) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_system_call("a pipe", "cannot make it");
  char byte = 0;
  const bool is_there = write(ends[1], mapped, 1) == 1 && read(ends[0], &byte, 1) == 1;
  for (const int end : ends) close(end);
  return is_there ? std::optional(byte) : std::nullopt;
}

bool is_whole_json(const fs::path& path) {
  try {
    return read_json(path), true;
  } catch (const Error&) {
    return false;
  }
}

void drop_torn_line(const fs::path& path) {
  if (is_binary(path) || is_whole_json(path)) return;
  const std::string text = read_file(path);
  if (!text.ends_with('\n')) fs::resize_file(path, text.rfind('\n') + 1);  // npos + 1 is 0
}

}  // namespace

std::vector<std::pair<std::string, fs::path>> logs_of(const RunResult& run, const fs::path& out,
                                                      const TrainerFile& trainer, const Locate& locate) {
  std::vector<std::pair<std::string, fs::path>> logs;
  if (!trainer.metrics) {
    if (trainer.log_format.pattern) logs.emplace_back("", run.log());
  } else if (const fs::path one = locate ? locate(out / *trainer.metrics) : out / *trainer.metrics;
             fs::is_regular_file(one)) {
    logs.emplace_back(*trainer.metrics, one);
  } else {
    for (const fs::path& log : find_logs(out, *trainer.metrics)) logs.emplace_back(log, out / log);
  }
  return logs;
}

InheritedLog::InheritedLog(const fs::path& path)
    : size_(size_now(path)), inode_(inode_of(path)), hash_(hash_of_start(path, size_)) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  void* mapped = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
  close(file);
  if (mapped == MAP_FAILED) return;
  page_ = static_cast<char*>(mapped);
  mark_ = *page_ = static_cast<char>(~*page_);
}

InheritedLog::~InheritedLog() {
  if (page_ != nullptr) munmap(page_, 1);
}

bool InheritedLog::is_intact(const fs::path& path) const {
  return page_ != nullptr && byte_at(page_) == mark_ && inode_of(path) == inode_ && size_now(path) >= size_ &&
         hash_of_start(path, size_) == hash_;
}

void LogWatch::inherit(const fs::path& live, const TrainerFile& trainer, bool parent_was_ended) {
  for (const fs::path& log : find_logs(live, trainer.metrics.value())) {
    if (size_now(live / log) == 0 || fs::canonical(live / log) != live / log) continue;
    if (parent_was_ended) drop_torn_line(live / log);
    if (size_now(live / log) > 0) inherited_.try_emplace(log, live / log);
  }
}

LogWatch::Rows LogWatch::own_rows(const RunResult& run, const fs::path& out, const TrainerFile& trainer,
                                  bool may_be_cut_short, const Locate& locate) const {
  Rows rows;
  for (const auto& [name, path] : logs_of(run, out, trainer, locate)) {
    std::uint64_t from = skipped_.contains(name) ? skipped_.at(name) : 0;
    if (const auto found = inherited_.find(name); found != inherited_.end()) {
      // A mirror has only copies.
      const bool is_intact = found->second.is_intact(is_inside(path, run.mirror()) ? run.out() / name : path);
      rows.rewritten = rows.rewritten || !is_intact;
      from = is_intact ? found->second.size() : 0;
    }
    if (from > 0 && from == size_now(path)) continue;
    for (const LoggedLoss& each : read_log(path, trainer.log_format, from, may_be_cut_short))
      rows.losses.push_back(each);
  }
  return rows;
}

}  // namespace ckptcheck
