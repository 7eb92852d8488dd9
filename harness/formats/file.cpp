#include "harness/formats/file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "harness/formats/encoding.h"
#include "harness/tree/error.h"

namespace ckptcheck {
namespace {

// A checkpoint of a thousand ranks has more files than the usual soft limit allows.
int open_descriptor(const fs::path& path, int flags) {
  const int descriptor = ::open(path.c_str(), flags | O_CLOEXEC, 0666);
  rlimit limit{};
  if (descriptor >= 0 || errno != EMFILE || ::getrlimit(RLIMIT_NOFILE, &limit) != 0 ||
      limit.rlim_cur == limit.rlim_max)
    return descriptor;
  limit.rlim_cur = limit.rlim_max;
  return ::setrlimit(RLIMIT_NOFILE, &limit) == 0 ? open_descriptor(path, flags) : -1;
}

}  // namespace

void fail_system_call(const fs::path& path, std::string_view action) {
  const std::string cause = std::generic_category().message(errno);
  throw Error("{}: {}: {}", path.string(), action, cause);
}

File::File(fs::path path, int flags) : path_(std::move(path)), descriptor_(open_descriptor(path_, flags)) {
  if (descriptor_ < 0) fail_system_call(path_, (flags & O_CREAT) != 0 ? "cannot create" : "cannot open");
}

File::File(std::string pattern)
    : path_(fs::path(pattern).parent_path()), descriptor_(::mkostemp(pattern.data(), O_CLOEXEC)) {
  if (descriptor_ < 0) fail_system_call(path_, "cannot make a temporary file here; set TMPDIR");
  ::unlink(pattern.c_str());
}

File File::temporary() {
  const char* folder = std::getenv("TMPDIR");
  return File(fmt::format("{}/ckptcheck-XXXXXX", folder != nullptr && *folder != '\0' ? folder : "/tmp"));
}

File File::create(const fs::path& path) { return {path, O_WRONLY | O_CREAT | O_TRUNC}; }

File File::append(const fs::path& path) { return {path, O_WRONLY | O_CREAT | O_APPEND}; }

// Without O_NONBLOCK, opening a named pipe would wait for a writer for ever.
File File::open(const fs::path& path) { return {path, O_RDONLY | O_NONBLOCK}; }

File::~File() { ::close(descriptor_); }

std::uint64_t File::size() const {
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0) fail_system_call(path_, "cannot examine");
  if (!S_ISREG(status.st_mode)) throw Error("{}: expected a regular file", path_.string());
  return status.st_size;
}

void File::read(std::uint64_t offset, std::span<std::byte> into) const {
  while (!into.empty()) {
    const ssize_t count = ::pread(descriptor_, into.data(), into.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_system_call(path_, "cannot read");
    if (count == 0) throw Error("{}: byte {}: the file shrank while it was read", path_.string(), offset);
    into = into.subspan(count);
    offset += count;
  }
}

void File::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_system_call(path_, "cannot write");
    bytes = bytes.subspan(count);
  }
}

void File::write_at(std::uint64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_system_call(path_, "cannot write");
    bytes = bytes.subspan(count);
    offset += count;
  }
}

void File::sync() {
  if (::fsync(descriptor_) != 0) fail_system_call(path_, "cannot sync");
}

void File::start_writeback() { ::sync_file_range(descriptor_, 0, 0, SYNC_FILE_RANGE_WRITE); }

void write_file(const fs::path& path, std::string_view content) { File::create(path).write(content); }

std::string read_text(const fs::path& path) {
  Decoded decoded = decode_text(read_file(path));
  if (decoded.invalid_at) {
    throw Error("{}: byte {}: not valid {}; save the file as UTF-8", path.string(), *decoded.invalid_at,
                decoded.encoding);
  }
  return std::move(decoded.text);
}

bool is_inside(const fs::path& path, const fs::path& folder) {
  const fs::path relative = path.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

fs::path make_unique_folder(const fs::path& prefix) {
  std::string name = prefix.string() + "XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) fail_system_call(prefix.parent_path(), "cannot make a folder here");
  return name;
}

}  // namespace ckptcheck
