#include "harness/s3/s3_store.h"

#include <set>

#include "harness/s3/object_reader.h"
#include "harness/tree/error.h"

namespace ckptcheck::s3 {
namespace {

using Kind = StoreEntry::Kind;

StoreEntry entry_of(const Object& object, fs::path path) {
  return {.path = std::move(path),
          .kind = Kind::kFile,
          .size = object.size,
          .modified = object.modified,
          .version = fmt::format("{} {}", object.etag, object.size)};
}

Address address_of(const fs::path& path) { return Address::parse(path.native()); }

class S3Store final : public Store {
 public:
  StoreEntry entry_at(const fs::path& path) override {
    if (path.native().size() > kScheme.size() + kLongestAddress) return {path};
    const Address address = address_of(path);
    const std::optional<Object> object = names_a_folder(address) ? std::nullopt : client()->head(address);
    if (object && object->size > 0) return entry_of(*object, path);
    // Some tools mark a folder with an empty object of its name.
    if (client()->has_any(address.as_folder()) || address.key.empty()) return {path, Kind::kFolder};
    return object ? entry_of(*object, path) : StoreEntry{path};
  }

  std::vector<StoreEntry> list(const fs::path& folder) override {
    const Address prefix = address_of(folder).as_folder();
    const Listing listing = client()->list_folder(prefix);
    const auto path_of = [&](const std::string& key) {
      const std::string name =
          key.substr(prefix.key.size(), key.find('/', prefix.key.size()) - prefix.key.size());
      if (name.empty() || name == "." || name == "..") {
        throw StoreFailure(fmt::format("{}: holds {}, which no folder could{}", folder.string(),
                                       Address{prefix.bucket, key}.text(),
                                       name.empty() ? "; give that address itself" : ""));
      }
      return folder / name;
    };
    std::vector<StoreEntry> entries;
    entries.reserve(listing.folders.size() + listing.objects.size());
    const std::set<std::string> folders(listing.folders.begin(), listing.folders.end());
    for (const std::string& key : folders) entries.push_back({path_of(key), Kind::kFolder});
    for (const Object& object : listing.objects) {
      const std::string& key = object.address.key;
      const bool is_also_a_folder = folders.contains(key + "/");
      if (key == prefix.key || (object.size == 0 && (is_also_a_folder || key.ends_with("_$folder$"))))
        continue;
      if (is_also_a_folder)
        throw StoreFailure(
            fmt::format("{}: is both an object and a folder; give one of them", object.address.text()));
      entries.push_back(entry_of(object, path_of(key)));
    }
    return entries;
  }

  Tensor open(const fs::path& path) override {
    const Address address = address_of(path);
    std::optional<Object> object = names_a_folder(address) ? std::nullopt : client()->head(address);
    if (!object)
      throw Error("{}: cannot open: there is no such object, and none lies under it", path.string());
    const Shape shape{static_cast<std::int64_t>(object->size)};
    return {DType::kU8, shape, object_reader(client(), cache_, std::move(*object)), true};
  }

 private:
  static constexpr std::size_t kLongestAddress = 63 + 1 + 1024;

  static bool names_a_folder(const Address& address) { return address.key == address.as_folder().key; }

  std::shared_ptr<Client> client() {
    const std::scoped_lock lock(mutex_);
    if (!client_) client_ = std::make_shared<Client>(read_settings({}));
    return client_;
  }

  std::mutex mutex_;
  std::shared_ptr<Client> client_;
  std::shared_ptr<BlockCache> cache_ = make_block_cache();
};

}  // namespace

std::shared_ptr<Store> make_store() { return std::make_shared<S3Store>(); }

}  // namespace ckptcheck::s3
