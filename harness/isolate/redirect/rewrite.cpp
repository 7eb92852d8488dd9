#include "harness/isolate/redirect/rewrite.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/openat2.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

namespace ckptcheck::isolate {
namespace {

using Kind = Call::Kind;
using syscalls::StoppedCall;

constexpr auto kWorkingFolder = static_cast<std::uint64_t>(AT_FDCWD);

bool opens_to_write(std::uint64_t flags) {
  return (flags & O_PATH) == 0 && (flags & (O_WRONLY | O_RDWR | O_CREAT | O_TRUNC)) != 0;
}

dev_t real_device(fs::path folder) {
  struct stat status{};
  while (stat(folder.c_str(), &status) != 0 && folder != "/") folder = folder.parent_path();
  return status.st_dev;
}

// A file that a call names.
struct Named : Found {
  Where where;
  std::string text;  // as the thread gave it; empty if it gave only a descriptor
};

class Rewriter {
 public:
  Rewriter(const StoppedCall& stop, const Call& call, View& view)
      : stop_(stop), call_(call), view_(view), free_(stop.stack_pointer() - kRedZone) {}

  Rewrite run(Listings& listings) && {
    switch (call_.kind) {
      case Kind::kLook:
        look(name(call_.first, follows_link()));
        break;
      case Kind::kStatus:
        tell_status(name(call_.first, follows_link()));
        break;
      case Kind::kReadLink:
        read_link();
        break;
      case Kind::kOpen:
        open(call_.flags == kNoArgument ? O_WRONLY | O_CREAT | O_TRUNC : flags());
        break;
      case Kind::kOpenHow:
        open_how();
        break;
      case Kind::kChange:
        change();
        break;
      case Kind::kMake:
        make(name(call_.first, false));
        break;
      case Kind::kRemove:
        remove();
        break;
      case Kind::kRename:
        rename();
        break;
      case Kind::kLink:
        link();
        break;
      case Kind::kBind:
      case Kind::kConnect:
        use_socket();
        break;
      case Kind::kList:
        list(listings);
        break;
      case Kind::kWorkingFolder:
        tell_working_folder();
        break;
      case Kind::kRing:
        break;
      case Kind::kRefused:
        throw Refusal(ENOSYS);
    }
    return rewrite_;
  }

 private:
  static constexpr std::uint64_t kRedZone = 128;

  std::uint64_t flags() const { return stop_.argument(call_.flags); }
  bool follows_link() const {
    return call_.links == Call::Links::kByFlag ? (flags() & AT_SYMLINK_NOFOLLOW) == 0
                                               : call_.links == Call::Links::kFollowed;
  }

  syscalls::Request& request() {
    return rewrite_.request ? *rewrite_.request : rewrite_.request.emplace(stop_.request());
  }

  // Below the thread's stack, where it stays until the call returns.
  std::uint64_t place(const std::string& bytes) {
    constexpr std::uint64_t kAlignment = 16;
    free_ = (free_ - bytes.size()) / kAlignment * kAlignment;
    stop_.write_at(free_, bytes);
    return free_;
  }

  Found find(const std::string& text, std::uint64_t from, bool follow) {
    if (text.starts_with('/')) return view_.find(text, follow, stop_.thread());
    const std::string handle = stop_.descriptor(static_cast<std::int64_t>(from));
    std::error_code closed;
    const std::string start = fs::read_symlink(handle, closed);
    if (closed == std::errc::permission_denied) fail_system_call(handle, "cannot read it");
    if (closed) throw Refusal(EBADF);
    const bool has_name = start.starts_with('/') && !start.ends_with(" (deleted)");
    if (text.empty()) return view_.find(has_name ? start : handle, false);
    if (!has_name) throw Refusal(ENOENT);
    return view_.find(fmt::format("{}/{}", start, text), follow, stop_.thread());
  }

