#include "harness/formats/pickle/torch.h"

#include <algorithm>
#include <unordered_set>

#include "harness/formats/pickle/subclasses.h"
#include "harness/tree/error.h"
#include "harness/tree/layout.h"
#include "harness/tree/recode.h"

namespace ckptcheck::pickle {
namespace {

// A view with a stride of zero costs no space, but comparing it costs time.
constexpr std::uint64_t kLargestExpansion = std::uint64_t{4} << 30U;

struct TorchType {
  std::string_view name, storage;
  DType dtype;
};

using enum DType;
constexpr std::array<TorchType, 28> kTypes{{
    {"bool", "BoolStorage", kBool},
    {"uint8", "ByteStorage", kU8},
    {"int8", "CharStorage", kI8},
    {"uint16", "", kU16},
    {"int16", "ShortStorage", kI16},
    {"uint32", "", kU32},
    {"int32", "IntStorage", kI32},
    {"uint64", "", kU64},
    {"int64", "LongStorage", kI64},
    {"float8_e4m3fn", "", kF8E4M3},
    {"float8_e4m3fnuz", "", kF8E4M3Fnuz},
    {"float8_e5m2", "", kF8E5M2},
    {"float8_e5m2fnuz", "", kF8E5M2Fnuz},
    {"float8_e8m0fnu", "", kF8E8M0},
    {"float16", "HalfStorage", kF16},
    {"bfloat16", "BFloat16Storage", kBF16},
    {"float32", "FloatStorage", kF32},
    {"float64", "DoubleStorage", kF64},
    {"complex32", "", kC32},
    {"complex64", "ComplexFloatStorage", kC64},
    {"complex128", "ComplexDoubleStorage", kC128},
    {"qint8", "QInt8Storage", kI8},
    {"quint8", "QUInt8Storage", kU8},
    {"qint32", "QInt32Storage", kI32},
    {"", "QUInt4x2Storage", kU8},
    {"", "QUInt2x4Storage", kU8},
    {"", "UntypedStorage", kU8},
    {"", "_UntypedStorage", kU8},
}};

// The elements up to and including the last that a view reaches; nothing if that overflows or runs backwards.
std::optional<std::int64_t> reach_of(const Shape& shape, const Shape& strides, std::int64_t offset) {
  if (strides.size() != shape.size() || offset < 0) return std::nullopt;
  if (std::find(shape.begin(), shape.end(), 0) != shape.end()) return 0;
  std::int64_t reach = 1;
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    std::int64_t step = 0;
    if (strides[dim] < 0 || __builtin_mul_overflow(shape[dim] - 1, strides[dim], &step) ||
        __builtin_add_overflow(reach, step, &reach)) {
      return std::nullopt;
    }
  }
  return __builtin_add_overflow(reach, offset, &reach) ? std::nullopt : std::optional(reach);
}

Parts itself(Tensor tensor) { return {{"", Leaf(std::move(tensor))}}; }

void mark_valueless(Tensor& tensor, const std::string& file, std::string_view how) {
  tensor.has_values = false;
  tensor.read = [file, how](std::uint64_t, std::span<std::byte>) {
    throw Error("{}: a tensor was saved {}, so it has no values", file, how);
  };
}

// What was set on a tensor: its __dict__, that and its slots, or what its own __getstate__ gave.
void add_attributes(Parts& parts, const Object& state) {
  const auto is_table = [](const Object* each) {
    return each->kind == Object::Kind::kDict || each->is_none();
  };
  const std::vector<const Object*> tables = state.items.size() == 2 ? state.items : std::vector{&state};
  if (!std::all_of(tables.begin(), tables.end(), is_table)) return parts.push_back({"__state__", &state});
  for (const Object* table : tables) {
    if (!table->entries.empty()) parts.push_back({"", table});
  }
}

class Torch {
 public:
  Torch(const Pickle& pickle, Storages storages) : pickle_(pickle), storages_(std::move(storages)) {}

