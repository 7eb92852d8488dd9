#include "harness/run/logs.h"

#include "harness/formats/disk.h"
#include "harness/formats/json.h"
#include "harness/launch/log.h"

namespace ckptcheck {
namespace {

std::string bytes_before(const fs::path& path, std::uint64_t end, std::uint64_t most) {
  std::string bytes(std::min(end, most), '\0');
  File::open(path).read(end - bytes.size(), std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

bool is_whole_json(const fs::path& path) {
  try {
    return read_json(path), true;
  } catch (const Error&) {
    return false;
  }
}

void mark(const fs::path& path, bool may_be_torn) {
  constexpr std::uint64_t kLongestLine = 1 << 20;
  const std::uint64_t size = size_now(path);
  const std::string tail = bytes_before(path, size, kLongestLine);
  const std::size_t newline = tail.rfind('\n');
  if (newline == std::string::npos || (!tail.ends_with('\n') && (!may_be_torn || is_whole_json(path))))
    return;

  const bool has_return = newline > 0 && tail[newline - 1] == '\r';
  const auto written = fs::last_write_time(path);
  fs::resize_file(path, size - tail.size() + newline - (has_return ? 1 : 0));
  File::append(path).write(has_return ? " \r\n" : " \n");
  fs::last_write_time(path, written);
}

bool is_marked(const fs::path& path, std::uint64_t end) {
  const std::string tail = size_now(path) >= end ? bytes_before(path, end, 3) : "";
  return tail.ends_with(" \n") || tail == " \r\n";
}

}  // namespace

LogEnds mark_logs(const fs::path& live, const TrainerFile& trainer, bool parent_was_ended) {
  LogEnds ends;
  if (!trainer.metrics) return ends;
  for (const fs::path& log : find_logs(live, *trainer.metrics)) {
    if (size_now(live / log) == 0 || fs::canonical(live / log) != live / log) continue;
    if (!is_binary(live / log)) mark(live / log, parent_was_ended);
    ends[log] = size_now(live / log);
  }
  return ends;
}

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

OwnRows own_rows(const RunResult& run, const fs::path& out, const TrainerFile& trainer, bool may_be_cut_short,
                 const Locate& locate) {
  OwnRows rows;
  for (const auto& [name, path] : logs_of(run, out, trainer, locate)) {
    const auto known = run.log_ends.find(name);
    std::uint64_t from = known != run.log_ends.end() ? known->second : 0;
    if (run.inherited.contains(name) || (from > 0 && from == size_now(path) && is_binary(path))) continue;
    if (from > 0 && run.resumes && !is_marked(path, from)) {
      rows.rewritten = true;
      from = 0;
    }
    for (const LoggedLoss& each : read_log(path, trainer.log_format, from, may_be_cut_short))
      rows.losses.push_back(each);
  }
  return rows;
}

}  // namespace ckptcheck
