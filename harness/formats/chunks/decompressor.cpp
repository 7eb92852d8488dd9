#include "harness/formats/chunks/decompressor.h"

#include <blosc.h>
#include <zlib.h>
#include <zstd.h>

#include <cstring>

#include "harness/tree/error.h"
#include "harness/tree/packed.h"

namespace ckptcheck {
namespace {

[[noreturn]] void fail(const Region& source, std::string_view format, std::string_view cause) {
  throw Error("{}: the {} data is truncated or corrupt: {}", source.name, format, cause);
}

// The source, a buffer at a time.
class Input {
 public:
  static constexpr std::uint64_t kBytes = std::uint64_t{256} << 10U;

  explicit Input(Region source) : source_(std::move(source)) {}

  const Region& source() const { return source_; }
  bool is_spent() const { return position_ == source_.size; }

  std::span<std::byte> next() {
    buffer_.resize(std::min(kBytes, source_.size - position_));
    if (!buffer_.empty()) source_.read(position_, buffer_);
    position_ += buffer_.size();
    return buffer_;
  }

 private:
  Region source_;
  std::uint64_t position_ = 0;
  std::vector<std::byte> buffer_;
};

class Zstd : public Decompressor {
 public:
  explicit Zstd(const Region& source) : input_(source) {
    if (!stream_) throw std::bad_alloc();
  }

  std::size_t read(std::span<std::byte> into) override {
    ZSTD_outBuffer out{into.data(), into.size(), 0};
    while (out.pos < out.size) {
      if (in_.pos == in_.size) {
        if (input_.is_spent() && is_between_frames_) break;
        const std::span<std::byte> bytes = input_.next();
        in_ = {bytes.data(), bytes.size(), 0};
      }
      const std::size_t before = out.pos;
      const std::size_t result = ZSTD_decompressStream(stream_.get(), &out, &in_);
      if (ZSTD_isError(result) != 0) fail(input_.source(), "Zstandard", ZSTD_getErrorName(result));
      is_between_frames_ = result == 0;
      if (in_.size == 0 && out.pos == before && !is_between_frames_)
        fail(input_.source(), "Zstandard", "it ends early");
    }
    return out.pos;
  }

  std::size_t memory() const override { return ZSTD_sizeof_DStream(stream_.get()) + in_.size; }

 private:
  Input input_;
  std::unique_ptr<ZSTD_DStream, std::size_t (*)(ZSTD_DStream*)> stream_{ZSTD_createDStream(),
                                                                        ZSTD_freeDStream};
  ZSTD_inBuffer in_{};
  bool is_between_frames_ = false;
};

class Zlib : public Decompressor {
 public:
  explicit Zlib(const Region& source) : input_(source) {
    constexpr int kEitherHeader = 32;
    if (inflateInit2(&stream_, MAX_WBITS + kEitherHeader) != Z_OK) throw std::bad_alloc();
  }
  Zlib(const Zlib&) = delete;
  Zlib& operator=(const Zlib&) = delete;
  ~Zlib() override { inflateEnd(&stream_); }

  std::size_t read(std::span<std::byte> into) override {
    std::size_t done = 0;
    while (done < into.size() && !has_ended_) {
      if (stream_.avail_in == 0) {
        const std::span<std::byte> bytes = input_.next();
        stream_.next_in = reinterpret_cast<Bytef*>(bytes.data());
        stream_.avail_in = bytes.size();
      }
      const std::size_t count = std::min(into.size() - done, kChunkBytes);
      stream_.next_out = reinterpret_cast<Bytef*>(&into[done]);
      stream_.avail_out = count;
      const int result = inflate(&stream_, Z_NO_FLUSH);
      if (result != Z_OK && result != Z_STREAM_END)
        fail(input_.source(), "deflated", stream_.msg != nullptr ? stream_.msg : "it ends early");
      has_ended_ = result == Z_STREAM_END;
      done += count - stream_.avail_out;
    }
    return done;
  }

  std::size_t memory() const override { return Input::kBytes + (std::size_t{2} << unsigned{MAX_WBITS}); }

