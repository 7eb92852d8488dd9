#include "harness/audit/run_logs.h"

#include <re2/re2.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "harness/formats/disk.h"
#include "harness/formats/region.h"

namespace ckptcheck::audit {
namespace {

// A log's rows take about six times its size in memory.
constexpr std::uint64_t kLargestLog = std::uint64_t{24} << 20U;

bool is_events(const fs::path& file) {
  return file.filename().string().find("tfevents") != std::string::npos;
}

// An event file's name starts with its time, whatever its folder is called.
bool is_earlier(const fs::path& a, const fs::path& b) {
  const auto place = [](const fs::path& file) {
    return is_events(file) ? file.filename().string() + file.string() : "~" + file.string();
  };
  return ::strverscmp(place(a).c_str(), place(b).c_str()) < 0;
}

// Each rank may write its own event file, and one of them may have flushed fewer steps.
struct Writer {
  std::int64_t first_step = 0, last_step = 0;
  std::optional<std::int64_t> opened;  // in seconds

  static Writer of(const fs::path& file, const std::vector<LoggedLoss>& rows) {
    static const RE2 kTime(R"(tfevents\.(\d+))", RE2::Latin1);
    std::int64_t time = 0;
    const bool has_time = RE2::PartialMatch(file.filename().string(), kTime, &time);
    return {rows.front().step, rows.back().step, has_time ? std::optional(time) : std::nullopt};
  }

  bool ran_beside(const Writer& earlier) const {
    constexpr std::int64_t kMostSeconds = 5;  // less than a restart takes
    return first_step == earlier.first_step &&
           (last_step == earlier.last_step ||
            (opened && earlier.opened && *opened - *earlier.opened <= kMostSeconds));
  }
};

std::vector<LoggedLoss> learning_rates_in(const fs::path& file) {
  static const RE2 kColumn(R"((?:^|[^\w/-])((?:train[/_])?(?:lr|learning_rate)(?:-[A-Za-z]+)?)(?:[^\w/-]|$))",
                           RE2::Latin1);
  constexpr std::uint64_t kStart = 65536;
  std::string column;
  try {
    if (RE2::PartialMatch(Region::of_file(file).start(kStart), kColumn, &column))
      return read_log(file, {.loss = column}, 0, true);
  } catch (const Error&) {
    return {};  // the checkpoints have the learning rate too
  }
  return {};
}

}  // namespace

void RunLogs::append(const RunLogs& later) {
  for (const auto& [kind, log] : later.losses) {
    Log& own = losses[kind];
    own.name = log.name;
    own.rows.insert(own.rows.end(), log.rows.begin(), log.rows.end());
  }
  learning_rates.insert(learning_rates.end(), later.learning_rates.begin(), later.learning_rates.end());
  unread.insert(unread.end(), later.unread.begin(), later.unread.end());
}

RunLogs read_run_logs(std::vector<fs::path> files, const fs::path& root) {
  static const RE2 kOfOthers(
      R"((?i)(^|[^a-z])(val|valid|validation|eval|test|predictions?|samples|data|dataset|rank[-_]?0*[1-9]\d*)([^a-z]|$))",
      RE2::Latin1);
  std::ranges::sort(files, is_earlier);
  RunLogs logs;
  Writer last_writer;
  for (const fs::path& file : files) {
    const std::string name = file.lexically_relative(root).string();
    const fs::path own = is_events(file) ? fs::path(name).parent_path().filename() : file.filename();
    if (RE2::PartialMatch(own.string(), kOfOthers)) continue;
    if (size_now(file) > kLargestLog) {
      logs.unread.push_back(fmt::format("{}, which is larger than {}", name, show_bytes(kLargestLog)));
      continue;
    }
    std::vector<LoggedLoss> rows;
    try {
      rows = read_log(file, {}, 0, true);
    } catch (const Error& error) {
      logs.unread.push_back(fmt::format("the log {}", error.what()));
    }
    if (rows.empty()) continue;
    const Writer writer = Writer::of(file, rows);
    if (is_events(file) && writer.ran_beside(std::exchange(last_writer, writer))) continue;
    std::string kind = is_events(file) ? "events" : name;
    RE2::Replace(&kind, R"(version_\d+)", "version");
    RunLogs part{{{kind, {name, std::move(rows)}}}};
    if (logs.learning_rates.empty() || logs.losses.contains(kind))
      part.learning_rates = learning_rates_in(file);
    logs.append(part);
  }
  return logs;
}

}  // namespace ckptcheck::audit
