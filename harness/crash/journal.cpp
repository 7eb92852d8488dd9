#include "harness/crash/journal.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "harness/formats/hash.h"
#include "harness/tree/error.h"

namespace ckptcheck::crash {
namespace {

constexpr const char* kOperationsFile = "operations";
constexpr std::string_view kFormat = "ckptcheck-recording 1";

// Each field ends with a zero byte, the only one that no path can hold.
template <typename Op, typename Visit>
void for_each_field(Op& op, Visit visit) {
  const auto all = [&](auto&... fields) { (visit(fields), ...); };
  all(op.action, op.node, op.other, op.from.folder, op.from.name, op.to.folder, op.to.name, op.offset,
      op.size, op.stored, op.hash, op.time, op.number, op.error, op.mode, op.given, op.synced, op.path,
      op.second);
}

std::string text_of(const Operation& operation) {
  std::string text;
  for_each_field(operation, [&]<typename T>(const T& field) {
    if constexpr (std::is_same_v<T, std::string>) {
      text += field;
    } else {
      text += std::to_string(static_cast<std::int64_t>(field));
    }
    text += '\0';
  });
  return text;
}

std::string header_of(const fs::path& root, const std::string& log) {
  return fmt::format("{1}{0}{2}{0}{3}{0}", '\0', kFormat, root.string(), log);
}

fs::path new_file_in(const fs::path& folder, const char* name) {
  fs::create_directories(folder);
  write_file(folder / name, "");
  return folder / name;
}

class Fields {
 public:
  explicit Fields(fs::path file) : file_(std::move(file)), text_(read_file(file_)) {}

  bool ran_out() const { return ran_out_; }

  std::string text() {
    const std::size_t end = text_.find('\0', at_);
    ran_out_ = ran_out_ || end == std::string::npos;
    if (ran_out_) return "0";
    const std::size_t start = std::exchange(at_, end + 1);
    return text_.substr(start, end - start);
  }

  std::int64_t number() {
    const std::string digits = text();
    std::int64_t value = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), value).ec != std::errc())
      fail("expected a number");
    return value;
  }

  [[noreturn]] void fail(std::string_view cause) const {
    throw Error("{}: before byte {}: {}", file_.string(), at_, cause);
  }

 private:
  fs::path file_;
  std::string text_;
  std::size_t at_ = 0;
  bool ran_out_ = false;
};

bool is_plain(const Entry& entry) {
  return entry.folder == kElsewhere || (!entry.name.empty() && entry.name != "." && entry.name != ".." &&
                                        entry.name.find('/') == std::string::npos);
}

}  // namespace

Journal::Journal(const fs::path& folder, const fs::path& root, const std::string& log)
    : operations_(File::append(new_file_in(folder, kOperationsFile))),
      data_(File::append(new_file_in(folder, kDataFile))),
      log_(log.empty() ? "" : root / log) {
  operations_.write(header_of(root, log));
  take_in(root);
}

NodeId Journal::known(const struct stat& status) const {
  const auto found = nodes_.find({status.st_dev, status.st_ino});
  return found != nodes_.end() ? found->second : kElsewhere;
}

NodeId Journal::follow(const struct stat& status) { return nodes_[{status.st_dev, status.st_ino}] = ++last_; }

void Journal::forget(const struct stat& status) { nodes_.erase({status.st_dev, status.st_ino}); }

NodeId Journal::take_in(const fs::path& path, const Entry& entry) {
  constexpr std::int64_t kNanoseconds = 1'000'000'000;
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0) fail_system_call(path, "cannot examine");
  const mode_t type = status.st_mode & S_IFMT;
  if (type != S_IFREG && type != S_IFDIR && type != S_IFLNK) return kElsewhere;
  const bool is_new = known(status) == kElsewhere;
  Operation made{.action = !is_new           ? Action::kLink
                           : type == S_IFREG ? Action::kCreate
                           : type == S_IFDIR ? Action::kMakeFolder
                                             : Action::kSymlink,
                 .node = is_new ? follow(status) : known(status),
                 .to = entry,
                 .time = status.st_mtim.tv_sec * kNanoseconds + status.st_mtim.tv_nsec,
                 .mode = status.st_mode & ALLPERMS,
                 .given = true,
                 .path = path,
                 .second = type == S_IFLNK ? fs::read_symlink(path) : ""};
  add(made);
  if (made.action == Action::kCreate && status.st_size > 0 && !is_log(path)) {
    made.action = Action::kWrite;
    made.size = status.st_size;
    add_write(made, path);
  }
  if (made.action != Action::kMakeFolder) return made.node;
  std::vector<fs::path> children = entries_now(path);
  std::sort(children.begin(), children.end());
  for (const fs::path& child : children) take_in(child, {made.node, child.filename()});
  return made.node;
}

void Journal::add(const Operation& operation) { operations_.write(text_of(operation)); }

void Journal::add_write(Operation write, const fs::path& source) {
  store_bytes(write, source, data_);
  add(write);
}

void store_bytes(Operation& write, const fs::path& source, File& data) {
  constexpr std::uint64_t kChunk = 1 << 20;
  const File file = File::open(source);
  std::vector<std::byte> buffer(std::min(write.size, kChunk));
  Hasher hasher;
  write.stored = data.size();
  for (std::uint64_t done = 0; done < write.size; done += kChunk) {
    const std::span chunk = std::span(buffer).first(std::min(write.size - done, kChunk));
    file.read(write.offset + done, chunk);
    data.write(chunk);
    hasher.add(chunk);
  }
  write.hash = hasher.hex();
}

void rewrite_journal(const fs::path& folder, const JournalText& journal) {
  std::string text = header_of(journal.root, journal.log);
  for (const Operation& operation : journal.operations) text += text_of(operation);
  write_file(folder / kOperationsFile, text);
}

JournalText read_journal(const fs::path& folder) {
  if (!fs::is_regular_file(folder / kOperationsFile))
    throw Error("{}: this is no recording, since it has no file \"{}\"", folder.string(), kOperationsFile);
  Fields fields(folder / kOperationsFile);
  if (fields.text() != kFormat) fields.fail(fmt::format("expected \"{}\"", kFormat));
  JournalText journal{.root = fields.text(), .log = fields.text()};
  while (true) {
    Operation operation;
    for_each_field(operation, [&]<typename T>(T& field) {
      if constexpr (std::is_same_v<T, std::string>) {
        field = fields.text();
      } else {
        field = static_cast<T>(fields.number());
      }
    });
    if (fields.ran_out()) return journal;
    if (operation.action < Action::kCreate || operation.action > Action::kUnseen)
      fields.fail("an unknown operation");
    if (!is_plain(operation.from) || !is_plain(operation.to)) fields.fail("a name that leaves its folder");
    journal.operations.push_back(std::move(operation));
  }
}

}  // namespace ckptcheck::crash