  Named name(const Where& where, bool follow) {
    const std::uint64_t address = stop_.argument(where.path);
    const std::uint64_t from =
        where.descriptor == kNoArgument ? kWorkingFolder : stop_.argument(where.descriptor);
    std::string text = address == 0 ? "" : stop_.text_at(address);
    const bool means_descriptor = where.descriptor != kNoArgument &&
                                  (address == 0 || call_.kind == Kind::kReadLink ||
                                   ((call_.kind == Kind::kLink || call_.links == Call::Links::kByFlag) &&
                                    (flags() & AT_EMPTY_PATH) != 0));
    if (text.empty() && !means_descriptor) throw Refusal(address == 0 ? EFAULT : ENOENT);
    return {find(text, from, follow), where, std::move(text)};
  }

  void send_to(const Named& named, const std::string& location) {
    if (location == named.path && !named.diverted) return;
    const std::uint64_t address = place(location + (named.text.ends_with('/') ? "/" : "") + '\0');
    request().arguments.at(named.where.path) = address;
  }

  void look(const Named& named) {
    if (!named.diverted || named.text.empty()) return;
    if (!named.exists()) throw Refusal(ENOENT);
    send_to(named, view_.location(named));
  }

  void answer_with(const std::string& bytes, int buffer) {
    stop_.write_at(stop_.argument(buffer), bytes);
    rewrite_.result = std::ssize(bytes);
  }

  // A real folder keeps its inode, and takes its time from the layer, where its entries are changed.
  void tell_status(const Named& named) {
    if (!named.is_real || !named.in_layer || named.text.empty() || named.path == "/") return look(named);
    const fs::path own = view_.sandbox().place_of(named.path);
    const auto answer = [&](const auto& status, int buffer) {
      stop_.write_at(stop_.argument(buffer), {reinterpret_cast<const char*>(&status), sizeof status});
      rewrite_.result = 0;
    };
    if (call_.name == "statx") {
      struct statx real{}, changed{};
      const auto wanted = static_cast<unsigned>(stop_.argument(3));
      if (statx(AT_FDCWD, named.path.c_str(), 0, wanted, &real) != 0 ||
          statx(AT_FDCWD, own.c_str(), 0, STATX_MTIME, &changed) != 0)
        throw Refusal(errno);
      real.stx_mtime = changed.stx_mtime;
      return answer(real, 4);
    }
    struct stat real{}, changed{};
    if (stat(named.path.c_str(), &real) != 0 || stat(own.c_str(), &changed) != 0) throw Refusal(errno);
    real.st_mtim = changed.st_mtim;
    answer(real, call_.first.path + 1);
  }

  void read_link() {
    const Named named = name(call_.first, false);
    std::error_code no_link;
    const std::string text = named.path.starts_with("/proc/") ? fs::read_symlink(named.path, no_link) : "";
    if (view_.name_of(text) == text) return look(named);
    answer_with(view_.name_of(text).substr(0, stop_.argument(call_.first.path + 2)), call_.first.path + 1);
  }

  void tell_working_folder() {
    std::error_code gone;
    const std::string location = fs::read_symlink(stop_.descriptor(AT_FDCWD), gone);
    const std::string path = view_.name_of(location);
    if (path == location || location.ends_with(" (deleted)")) return;
    if (path.size() >= stop_.argument(1)) throw Refusal(ERANGE);
    answer_with(path + '\0', 0);
  }

  void list(Listings& listings) {
    const std::optional<Listings::Piece> piece =
        listings.next(stop_, find("", stop_.argument(0), false), view_);
    if (!piece) return;
    answer_with(piece->records, 1);
    request() = {SYS_lseek, {stop_.argument(0), piece->position, SEEK_SET}};
  }

  static void require_write_access(const Entry& entry) {
    if (entry.is_real && faccessat(AT_FDCWD, entry.path.c_str(), W_OK, AT_EACCESS) != 0) throw Refusal(errno);
  }

  void open(std::uint64_t how) {
    const bool must_be_new = (how & O_CREAT) != 0 && (how & O_EXCL) != 0;
    const Named named = name(call_.first, (how & O_NOFOLLOW) == 0 && !must_be_new);
    if (!opens_to_write(how)) return look(named);
    if (!named.exists() && (how & O_CREAT) == 0) throw Refusal(ENOENT);
    if (!named.exists()) return send_to(named, view_.for_making(named));
    if (must_be_new) throw Refusal(EEXIST);
    // The kernel refuses a folder or a link. A device is written, but stays what it is.
    const bool changes = (how & O_TMPFILE) == O_TMPFILE
                             ? named.is_folder()
                             : S_ISREG(named.type) && (how & (O_WRONLY | O_RDWR | O_TRUNC)) != 0;
    if (!changes) return look(named);
    require_write_access(named);
    send_to(named, view_.for_changing(named, (how & O_TRUNC) == 0));
  }

