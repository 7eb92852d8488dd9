#include "harness/launch/checkpoint_pattern.h"

#include <fmt/core.h>
#include <re2/re2.h>
#include <sys/stat.h>

#include <algorithm>
#include <thread>

namespace ckptcheck {
namespace {

constexpr char kStep = '\0';   // stands for {step}, since no name holds it
constexpr char kNumber = '/';  // and for {number}

// Names are bytes, in any encoding. A `*` leaves to a step all of its digits.
RE2 compiled(std::string_view pattern) {
  std::string regex = "(?s)";
  for (std::size_t at = 0; at < pattern.size(); ++at) {
    const char letter = pattern[at];
    if (letter == kStep) {
      regex += R"((\d{1,18}))";
    } else if (letter == kNumber) {
      regex += R"(\d+)";
    } else if (letter == '*' && at > 0 && pattern[at - 1] == kStep) {
      regex += is_digits(pattern.substr(at + 1, 1)) ? R"(\D.*?)" : R"((?:\D.*?)??)";
    } else if (letter == '*') {
      regex += ".*?";
    } else {
      regex += RE2::QuoteMeta(std::string(1, letter));
    }
  }
  return {regex, RE2::Latin1};
}

bool matches(const RE2& pattern, const std::string& name, std::optional<std::int64_t>& step) {
  if (pattern.NumberOfCapturingGroups() == 0) return RE2::FullMatch(name, pattern);
  std::int64_t number = 0;
  if (!RE2::FullMatch(name, pattern, &number)) return false;
  step = number;
  return true;
}

std::array<std::int64_t, 4> last_written(const Saved& saved) {
  std::array<std::int64_t, 4> last{};
  for (const auto& [file, stamp] : saved.stamps) last = std::max(last, stamp);
  return last;
}

}  // namespace

std::uint64_t Saved::bytes() const {
  std::uint64_t sum = 0;
  for (const auto& [file, stamp] : stamps) sum += static_cast<std::uint64_t>(stamp[2]);
  return sum;
}

CheckpointPattern::CheckpointPattern(const std::string& pattern, std::optional<std::string> except,
                                     Locate locate)
    : pattern_(pattern), except_(std::move(except)), locate_(std::move(locate)) {
  if (!pattern_.has_filename()) pattern_ = pattern_.parent_path();
}

bool CheckpointPattern::is_fixed() const {
  return !is_numbered() && pattern_.string().find('*') == std::string::npos &&
         !contains(placeholders_in(pattern_.string()), "number");
}

fs::path CheckpointPattern::spelt(std::int64_t step) const {
  return fill(pattern_.string(), {{"step", std::to_string(step)}});
}

void CheckpointPattern::add_stamps(const fs::path& path, const fs::path& except, Stamps& stamps,
                                   int depth) const {
  constexpr int kDeepest = 16;  // links may form a loop
  struct stat status{};
  const fs::path location = located(path);
  if (path == except || depth > kDeepest || ::stat(location.c_str(), &status) != 0) return;
  if (S_ISCHR(status.st_mode)) return;  // with which a live overlay marks a removal
  if (!S_ISDIR(status.st_mode)) {
    stamps[path] = {status.st_mtim.tv_sec, status.st_mtim.tv_nsec, status.st_size,
                    static_cast<std::int64_t>(status.st_ino)};
    return;
  }
  for (const fs::path& entry : entries_now(location))
    add_stamps(path / entry.filename(), except, stamps, depth + 1);
}

std::vector<Saved> CheckpointPattern::names_in(const fs::path& out) const {
  std::vector<Saved> found{{"."}};
  for (const fs::path& part : pattern_) {
    if (part == ".") continue;
    const RE2 wanted =
        compiled(fill(part.string(), {{"step", std::string(1, kStep)}, {"number", std::string(1, kNumber)}}));
    std::vector<Saved> deeper;
    for (const Saved& parent : found) {
      for (const fs::path& entry : entries_now(located(out / parent.relative))) {
        Saved saved{(parent.relative / entry.filename()).lexically_normal(), parent.step};
        if (matches(wanted, entry.filename().string(), saved.step)) deeper.push_back(std::move(saved));
      }
    }
    found = std::move(deeper);
  }
  return found;
}

std::vector<Saved> CheckpointPattern::matches_in(const fs::path& out) const {
  std::vector<Saved> found = names_in(out);
  for (Saved& saved : found)
    add_stamps(saved.relative == "." ? out : out / saved.relative, except_ ? out / *except_ : "",
               saved.stamps);
  return found;
}

std::vector<fs::path> CheckpointPattern::paths_in(const fs::path& out) const {
  std::vector<fs::path> paths;
  for (const Saved& saved : names_in(out)) paths.push_back(out / saved.relative);
  return paths;
}

Placeholders CheckpointPattern::names_of(const fs::path& relative, const fs::path& out) const {
  static const RE2 kLastNumber(R"((?s)(?:.*\D)?(0*(\d+))\D*)", RE2::Latin1);
  fs::path run = relative.parent_path();
  fs::path wanted = pattern_.parent_path();
  while (!wanted.empty() && wanted.filename().string().find_first_of("*{") == std::string::npos) {
    wanted = wanted.parent_path();
    run = run.parent_path();
  }
  if (wanted.empty()) run = relative.parent_path();
  std::string number = "0";
  std::string padded = number;
  RE2::FullMatch(relative.stem().string(), kLastNumber, &padded, &number);
  const auto whole = [&](const fs::path& path) { return path.empty() || path == "." ? out : out / path; };
  return {{"checkpoint", whole(relative)},
          {"checkpoint_folder", whole(relative).parent_path()},
          {"run_folder", whole(run)},
          {"run_name", whole(run).filename()},
          {"number", number},
          {"padded_number", padded},
          {"next_number", std::to_string(std::strtoull(number.c_str(), nullptr, 10) + 1)}};
}

std::vector<Saved> CheckpointPattern::find(const fs::path& out) const {
  std::vector<Saved> found = matches_in(out);
  std::erase_if(found, [](const Saved& saved) { return saved.stamps.empty(); });
  return found;
}

std::optional<Saved> CheckpointPattern::newest(const fs::path& out) const {
  const auto is_hidden = [](const fs::path& path) { return path.filename().string().starts_with('.'); };
  std::vector<Saved> found = matches_in(out);
  std::erase_if(found, [&](const Saved& saved) { return is_hidden(saved.relative) && !is_hidden(pattern_); });
  return latest_change({}, found);
}

void CheckpointPattern::order_change_times(const fs::path& out) const {
  std::vector<Saved> found = matches_in(out);
  if (found.size() < 2) return;
  const auto order = [&](const Saved& saved) {
    std::error_code dangling;
    return std::pair(fs::last_write_time(out / saved.relative, dangling), saved.step);
  };
  std::sort(found.begin(), found.end(), [&](const Saved& a, const Saved& b) { return order(a) < order(b); });
  timespec tick{};
  ::clock_getres(CLOCK_REALTIME_COARSE, &tick);
  for (const Saved& saved : found) {
    if (&saved != &found.front()) std::this_thread::sleep_for(2 * std::chrono::nanoseconds(tick.tv_nsec));
    const auto touch = [&](const fs::path& path) {
      std::error_code foreign;
      if (is_inside(fs::canonical(path, foreign), out))
        fs::permissions(path, fs::perms::none, fs::perm_options::add, foreign);
    };
    for (const auto& [file, stamp] : saved.stamps) touch(file);
    touch(out / saved.relative);
  }
}

fs::path respelt(const Saved& example, std::int64_t step) {
  std::string path = example.relative.string();
  for (std::size_t end = path.size(); example.step && end > 0; --end) {
    const std::size_t start = path.find_last_not_of("0123456789", end - 1) + 1;
    if (start == end) continue;
    const std::size_t width = end - start;
    if (path.compare(start, width, fmt::format("{:0{}}", *example.step, width)) == 0)
      return path.replace(start, width, fmt::format("{:0{}}", step, path[start] == '0' ? width : 1));
    end = start + 1;
  }
  return path;
}

std::optional<Saved> latest_change(const std::vector<Saved>& before, const std::vector<Saved>& after,
                                   std::optional<std::int64_t> step) {
  std::optional<Saved> latest;
  // Of two that were written in one tick of the clock, the longer name has the higher number.
  const auto order = [](const Saved& saved) {
    return std::tuple(saved.step, last_written(saved)[0], last_written(saved)[1],
                      saved.relative.native().size(), saved.relative);
  };
  for (const Saved& saved : after) {
    if (std::find(before.begin(), before.end(), saved) != before.end()) continue;
    if (step && saved.step && step != saved.step) continue;
    if (!latest || order(saved) > order(*latest)) latest = saved;
  }
  return latest;
}

}  // namespace ckptcheck
