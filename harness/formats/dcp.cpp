#include "harness/formats/dcp.h"

#include <memory>
#include <mutex>
#include <set>
#include <tuple>
#include <utility>

#include "harness/formats/crc.h"
#include "harness/formats/open.h"
#include "harness/formats/pickle/torch.h"
#include "harness/formats/quantised.h"
#include "harness/formats/ranks/merge.h"
#include "harness/tree/assemble.h"

namespace ckptcheck {
namespace {

using pickle::Malformed;
using pickle::Object;

// Each range of a data file is a whole torch.save file.
Checkpoint open_range(const Region& range) {
  if (!range.start(4).starts_with("PK"))
    throw Error("{}: this is not what torch.save writes; the file is corrupt", range.name);
  return read_archive(range);
}

[[noreturn]] void refuse_chunk(const Region& range, const std::string& found, const Tensor& wanted) {
  throw Error("{}: holds {}, but {} says {}; the file is corrupt", range.name, found, kDcpMetadata,
              wanted.show());
}

// One chunk of a tensor. Its archive is opened when it is first read.
class LazyChunk {
 public:
  LazyChunk(Region range, DType dtype, Shape elements)
      : range_(std::move(range)), dtype_(dtype), elements_(std::move(elements)) {}

  void read(std::uint64_t offset, std::span<std::byte> into) {
    {
      const std::lock_guard lock(mutex_);
      if (!read_) open();
    }
    read_(offset, into);
  }

  void check() {
    std::unique_lock lock(mutex_);
    const std::vector<IntegrityCheck> checks =
        checks_.empty() ? open_range(range_).checks : std::exchange(checks_, {});
    lock.unlock();
    for (const IntegrityCheck& each : checks) each.run();
  }

 private:
  void open() {
    Checkpoint chunk = open_range(range_);
    const Tensor* tensor = find_tensor(chunk.tree, "");
    if (tensor == nullptr || tensor->dtype != dtype_ || tensor->shape != elements_)
      refuse_chunk(range_, tensor != nullptr ? tensor->show() : "no tensor", {dtype_, elements_});
    if (chunk.tree.contains(kStoredClass))
      throw UnreadFormat(range_.name, "a tensor subclass that has the length of a plain tensor beside it");
    read_ = tensor->read;
    if (!CrcsWhileReading::is_on()) return;
    // Only the check of the values has anything to gain from waiting, and a checkpoint may have very many
    // chunks.
    for (IntegrityCheck& each : chunk.checks) {
      each.bytes < tensor->byte_size() ? each.run() : checks_.push_back(std::move(each));
    }
  }

  Region range_;
  DType dtype_;
  Shape elements_;
  std::mutex mutex_;
  ByteReader read_;
  std::vector<IntegrityCheck> checks_;  // that know what has been read
};

// Of a packed type, the chunk is its bytes.
std::pair<Tensor, IntegrityCheck> lazy_chunk(const Region& range, DType dtype, const Shape& shape) {
  Shape elements = shape;
  if (is_packed(dtype) && !shape.empty()) elements.back() *= static_cast<std::int64_t>(block_of(dtype));
  const auto chunk = std::make_shared<LazyChunk>(range, dtype, std::move(elements));
  return {{is_packed(dtype) ? DType::kU8 : dtype, shape,
           [chunk](std::uint64_t offset, std::span<std::byte> into) { chunk->read(offset, into); }},
          {range.size, [chunk] { chunk->check(); }}};
}

class Reader {
 public:
  explicit Reader(fs::path folder) : folder_(std::move(folder)) {}

  Checkpoint read() {
    const Region file = Region::of_file(folder_ / kDcpMetadata);
    require_content(file);
    result_.files.push_back({std::string(kDcpMetadata), "DCP metadata", file.size});
    const pickle::Pickle metadata = pickle::parse(file, 0);
    chunks_left_ = metadata.objects.size();
    std::string key = "the pickle";
    try {
      for (const auto& [index, place] : metadata.root->field("storage_data").entries) {
        data_file(place->field("relative_path").string());  // also if it holds only empty chunks
        const Object* offset = index->find("offset");
        places_[{index->field("fqn").string(),
                 offset != nullptr && !offset->is_none() ? offset->shape() : Shape{}}] = place;
      }
      for (const auto& [name, entry] : metadata.root->field("state_dict_metadata").entries) {
        key = name->string();
        if (entry->name().ends_with(".BytesStorageMetadata")) {
          result_.take(open_range(range_of(key, {})), key, "");
        } else {
          add_tensor(key, *entry);
        }
      }
    } catch (const Malformed& error) {
      throw Error("{}: {}: {}; the checkpoint is incomplete or corrupt", file.name, key, error.what());
    }
    for (CheckpointFile& each : std::span(result_.files).subspan(1))
      each.has_checksums = has_crcs_.value_or(false);
    result_.require_proportionate();
    return std::move(result_);
  }

