#include "harness/formats/inflate_cache.h"

#include <atomic>
#include <memory>
#include <mutex>

#include "harness/tree/error.h"

namespace ckptcheck {
namespace {

constexpr std::uint64_t kDecodedEachTime = 65536;

// Streams that are open at the same time share one file.
struct CacheFile {
  File file = File::temporary();
  std::atomic<std::uint64_t> end = 0;

  static std::shared_ptr<CacheFile> shared() {
    static std::mutex mutex;
    static std::weak_ptr<CacheFile> current;
    const std::lock_guard lock(mutex);
    auto cache = current.lock();
    if (!cache) current = cache = std::make_shared<CacheFile>();
    return cache;
  }
};

class Stream {
 public:
  Stream(std::string name, std::uint64_t size, Decoder decode)
      : name_(std::move(name)), size_(size), decode_(std::move(decode)) {}

  void read(std::uint64_t offset, std::span<std::byte> into) {
    const std::uint64_t end = offset + into.size();
    if (end > kDecodedEachTime) {
      fill(end);
      return cache_->file.read(start_ + offset, into);
    }
    decode_to(end, [&](std::uint64_t at, std::span<const std::byte> bytes) {
      for (std::uint64_t i = std::max(at, offset); i < std::min(end, at + bytes.size()); ++i)
        into[i - offset] = bytes[i - at];
    });
  }

 private:
  void decode_to(std::uint64_t end,
                 const std::function<void(std::uint64_t, std::span<const std::byte>)>& put) const {
    std::uint64_t done = 0;
    decode_([&](std::span<const std::byte> bytes) {
      if (bytes.size() > size_ - done)
        throw Error("{}: decodes to more than its {} bytes; it is corrupt", name_, size_);
      put(done, bytes);
      done += bytes.size();
      return done < end || end == size_;
    });
    if (done < end) throw Error("{}: decodes to {} of its {} bytes; it is corrupt", name_, done, size_);
  }

  // A reader may refuse a huge stream after its first bytes, so such a one is decoded in stages. They grow so
  // fast that starting again for each costs little.
  void fill(std::uint64_t end) {
    constexpr std::uint64_t kGrowth = 8;
    const std::lock_guard lock(mutex_);
    if (end <= filled_) return;
    if (!cache_) {
      cache_ = CacheFile::shared();
      start_ = cache_->end.fetch_add(size_);
    }
    const std::uint64_t stage = size_ / kGrowth / kGrowth > end ? end * kGrowth : size_;
    decode_to(stage, [&](std::uint64_t at, std::span<const std::byte> bytes) {
      if (at + bytes.size() > filled_) cache_->file.write_at(start_ + at, bytes);
    });
    filled_ = stage;
  }

  std::string name_;
  std::uint64_t size_;
  Decoder decode_;
  std::mutex mutex_;
  std::shared_ptr<CacheFile> cache_;
  std::uint64_t start_ = 0, filled_ = 0;
};

}  // namespace

Region with_inflate_cache(const Region& encoded, std::uint64_t size, Decoder decode) {
  const auto stream = std::make_shared<Stream>(encoded.name, size, std::move(decode));
  return {encoded.name,
          [stream](std::uint64_t offset, std::span<std::byte> into) { stream->read(offset, into); }, size,
          encoded.multiplied};
}

}  // namespace ckptcheck