  std::optional<Parts> operator()(const Object& object) {
    if (auto whole = storage(object)) return itself(in_host_order(*whole, whole->dtype));
    const std::string_view name = object.kind == Object::Kind::kCall ? object.name() : "";
    if (name == "torch._tensor._rebuild_from_type_v2") return subclass(object);
    constexpr std::string_view kPrefix = "torch._utils._rebuild_";
    if (!name.starts_with(kPrefix)) return std::nullopt;
    const std::string_view what = name.substr(kPrefix.size());
    if (what == "parameter_with_state") {
      Parts parts{{"", &object.argument(0)}};
      add_attributes(parts, object.argument(3));
      return parts;
    }
    if (what.starts_with("parameter") || what.starts_with("device_tensor_from_") || what == "xla_tensor")
      return Parts{{"", &object.argument(0)}};
    if (what == "tensor" || what == "tensor_v2") return tensor(object, std::nullopt, 6);
    if (what == "tensor_v3") {
      const auto dtype = torch_dtype(object.argument(6).name());
      return dtype ? tensor(object, dtype, 7) : std::nullopt;
    }
    if (what == "meta_tensor_no_storage") return meta_tensor(object, 0, "from the meta device");
    if (what == "wrapper_subclass" && object.argument(0).name().ends_with(".FakeTensor"))
      return meta_tensor(object, 1, "as a FakeTensor");
    return what == "qtensor" ? quantised(object) : std::nullopt;
  }

 private:
  // The whole of a storage, in the file's byte order.
  std::optional<Tensor> storage(const Object& object) {
    if (object.calls("torch.storage._load_from_bytes") && storages_.open_embedded) {
      const auto bytes = pickle_.bytes_of(object.argument(0));
      if (!bytes) return std::nullopt;
      if (!embedded_.contains(&object)) {
        // Each has bytes of its own, or the same ones could be parsed again without end.
        if (embedded_bytes_ += bytes->size; embedded_bytes_ > pickle_.file.size + kChunkBytes)
          throw Malformed("its shared references multiply into more storages than our limit");
        embedded_.emplace(&object, storages_.open_embedded(*bytes));
      }
      return embedded_.at(&object);
    }
    const auto id = storages_.find ? storage_id(object) : std::nullopt;
    if (!id) return std::nullopt;
    const Region bytes = storages_.find(id->key);
    Tensor whole{id->dtype, {id->elements}, bytes.read};
    if (checked_byte_size(whole.dtype, whole.shape) != bytes.size) {
      throw Malformed(fmt::format("storage {} should be {}, but has {} bytes; the file is corrupt", id->key,
                                  whole.show(), bytes.size));
    }
    whole.storage.id = ids_.try_emplace(id->key, Storage::new_id()).first->second;
    whole.has_values = !storages_.is_unwritten || !storages_.is_unwritten(id->key);
    // Before PyTorch 0.4 a storage could be a part of another: (key, offset, size).
    if (const Object& parts = *object.arguments; parts.items.size() > 5 && !parts.at(5).is_none())
      return view(whole, whole.dtype, {parts.at(5).at(2).integer()}, {1}, parts.at(5).at(1).integer());
    return whole;
  }

  Tensor in_host_order(Tensor whole, DType dtype) const {
    if (storages_.big_endian) whole.read = byte_swapped(whole.read, dtype);
    return whole;
  }

  static Tensor view(const Tensor& whole, DType dtype, const Shape& shape, const Shape& strides,
                     std::int64_t offset) {
    const auto size = checked_byte_size(dtype, shape);
    const auto reach = size ? reach_of(shape, strides, offset) : std::nullopt;
    if (!reach || static_cast<std::uint64_t>(*reach) > whole.byte_size() / size_of(dtype)) {
      throw Malformed(fmt::format(
          "{}{} with strides {} from element {} does not fit in its storage of {} bytes; the file is corrupt",
          name_of(dtype), show_shape(shape), show_shape(strides), offset, whole.byte_size()));
    }
    if (*size > std::max(whole.byte_size(), kLargestExpansion)) {
      throw Malformed(fmt::format("expands {} to {}; our limit is {}", show_bytes(whole.byte_size()),
                                  show_bytes(*size), show_bytes(kLargestExpansion)));
    }
    Tensor tensor = strided(whole.read, dtype, shape, strides, *size > 0 ? offset : 0);
    tensor.storage = {whole.byte_size() > 0 ? whole.storage.id : 0, strides};
    tensor.storage.view.push_back(offset);
    return tensor;
  }