 private:
  const Region& data_file(const std::string& name) {
    if (const auto found = files_.find(name); found != files_.end()) return found->second;
    const Region file = Region::of_file(named_file(folder_ / kDcpMetadata, name));
    require_content(file);
    if (name.ends_with(".distcp") && !file.start(2).starts_with("PK") && file.start(9).ends_with('{'))
      throw UnreadFormat(folder_.string(), "a distributed checkpoint in the safetensors serialisation");
    result_.files.push_back({fs::path(name).lexically_normal().generic_string(), "DCP data", file.size});
    return files_[name] = file;
  }

  Region range_of(const std::string& key, const Shape& start) {
    const auto found = places_.find({key, start});
    if (found == places_.end())
      throw Malformed(fmt::format("no file holds the chunk at {}", show_shape(start)));
    const Object& place = *found->second;
    if (const Object* encodings = place.find("transform_descriptors");
        encodings != nullptr && !encodings->items.empty()) {
      throw UnreadFormat(folder_.string(),
                         fmt::format("a distributed checkpoint encoded with {}", encodings->at(0).string()));
    }
    const std::int64_t offset = place.field("offset").integer();
    Region range =
        data_file(place.field("relative_path").string()).part(offset, place.field("length").integer(), key);
    range.name = fmt::format("{}: {} (from byte {})", range.name, key, offset);
    return range;
  }

  // Only a chunk's own pickle shows that it is a subclass. One that is as long as a plain chunk of its type
  // and shape is taken for plain, so that few need a read.
  bool is_subclass(const Region& range, DType dtype, const Shape& sizes) {
    if (plain_.contains({dtype, sizes, range.size})) return false;
    if (range.start(512).find("_rebuild_wrapper_subclass") != std::string::npos) return true;
    plain_.emplace(dtype, sizes, range.size);
    return false;
  }

  void add_tensor(const std::string& key, const Object& entry) {
    const Object& properties = entry.field("properties");
    const bool is_tuple = properties.state != nullptr && properties.state->kind == Object::Kind::kList;
    const std::string_view type = (is_tuple ? properties.state->at(0) : properties.field("dtype")).name();
    const auto dtype = pickle::torch_dtype(type);
    if (!dtype)
      throw UnreadFormat(folder_.string(), fmt::format("a distributed checkpoint with tensors of {}", type));
    std::vector<Chunk> chunks;
    std::vector<StoredChunk> stored;
    bool is_decoded = true;
    for (const Object* chunk : entry.field("chunks").items) {
      if (chunks_left_-- == 0) throw Malformed("tensors share their lists of chunks");
      const Shape start = chunk->field("offsets").shape();
      const Shape sizes = chunk->field("sizes").shape();
      if (!checked_byte_size(DType::kC128, sizes))
        throw Malformed(fmt::format("{} is not a size", show_shape(sizes)));
      if (Tensor{*dtype, sizes}.elements() == 0) continue;
      const Region range = range_of(key, start);
      if (is_subclass(range, *dtype, sizes)) {
        Checkpoint opened = open_range(range);
        const Tensor* values = find_tensor(opened.tree, "");
        const auto tensor = values != nullptr ? *values : undecoded_tensor(opened.tree, "");
        if (!tensor || tensor->dtype != *dtype || tensor->shape != sizes)
          refuse_chunk(range, tensor ? tensor->show() : "no tensor", {*dtype, sizes});
        is_decoded = is_decoded && values != nullptr;
        chunks.push_back({start, *tensor});
        stored.push_back({start, take_branch(opened.tree, std::string(kStoredEntry))});
        if (!has_crcs_) has_crcs_ = !opened.checks.empty();
        std::ranges::move(opened.checks, back_inserter(result_.checks));
        continue;
      }
      auto [tensor, check] = lazy_chunk(range, *dtype, sizes);
      chunks.push_back({start, std::move(tensor)});
      if (!has_crcs_) has_crcs_ = !open_range(range).checks.empty();
      if (*has_crcs_) result_.checks.push_back(std::move(check));
    }
    try {
      if (!is_decoded && stored.size() < chunks.size())
        throw Error("only some of its chunks are of a subclass");
      Tensor whole =
          assembled(is_packed(*dtype) ? DType::kU8 : *dtype, entry.field("size").shape(), std::move(chunks));
      if (is_packed(*dtype) && !whole.shape.empty()) {
        whole.dtype = *dtype;
        whole.shape.back() *= static_cast<std::int64_t>(block_of(*dtype));
      }
      add_distinct(result_.tree, key, is_decoded ? Leaf(whole) : Leaf(Value(whole.show())));
    } catch (const Error& error) {
      throw Malformed(error.what());
    }
    result_.take({.tree = joined_attributes(std::move(stored))}, join_key(key, kStoredEntry), "");
  }

  fs::path folder_;
  Checkpoint result_{.format = "torch.distributed.checkpoint", .joins_with_dots = true};
  std::map<std::pair<std::string, Shape>, const Object*> places_;
  std::map<std::string, Region> files_;
  std::set<std::tuple<DType, Shape, std::uint64_t>> plain_;
  std::size_t chunks_left_ = 0;   // each is an object of its own
  std::optional<bool> has_crcs_;  // a setting of the whole save, so the first chunk tells
};

}  // namespace

Checkpoint read_dcp(const fs::path& folder) { return Reader(folder).read(); }

}  // namespace ckptcheck
