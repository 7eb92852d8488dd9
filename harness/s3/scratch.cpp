#include "harness/s3/scratch.h"

#include <algorithm>
#include <chrono>
#include <random>
#include <set>
#include <thread>

#include "harness/formats/store.h"
#include "harness/tree/error.h"

namespace ckptcheck::s3 {
namespace {

constexpr std::uint64_t kDownloadBytes = std::uint64_t{32} << 20U;

std::string version_of(const Object& object) {
  return fmt::format("{} {} {}", object.etag, object.size, object.modified);
}

// Each download has its own fraction of a second in its time, which copies and rebuilt crash states keep.
std::string download_key(const fs::path& file, const std::string& name) {
  return fmt::format("{}\n{}", name,
                     (fs::last_write_time(file).time_since_epoch() % std::chrono::seconds(1)).count());
}

// A script may write "folder//name", and a file system has no such name.
bool is_a_files_name(const std::string& name) {
  const fs::path path = name;
  return path.is_relative() && path.lexically_normal().native() == name && *path.begin() != ".." &&
         name != ".";
}

}  // namespace

Scratch::Scratch(const Settings& settings, const Address& folder)
    : client_(settings), root_(folder.as_folder()) {
  std::random_device random;
  root_.key += fmt::format("ckptcheck-scratch-{:08x}{:08x}", random(), random());
}

Address Scratch::address_of(const fs::path& path) const {
  return {root_.bucket, root_.key + ("/" / path).lexically_normal().string()};
}

void Scratch::require_access() {
  const Address trial = address_of("access");
  if (client_.has_any(root_.as_folder())) throw StoreFailure(root_.text() + ": is in use; try again");
  client_.put(trial, Tensor::zeros(DType::kU8, {0}), {});
  client_.remove(trial);
}

void Scratch::upload(const fs::path& file, const std::string& name) {
  const std::string key = download_key(file, name);
  std::unique_lock lock(mutex_);
  const Headers metadata = metadata_.contains(key) ? metadata_.at(key) : metadata_[name];
  lock.unlock();
  client_.put(address_of(file), file_bytes(file), metadata);
}

std::vector<Object> Scratch::list(const fs::path& folder) {
  return client_.list_all(address_of(folder).as_folder());
}

std::optional<Object> Scratch::download(const Address& address, const fs::path& file,
                                        const std::string& name) {
  std::optional<Object> object = client_.head(address);
  if (!object) return std::nullopt;
  File copy = File::create(file);
  std::vector<std::byte> buffer(std::min(object->size, kDownloadBytes));
  for (std::uint64_t at = 0; at < object->size; at += buffer.size()) {
    const std::span part = std::span(buffer).first(std::min<std::uint64_t>(buffer.size(), object->size - at));
    try {
      client_.read(*object, at, part);
    } catch (const Error&) {
      return std::nullopt;
    }
    copy.write(part);
  }
  fs::last_write_time(file, fs::file_time_type::clock::now());
  const std::string key = download_key(file, name);
  const std::scoped_lock lock(mutex_);
  metadata_[name] = metadata_[key] = object->metadata;
  return object;
}

void Scratch::clear(const fs::path& folder) {
  client_.abort_uploads(address_of(folder).as_folder());
  for (const Object& object : list(folder)) client_.remove(object.address);
}

Mirror::Mirror(Scratch& scratch, fs::path folder, fs::path staging)
    : scratch_(scratch), folder_(std::move(folder)), staging_(std::move(staging)) {}

void Mirror::push(const std::optional<fs::path>& newest) {
  const std::scoped_lock lock(mutex_);
  fs::create_directories(folder_);
  std::vector<fs::path> names = files_under(folder_);
  std::ranges::stable_sort(names, {},
                           [&](const fs::path& name) { return fs::last_write_time(folder_ / name); });
  const auto last = std::ranges::stable_partition(
      names, [&](const fs::path& name) { return !newest || !is_inside(folder_ / name, *newest); });
  for (auto name = names.begin(); name != names.end(); ++name) {
    // LastModified counts whole seconds.
    if (name == last.begin() && name != names.begin()) std::this_thread::sleep_for(std::chrono::seconds(1));
    scratch_.upload(folder_ / *name, *name);
  }
  // Otherwise a put of the same bytes could not be told from ours.
  if (!names.empty()) std::this_thread::sleep_for(std::chrono::seconds(1));
  const std::size_t prefix = scratch_.address_of(folder_).as_folder().key.size();
  for (const Object& object : scratch_.list(folder_))
    versions_[object.address.key.substr(prefix)] = version_of(object);
}

void Mirror::delete_file(const std::string& name) {
  std::error_code not_empty;
  for (fs::path path = folder_ / name; path != folder_ && fs::remove(path, not_empty);)
    path = path.parent_path();
  versions_.erase(name);
}

bool Mirror::pull_once(std::vector<Change>& changes) {
  const std::string folder = scratch_.address_of(folder_).as_folder().key;
  const std::size_t prefix = folder.size();
  std::vector<Object> objects = scratch_.list(folder_.parent_path());
  std::erase_if(objects, [&](const Object& each) {
    return each.address.key.ends_with('/') || (each.size == 0 && folder.starts_with(each.address.key + "/"));
  });
  for (const Object& object : objects) {
    if (!object.address.key.starts_with(folder))
      throw StoreFailure(
          fmt::format("{}: the trainer wrote this beside its folder, where it cannot be kept for a resume; "
                      "have it put a slash after {{s3}}",
                      object.address.text()));
  }
  std::ranges::stable_sort(objects, {}, &Object::modified);
  std::set<std::string> names;
  for (const Object& object : objects) names.insert(object.address.key.substr(prefix));
  for (const auto& [name, version] : std::map(versions_)) {
    if (names.contains(name)) continue;
    delete_file(name);
    changes.push_back({name, true});
  }
  for (const Object& object : objects) {
    const std::string name = object.address.key.substr(prefix);
    const auto inner = names.lower_bound(name + "/");
    const bool is_also_a_folder = inner != names.end() && inner->starts_with(name + "/");
    if (is_also_a_folder && object.size == 0) continue;
    if (is_also_a_folder || !is_a_files_name(name)) {
      throw StoreFailure(
          fmt::format("{}: the trainer wrote a key that no file can have, so it cannot be compared; look for "
                      "a doubled slash, or "
                      "for an object that is named like a folder",
                      object.address.text()));
    }
    if (versions_.contains(name) && versions_.at(name) == version_of(object)) continue;
    const std::optional<Object> read = scratch_.download(object.address, staging_, name);
    if (!read || read->etag != object.etag) return false;
    fs::create_directories((folder_ / name).parent_path());
    fs::rename(staging_, folder_ / name);
    versions_[name] = version_of(object);
    Change& change = changes.emplace_back(Change{name});
    for (const auto& [header, value] : read->metadata) {
      if (header.starts_with("x-amz-meta-")) change.metadata += fmt::format("{}: {}\n", header, value);
    }
  }
  return true;
}

std::vector<Change> Mirror::pull() {
  constexpr int kAttempts = 20;
  const std::scoped_lock lock(mutex_);
  std::vector<Change> changes;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    if (pull_once(changes)) return changes;
  }
  throw StoreFailure(fmt::format("{}: its objects change faster than they can be downloaded",
                                 scratch_.address_of(folder_).text()));
}

}  // namespace ckptcheck::s3