  // Its restrictions would refuse an absolute path, so a redirected call becomes a plain openat.
  void open_how() {
    const std::uint64_t how = stop_.word_at(flags() + offsetof(::open_how, flags));
    if ((stop_.word_at(flags() + offsetof(::open_how, resolve)) & RESOLVE_IN_ROOT) != 0)
      throw Refusal(ENOSYS);
    open(how);
    if (!rewrite_.request) return;
    request() = {
        SYS_openat,
        {kWorkingFolder, request().arguments[1], how, stop_.word_at(flags() + offsetof(::open_how, mode))}};
  }

  // The name alone does not tell: the real file may have been opened before it was copied.
  bool is_open_in_layer(std::uint64_t descriptor) const {
    const std::string location = fs::read_symlink(stop_.descriptor(static_cast<std::int64_t>(descriptor)));
    return view_.name_of(location) != location;
  }

  void change() {
    const Named named = name(call_.first, follows_link());
    const bool by_descriptor = named.text.empty();
    if (by_descriptor && (named.is_writable || is_open_in_layer(stop_.argument(call_.first.descriptor))))
      return;
    if (named.is_real && !named.is_writable && !S_ISREG(named.type) && !named.is_folder() &&
        !S_ISLNK(named.type)) {
      rewrite_.result = 0;
      return;
    }
    const bool truncates = call_.name == "truncate";
    if (truncates) require_write_access(named);
    const std::string location = view_.for_changing(named, !truncates || stop_.argument(1) != 0);
    if (call_.by_path.empty()) return send_to(named, location);
    const std::uint64_t path = place(location + '\0');
    request().number = syscalls::number_of(call_.by_path);
    request().arguments[0] = path;
    if (call_.by_path.ends_with("at"))
      request().arguments = {kWorkingFolder, path, stop_.argument(1), stop_.argument(2)};
  }

  void make(const Named& named) {
    if (named.exists()) throw Refusal(EEXIST);
    send_to(named, view_.for_making(named));
  }

  static void require_plain_name(const Named& named) {
    const fs::path last = fs::path(named.text).filename();
    if (last == "." || last == "..") throw Refusal(EINVAL);
  }

  void require_empty(const Entry& folder) const {
    const auto entries = view_.list(folder);
    if (entries.size() > entries.count(".") + entries.count("..")) throw Refusal(ENOTEMPTY);
  }

  void remove() {
    const Named named = name(call_.first, false);
    require_plain_name(named);
    if (named.is_writable) return send_to(named, named.path);
    if (!named.exists()) throw Refusal(ENOENT);
    const bool wants_folder = call_.name == "rmdir" || (flags() & AT_REMOVEDIR) != 0;
    if (wants_folder != named.is_folder()) throw Refusal(wants_folder ? ENOTDIR : EISDIR);
    if (wants_folder) require_empty(named);
    if (wants_folder || named.in_layer) return send_to(named, view_.for_moving(named));
    view_.for_making(named);
    view_.hide(named.path);
    utimensat(AT_FDCWD, view_.sandbox().place_of(named.parent.path).c_str(), nullptr, 0);
    rewrite_.result = 0;
  }

  // The layer may join what the real disks keep apart, and a save that is a copy in production must be one
  // here.
  static void require_one_device(const Named& from, const Named& to) {
    if ((from.is_writable && to.is_writable) || from.path.starts_with("/proc/")) return;
    if (real_device(from.parent.path) != real_device(to.parent.path)) throw Refusal(EXDEV);
  }

  // Overlays are a mount for each folder at the top, and for each writable one. They move no real folder.
  void note_if_beyond_overlays(const Named& from, const Named& to) const {
    const Sandbox& sandbox = view_.sandbox();
    const auto mount_of = [&](const fs::path& path) {
      for (const fs::path& folder : sandbox.writable) {
        if (is_inside(path, folder)) return folder;
      }
      return *path.relative_path().begin();
    };
    if (from.path == "/" || to.path == "/") return;
    if (mount_of(from.path) != mount_of(to.path) || (from.is_folder() && from.is_real && !from.is_writable))
      write_file(sandbox.layer.beyond_overlays(), "");
  }

