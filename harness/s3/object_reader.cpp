#include "harness/s3/object_reader.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <future>
#include <list>

#include "harness/tree/error.h"

namespace ckptcheck::s3 {
namespace {

constexpr std::uint64_t kPageBytes = std::uint64_t{16} << 10U;
constexpr std::uint64_t kBlockBytes = std::uint64_t{4} << 20U;
constexpr std::uint64_t kCachedBytes = std::uint64_t{128} << 20U;
constexpr std::uint64_t kMostAhead = 4;

// Destroying the last copy waits for its fetch.
using Bytes =
    std::shared_future<std::unique_ptr<std::byte[]>>;  // NOLINT(modernize-avoid-c-arrays): not zeroed

struct Extent {
  const void* owner;
  std::uint64_t offset, size;

  auto operator<=>(const Extent&) const = default;
};

}  // namespace

class BlockCache {
 public:
  // Without `fetch`, the result is not valid unless the extent is there.
  Bytes find(const Extent& extent, const std::function<Bytes()>& fetch = {}) {
    Entries dropped;
    const std::scoped_lock lock(mutex_);
    if (const auto found = index_.find(extent); found != index_.end()) {
      entries_.splice(entries_.begin(), entries_, found->second);
    } else if (fetch) {
      entries_.emplace_front(extent, fetch());
      index_[extent] = entries_.begin();
      // The bookkeeping of a small extent takes memory too.
      for (bytes_ += extent.size + kOverhead; bytes_ > kCachedBytes;)
        drop(std::prev(entries_.end()), dropped);
    } else {
      return {};
    }
    return entries_.front().second;
  }

  void forget(const void* owner) {
    Entries dropped;
    const std::scoped_lock lock(mutex_);
    for (auto at = index_.lower_bound({owner, 0, 0}); at != index_.end() && at->first.owner == owner;)
      drop((at++)->second, dropped);
  }

 private:
  using Entries = std::list<std::pair<Extent, Bytes>>;  // the most recently used first
  static constexpr std::uint64_t kOverhead = 512;

  // `dropped` outlives the lock, so nobody else waits for a fetch.
  void drop(Entries::iterator entry, Entries& dropped) {
    bytes_ -= entry->first.size + kOverhead;
    index_.erase(entry->first);
    dropped.splice(dropped.end(), entries_, entry);
  }

  std::mutex mutex_;
  Entries entries_;
  std::map<Extent, Entries::iterator> index_;
  std::uint64_t bytes_ = 0;
};

namespace {

class ObjectReader {
 public:
  ObjectReader(std::shared_ptr<Client> client, std::shared_ptr<BlockCache> cache, Object object)
      : client_(std::move(client)),
        cache_(std::move(cache)),
        object_(std::make_shared<Object>(std::move(object))) {}
  ObjectReader(const ObjectReader&) = delete;
  ObjectReader& operator=(const ObjectReader&) = delete;
  ~ObjectReader() { cache_->forget(this); }

  void read(std::uint64_t offset, std::span<std::byte> into) {
    if (offset > object_->size || into.size() > object_->size - offset)
      throw Error("{}: byte {}: the object ends before what is to be read", object_->address.text(), offset);
    while (!into.empty()) {
      const std::size_t done =
          read_some(offset, into.first(std::min(into.size(), kBlockBytes - (offset % kBlockBytes))));
      offset += done;
      into = into.subspan(done);
    }
  }

 private:
  Extent extent_at(std::uint64_t offset, std::uint64_t unit) const {
    offset -= offset % unit;
    return {this, offset, std::min(unit, object_->size - offset)};
  }

  Bytes fetch(const Extent& extent, std::launch when) {
    return cache_->find(extent, [&] {
      return std::async(when,
                        [client = client_, object = object_, extent] {
                          auto bytes = std::make_unique_for_overwrite<std::byte[]>(
                              extent.size);  // NOLINT(modernize-avoid-c-arrays)
                          client->read(*object, extent.offset, {bytes.get(), extent.size});
                          return bytes;
                        })
          .share();
    });
  }

  // How many blocks in a row, up to this one, are being read densely.
  std::uint64_t note_demand(std::uint64_t block, std::uint64_t count) {
    const std::scoped_lock lock(mutex_);
    const auto is_dense = [&](std::uint64_t each) {
      const auto found = demand_.find(each);
      return found != demand_.end() && found->second >= kBlockBytes / 4;
    };
    std::uint64_t streak = 0;
    while (streak < std::min(block, kMostAhead) && is_dense(block - streak - 1)) ++streak;
    const bool wants_block = is_dense(block) || (streak > 0 && count > kPageBytes);
    demand_[block] += count;
    return wants_block ? streak + 1 : 0;
  }

  // Within one block. Returns how many bytes it has read.
  std::size_t read_some(std::uint64_t offset, std::span<std::byte> into) {
    const auto copy = [&](const Bytes& bytes, const Extent& extent) {
      const std::size_t count = std::min(into.size(), extent.offset + extent.size - offset);
      std::memcpy(into.data(), bytes.get().get() + (offset - extent.offset), count);
      return count;
    };
    const Extent page = extent_at(offset, kPageBytes);
    const bool is_small = into.size() <= kPageBytes;
    if (const Bytes bytes = is_small ? cache_->find(page) : Bytes{}; bytes.valid()) return copy(bytes, page);

    const Extent block = extent_at(offset, kBlockBytes);
    Bytes bytes = cache_->find(block);
    const std::uint64_t streak =
        note_demand(offset / kBlockBytes, bytes.valid() ? into.size() : std::max(into.size(), kPageBytes));
    if (streak > 0) bytes = fetch(block, std::launch::deferred);
    for (std::uint64_t i = 1; i < streak && block.offset + (i * kBlockBytes) < object_->size; ++i)
      fetch(extent_at(block.offset + (i * kBlockBytes), kBlockBytes),
            std::launch::async | std::launch::deferred);
    if (bytes.valid()) return copy(bytes, block);
    if (is_small) return copy(fetch(page, std::launch::deferred), page);
    client_->read(*object_, offset, into);
    return into.size();
  }

  std::shared_ptr<Client> client_;
  std::shared_ptr<BlockCache> cache_;
  std::shared_ptr<const Object> object_;
  std::mutex mutex_;
  std::map<std::uint64_t, std::uint64_t> demand_;  // the bytes that were asked for in each block
};

}  // namespace

std::shared_ptr<BlockCache> make_block_cache() { return std::make_shared<BlockCache>(); }

ByteReader object_reader(std::shared_ptr<Client> client, std::shared_ptr<BlockCache> cache, Object object) {
  return [reader = std::make_shared<ObjectReader>(std::move(client), std::move(cache), std::move(object))](
             std::uint64_t offset, std::span<std::byte> into) { reader->read(offset, into); };
}

}  // namespace ckptcheck::s3