 private:
  Input input_;
  z_stream stream_{};
  bool has_ended_ = false;
};

// For a format whose blocks can only be decoded whole.
class Blockwise : public Decompressor {
 public:
  std::size_t read(std::span<std::byte> into) override {
    std::size_t done = 0;
    while (done < into.size()) {
      if (used_ == block_.size()) {
        block_ = next_block();
        used_ = 0;
        if (block_.empty()) break;
      }
      const std::size_t count = std::min(into.size() - done, block_.size() - used_);
      std::memcpy(&into[done], &block_[used_], count);
      done += count;
      used_ += count;
    }
    return done;
  }

  std::size_t memory() const override { return block_.capacity(); }

 private:
  virtual std::string next_block() = 0;  // empty at the end

  std::string block_;
  std::size_t used_ = 0;
};

// The library wants a whole frame in memory, so each block is handed to it as a frame of its own.
class Blosc : public Blockwise {
 public:
  explicit Blosc(Region source)
      : source_(std::move(source)), header_(source_.text(0, BLOSC_MIN_HEADER_LENGTH, "a Blosc header")) {
    if (word(header_, kStoredSize) != source_.size || word(header_, kBlockSize) == 0)
      fail(source_, "Blosc", "its header gives other sizes than it has");
    if (word(header_, kBlockSize) > kLargestWholeBlock)
      throw Error("{}: has Blosc blocks of {}; our limit is {}", source_.name,
                  show_bytes(word(header_, kBlockSize)), show_bytes(kLargestWholeBlock));
  }

 private:
  // The places of the header's words. The offset of each block follows them.
  static constexpr std::size_t kSize = 1, kBlockSize = 2, kStoredSize = 3, kOffsets = 4;

  static std::uint64_t word(const std::string& bytes, std::size_t index) {
    return load<std::uint32_t>(std::as_bytes(std::span(bytes)).data(), index);
  }
  static void set_word(std::string& bytes, std::size_t index, std::uint32_t value) {
    std::memcpy(&bytes[index * sizeof value], &value, sizeof value);
  }

  std::string next_block() override {
    const std::uint64_t block = word(header_, kBlockSize);
    const std::uint64_t count = std::min(block, word(header_, kSize) - done_);
    const std::uint64_t first = std::exchange(done_, done_ + count);
    if (count == 0) return "";
    if ((static_cast<unsigned char>(header_[2]) & unsigned{BLOSC_MEMCPYED}) != 0)
      return source_.text(header_.size() + first, count, "a Blosc block");

    const std::string offset = source_.text((kOffsets + first / block) * 4, 4, "a Blosc block's offset");
    const std::uint64_t start = std::min(word(offset, 0), source_.size);
    const std::uint64_t most = block + std::uint64_t{4} * BLOSC_MAX_TYPESIZE;
    std::string frame = header_ + offset + source_.text(start, std::min(most, source_.size - start), "");
    set_word(frame, kSize, count);
    set_word(frame, kStoredSize, frame.size());
    set_word(frame, kOffsets, header_.size() + offset.size());
    std::string bytes(block, '\0');
    if (std::cmp_not_equal(blosc_decompress_ctx(frame.data(), bytes.data(), bytes.size(), 1), count))
      fail(source_, "Blosc", "a block does not decode");
    bytes.resize(count);
    return bytes;
  }

  Region source_;
  std::string header_;
  std::uint64_t done_ = 0;
};

class Unshuffler : public Blockwise {
 public:
  Unshuffler(Region source, std::size_t width) : source_(std::move(source)), width_(width) {}

 private:
  std::string next_block() override {
    if (std::exchange(is_done_, true)) return "";
    const std::string planes = source_.start(source_.size);
    std::string bytes = planes;
    const std::size_t count = planes.size() / width_;
    for (std::size_t plane = 0; plane < width_; ++plane) {
      for (std::size_t i = 0; i < count; ++i) bytes[i * width_ + plane] = planes[plane * count + i];
    }
    return bytes;
  }

  Region source_;
  std::size_t width_;
  bool is_done_ = false;
};

}  // namespace

std::unique_ptr<Decompressor> zstd_decompressor(const Region& source) {
  return std::make_unique<Zstd>(source);
}

std::unique_ptr<Decompressor> zlib_decompressor(const Region& source) {
  return std::make_unique<Zlib>(source);
}

std::unique_ptr<Decompressor> blosc_decompressor(const Region& source) {
  return std::make_unique<Blosc>(source);
}

Codec unshuffler(std::size_t width) {
  return [width](const Region& source) { return std::make_unique<Unshuffler>(source, width); };
}

}  // namespace ckptcheck