  void rename() {
    const Named from = name(call_.first, false);
    const Named to = name(call_.second, false);
    require_plain_name(from);
    require_plain_name(to);
    require_one_device(from, to);
    if (!from.exists()) throw Refusal(ENOENT);
    const bool exchanges = (flags() & RENAME_EXCHANGE) != 0;
    if (to.exists() && (flags() & RENAME_NOREPLACE) != 0) throw Refusal(EEXIST);
    if (from.path == to.path) {
      rewrite_.result = 0;
      return;
    }
    if (to.exists() && !exchanges) {
      if (from.is_folder() != to.is_folder()) throw Refusal(to.is_folder() ? EISDIR : ENOTDIR);
      if (to.is_folder()) require_empty(to);
    }
    note_if_beyond_overlays(from, to);
    send_to(from, view_.for_moving(from));
    // A file that is replaced is covered by the new one, and need not be copied.
    send_to(to, exchanges || to.is_folder() ? view_.for_moving(to) : view_.for_making(to));
  }

  // A second name of the real file could be written through, so it is the copy that gets one.
  void link() {
    const Named from = name(call_.first, (flags() & AT_SYMLINK_FOLLOW) != 0);
    const Named to = name(call_.second, false);
    if (to.exists()) throw Refusal(EEXIST);
    if (from.is_folder()) throw Refusal(EPERM);
    require_one_device(from, to);
    note_if_beyond_overlays(from, to);
    send_to(from, view_.for_changing(from));
    make(to);
  }

  // An address holds only 107 bytes, so a socket in the layer is reached through a short link to its folder.
  std::string short_path_to(const fs::path& socket) const {
    const Sandbox& sandbox = view_.sandbox();
    const fs::path link = (sandbox.memory.empty() ? sandbox.layer.folder : sandbox.memory) /
                          fmt::format("{:x}", hash_value(socket.parent_path()));
    std::error_code exists;
    fs::create_directory_symlink(socket.parent_path(), link, exists);
    return link / socket.filename();
  }

  void use_socket() {
    constexpr std::size_t kHeader = offsetof(sockaddr_un, sun_path);
    const auto size = static_cast<socklen_t>(stop_.argument(2));
    if (size <= kHeader || static_cast<sa_family_t>(stop_.word_at(stop_.argument(1))) != AF_UNIX) return;
    const std::string text = stop_.text_at(stop_.argument(1) + kHeader, size - kHeader);
    if (text.empty()) return;  // an abstract address is no file
    const bool binds = call_.kind == Kind::kBind;
    const Found found = find(text, kWorkingFolder, !binds);
    if (binds == found.exists()) throw Refusal(binds ? EADDRINUSE : ENOENT);
    const std::string location = binds ? view_.for_making(found) : view_.location(found);
    if (location == found.path && !found.diverted) return;
    sockaddr_un address{.sun_family = AF_UNIX};
    const std::string path = short_path_to(location);
    if (path.size() >= sizeof address.sun_path) throw Refusal(ENAMETOOLONG);
    std::copy(path.begin(), path.end(), address.sun_path);
    request().arguments[1] = place({reinterpret_cast<const char*>(&address), sizeof address});
    request().arguments[2] = sizeof address;
  }

  const StoppedCall& stop_;
  const Call& call_;
  View& view_;
  std::uint64_t free_;
  Rewrite rewrite_;
};

}  // namespace

Rewrite rewritten(const StoppedCall& stop, const Call& call, View& view, Listings& listings) {
  return Rewriter(stop, call, view).run(listings);
}

bool only_reads(const StoppedCall& stop, const Call& call) {
  if (call.kind == Kind::kOpen)
    return call.flags != kNoArgument && !opens_to_write(stop.argument(call.flags));
  return call.kind == Kind::kLook || call.kind == Kind::kStatus || call.kind == Kind::kReadLink ||
         call.kind == Kind::kConnect || call.kind == Kind::kList || call.kind == Kind::kWorkingFolder;
}

}  // namespace ckptcheck::isolate