  std::optional<Parts> tensor(const Object& call, std::optional<DType> stated, std::size_t flags_at) {
    const auto whole = storage(call.argument(0));
    if (!whole) return std::nullopt;
    const bool packed = stated && is_packed(*stated);
    const DType dtype = packed ? kU8 : stated.value_or(whole->dtype);
    Tensor result = view(in_host_order(*whole, dtype), dtype, call.argument(2).shape(),
                         call.argument(3).shape(), call.argument(1).integer());
    const auto flag = [&](std::string_view name) {
      const Object* found = flags_at < call.argument_count() ? call.argument(flags_at).find(name) : nullptr;
      return found != nullptr && found->is_true();
    };
    if (flag("neg") || flag("conj")) {
      result.read = negated(result, flag("neg"), flag("neg") != flag("conj")).read;
      result.storage.view.insert(result.storage.view.end(), {flag("neg") ? 1 : 0, flag("conj") ? 1 : 0});
    }
    if (packed) {
      if (result.shape.empty()) result.shape = {1};
      result.dtype = *stated;
      result.shape.back() *= static_cast<std::int64_t>(block_of(*stated));
    }
    if (!whole->has_values) mark_valueless(result, pickle_.file.name, "under skip_data");
    return itself(std::move(result));
  }

  // It has a type and a shape, which is enough for the target of a classification.
  std::optional<Parts> meta_tensor(const Object& call, std::size_t dtype_at, std::string_view how) const {
    const auto dtype = torch_dtype(call.argument(dtype_at).name());
    const Shape shape = call.argument(dtype_at + 1).shape();
    if (!dtype || is_packed(*dtype) || !checked_byte_size(*dtype, shape)) return std::nullopt;
    Tensor tensor{*dtype, shape};
    mark_valueless(tensor, pickle_.file.name, how);
    return itself(tensor);
  }

  // The whole numbers, and beside them the scale and the zero point. Sub-byte types stay inert.
  std::optional<Parts> quantised(const Object& call) {
    const Object& id = call.argument(0);
    if (storage_id(id) && id.arguments->at(1).name().find('x') != std::string_view::npos) return std::nullopt;
    auto parts = tensor(call, std::nullopt, call.argument_count());
    if (parts) parts->push_back({"quantizer", &call.argument(4)});
    return parts;
  }

  std::optional<Parts> subclass(const Object& call) {
    const Object inner{
        .kind = Object::Kind::kCall, .callee = &call.argument(0), .arguments = &call.argument(2)};
    if (inner.name() == call.name()) return std::nullopt;
    if (auto parts = (*this)(inner)) {
      add_attributes(*parts, call.argument(3));
      return parts;
    }
    if (auto parts = parts_of_wrapper(call, [this](const Object& each) { return (*this)(each); })) {
      reach_storages(call.argument(3));
      return parts;
    }
    return Parts{
        {"", &call.argument(3)}, {"__class__", &call.argument(1)}, {"__arguments__", &call.argument(2)}};
  }

  // The ranks of a DTensor's mesh get no key, but they are no stray members of the archive either.
  void reach_storages(const Object& state) {
    for (std::vector left{&state}; !left.empty();) {
      const Object* object = left.back();
      left.pop_back();
      if (object == nullptr || object->kind == Object::Kind::kScalar || !reached_.insert(object).second)
        continue;
      if (const auto id = storages_.find ? storage_id(*object) : std::nullopt) storages_.find(id->key);
      left.insert(left.end(), {object->arguments, object->state});
      left.insert(left.end(), object->items.begin(), object->items.end());
      for (const auto& [key, value] : object->entries) left.push_back(value);
    }
  }

  const Pickle& pickle_;
  Storages storages_;
  std::map<std::string, std::uint64_t> ids_;
  std::map<const Object*, Tensor> embedded_;
  std::unordered_set<const Object*> reached_;
  std::uint64_t embedded_bytes_ = 0;
};

}  // namespace

std::optional<StorageId> storage_id(const Object& object) {
  if (object.kind != Object::Kind::kPersistent) return std::nullopt;
  const Object& id = *object.arguments;
  if (id.items.empty() || id.at(0).value != Value("storage")) return std::nullopt;
  const std::string_view name = id.at(1).name();
  for (const TorchType& type : kTypes) {
    if (type.storage.empty() || name.substr(name.rfind('.') + 1) != type.storage) continue;
    return StorageId{id.at(2).is_string() ? id.at(2).string() : id.at(2).value.show(), type.dtype,
                     id.at(4).integer()};
  }
  throw Malformed(fmt::format("\"{}\" is not a storage class that we know", name));
}

std::optional<DType> torch_dtype(std::string_view global) {
  if (global == "torch.float4_e2m1fn_x2") return dtype_named("F4");
  for (const TorchType& type : kTypes) {
    if (!type.name.empty() && global == fmt::format("torch.{}", type.name)) return type.dtype;
  }
  return std::nullopt;
}

Rebuilder torch_rebuilder(const Pickle& pickle, Storages storages) {
  return Torch(pickle, std::move(storages));
}

}  // namespace ckptcheck::pickle
