#include "harness/formats/chunks/decompressed.h"

#include <cstring>
#include <list>
#include <map>
#include <mutex>

#include "harness/formats/inflate_cache.h"
#include "harness/tree/error.h"

namespace ckptcheck {
namespace {

constexpr std::uint64_t kMostIdleMemory = std::uint64_t{96} << 20U;
// Threads take a tensor's pieces in order, but may come for their bytes in another.
constexpr std::uint64_t kMostSkippedBytes = std::uint64_t{16} << 20U;
constexpr std::size_t kMostSkips = 64;
constexpr std::size_t kCacheStep = 16384;  // the cache decodes its first bytes anew for each read of them

// Bytes that a read has passed over, and that another may still come for.
struct Skipped {
  std::uint64_t start;
  std::vector<std::byte> bytes;
  std::uint64_t served = 0;
};

// One pass over the data.
struct Pass {
  std::unique_ptr<Decompressor> decompressor;  // null once it has reached the end
  std::uint64_t position = 0;
  std::list<Skipped> skipped;

  std::uint64_t skipped_bytes() const {
    std::uint64_t bytes = 0;
    for (const Skipped& each : skipped) bytes += each.bytes.size();
    return bytes;
  }
};

// The passes that no thread is reading from. Those that have waited longest are dropped.
class IdlePasses {
 public:
  static IdlePasses& all() {
    static auto* const kPasses = new IdlePasses;  // it outlives tensors that are static
    return *kPasses;
  }

  std::optional<Pass> take(const void* owner) {
    const std::lock_guard lock(mutex_);
    const auto found = places_.find(owner);
    if (found == places_.end()) return std::nullopt;
    Pass pass = std::move(found->second->pass);
    drop(found->second);
    return pass;
  }

  // Those that are dropped die with the result, since their sources may come here too.
  std::vector<Pass> put(const void* owner, Pass pass) {
    const std::uint64_t memory = pass.skipped_bytes() + (pass.decompressor ? pass.decompressor->memory() : 0);
    const std::lock_guard lock(mutex_);
    places_[owner] = entries_.insert(entries_.end(), {owner, std::move(pass), memory});
    std::vector<Pass> dropped;
    for (memory_ += memory; memory_ > kMostIdleMemory && entries_.size() > 2; drop(entries_.begin()))
      dropped.push_back(std::move(entries_.front().pass));
    return dropped;
  }

 private:
  struct Entry {
    const void* owner;
    Pass pass;
    std::uint64_t memory;
  };

  void drop(std::list<Entry>::iterator entry) {
    memory_ -= entry->memory;
    places_.erase(entry->owner);
    entries_.erase(entry);
  }

  std::mutex mutex_;
  std::list<Entry> entries_;
  std::map<const void*, std::list<Entry>::iterator> places_;
  std::uint64_t memory_ = 0;
};

class Stream {
 public:
  Stream(Region source, std::uint64_t size, Codec codec)
      : source_(std::move(source)), size_(size), codec_(std::move(codec)) {}
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() { IdlePasses::all().take(this); }

  void read(std::uint64_t offset, std::span<std::byte> into) {
    if (into.empty()) return;
    const std::lock_guard lock(mutex_);
    if (cache_) return read_cache(offset, into);
    std::optional<Pass> pass = IdlePasses::all().take(this);
    was_dropped_ = was_dropped_ || (is_idle_ && !pass);
    is_idle_ = false;
    while (pass && !into.empty() && offset < pass->position) {
      const std::size_t count = read_skipped(*pass, offset, into);
      if (count == 0) pass.reset();
      offset += count;
      into = into.subspan(count);
    }
    if (!into.empty()) {
      if (!pass) {
        wasted_ += offset;
        if (wasted_ / 2 > size_) return read_cache(offset, into);
        pass = Pass{codec_(source_)};
      }
      skip_to(*pass, offset);
      decode(*pass, into);
    }
    is_idle_ = pass->decompressor || !pass->skipped.empty();
    if (is_idle_) IdlePasses::all().put(this, std::move(*pass));
  }

 private:
  static std::size_t read_skipped(Pass& pass, std::uint64_t offset, std::span<std::byte> into) {
    for (auto at = pass.skipped.begin(); at != pass.skipped.end(); ++at) {
      if (offset < at->start || offset - at->start >= at->bytes.size()) continue;
      const std::size_t count = std::min(into.size(), at->bytes.size() - (offset - at->start));
      std::memcpy(into.data(), &at->bytes[offset - at->start], count);
      at->served += count;
      if (at->served >= at->bytes.size()) pass.skipped.erase(at);
      return count;
    }
    return 0;
  }

  void skip_to(Pass& pass, std::uint64_t offset) const {
    while (pass.position < offset) {
      Skipped skipped{pass.position, std::vector<std::byte>(std::min(offset - pass.position, kChunkBytes))};
      decode(pass, skipped.bytes);
      pass.skipped.push_back(std::move(skipped));
      while (pass.skipped.size() > kMostSkips || pass.skipped_bytes() > kMostSkippedBytes)
        pass.skipped.pop_front();
    }
  }

  void decode(Pass& pass, std::span<std::byte> into) const {
    const std::size_t count = pass.decompressor->read(into);
    pass.position += count;
    if (count < into.size())
      throw Error("{}: decodes to {} of its {} bytes; it is corrupt", source_.name, pass.position, size_);
    if (pass.position < size_) return;
    if (std::array<std::byte, 1> more{}; pass.decompressor->read(more) > 0)
      throw Error("{}: decodes to more than its {} bytes; it is corrupt", source_.name, size_);
    pass.decompressor.reset();
  }

  void read_cache(std::uint64_t offset, std::span<std::byte> into) {
    if (!cache_) {
      cache_ = with_inflate_cache(source_, size_, [this](const auto& take) {
                 const std::unique_ptr<Decompressor> decompressor = codec_(source_);
                 std::vector<std::byte> buffer(kCacheStep);
                 for (std::size_t count = 0; (count = decompressor->read(buffer)) > 0;) {
                   if (!take(std::span(buffer).first(count))) return;
                 }
               }).read;
    }
    cache_(offset, into);
    // It was read in order, but beside too many others. Its disk space is not needed for the next tensor.
    if (was_dropped_ && offset + into.size() == size_) {
      cache_ = nullptr;
      wasted_ = 0;
      was_dropped_ = false;
    }
  }

  Region source_;
  std::uint64_t size_;
  Codec codec_;
  std::mutex mutex_;
  std::uint64_t wasted_ = 0;  // what new passes have decoded only to get to a read's offset
  bool is_idle_ = false, was_dropped_ = false;
  ByteReader cache_;
};

}  // namespace

Region decompressed(const Region& source, std::uint64_t size, Codec codec) {
  const auto stream = std::make_shared<Stream>(source, size, std::move(codec));
  return {source.name,
          [stream](std::uint64_t offset, std::span<std::byte> into) { stream->read(offset, into); }, size,
          source.multiplied};
}

}  // namespace ckptcheck
