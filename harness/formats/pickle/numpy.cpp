#include "harness/formats/pickle/numpy.h"

#include <algorithm>
#include <numeric>

#include "harness/tree/error.h"
#include "harness/tree/layout.h"
#include "harness/tree/packed.h"
#include "harness/tree/recode.h"

namespace ckptcheck::pickle {
namespace {

constexpr std::string_view kByteOrders = "<>|=";

// JAX's types from ml_dtypes are pickled as their classes.
std::string code_of(const Object& dtype) {
  if (!dtype.calls("numpy.dtype")) return "";
  const Object& first = dtype.argument(0);
  if (!first.is_string()) return std::string(first.name());
  return (dtype.state != nullptr ? dtype.state->at(1).string() : "") + first.string();
}

bool holds_objects(std::string_view code) { return code.starts_with("|O"); }

Value number_in(const Tensor& tensor) {
  const std::vector<std::byte> bytes = tensor.bytes();
  if (tensor.dtype == DType::kU64) return Value::of_unsigned(load<std::uint64_t>(bytes.data()));
  if (tensor.dtype == DType::kI64) return load<std::int64_t>(bytes.data());
  const std::vector<double> numbers = tensor.numbers();
  if (numbers.size() == 2) return fmt::format("builtins.complex({}, {})", numbers[0], numbers[1]);
  if (tensor.dtype == DType::kBool) return numbers[0] != 0;
  return is_floating(tensor.dtype) ? Value(numbers[0]) : Value(static_cast<std::int64_t>(numbers[0]));
}

class Numpy {
 public:
  explicit Numpy(const Pickle& pickle) : pickle_(pickle) {}

  std::optional<Parts> operator()(const Object& call) {
    if (call.calls("numpy._core.multiarray._reconstruct") && call.state != nullptr) return from_state(call);
    if (call.calls("numpy._core.numeric._frombuffer")) return from_buffer(call);
    if (call.calls("numpy._core.multiarray.scalar")) return scalar(call);
    if (!call.calls("numpy.dtype") || !numpy_dtype(code_of(call))) return std::nullopt;
    return Parts{{"", Leaf(Value(fmt::format("numpy.dtype({})", code_of(call))))}};
  }

 private:
  std::optional<Parts> from_state(const Object& call) {
    const Object& state = *call.state;
    if (state.items.size() != 5) return std::nullopt;
    const Shape shape = state.at(1).shape();
    if (!holds_objects(code_of(state.at(2))))
      return array(call, state.at(4), state.at(2), shape, numpy_strides(shape, state.at(3).is_true()));
    if (shape.empty()) return Parts{{"", &state.at(4).at(0)}};
    Parts parts{{"", &state.at(4)}};
    if (shape.size() > 1) parts.push_back({"__shape__", &state.at(1)});
    return parts;
  }

  std::optional<Parts> from_buffer(const Object& call) {
    const Shape stored = call.argument(2).shape();
    const Shape steps = numpy_strides(stored, call.argument(3).string() == "F");
    Shape plain(stored.size());
    std::iota(plain.begin(), plain.end(), 0);
    const Shape axes =
        call.argument_count() > 4 && !call.argument(4).is_none() ? call.argument(4).shape() : plain;
    if (!std::is_permutation(axes.begin(), axes.end(), plain.begin(), plain.end()))
      throw Malformed("an array's order of axes does not fit its shape");
    Shape shape;
    Shape strides;
    for (const std::int64_t axis : axes) {
      shape.push_back(stored[axis]);
      strides.push_back(steps[axis]);
    }
    return array(call, call.argument(0), call.argument(1), shape, strides);
  }

  // Records that hold objects have no bytes, and stay inert.
  std::optional<Parts> array(const Object& call, const Object& bytes, const Object& dtype, const Shape& shape,
                             const Shape& strides) {
    const std::string code = code_of(dtype);
    const auto known = numpy_dtype(code);
    const auto data = pickle_.bytes_of(bytes, known ? checked_byte_size(*known, shape) : std::nullopt);
    if (!data) return std::nullopt;
    Tensor tensor = numpy_array(*data, code, shape, strides);
    tensor.storage.id = storages_.try_emplace(&call, Storage::new_id()).first->second;
    Parts parts{{"", Leaf(std::move(tensor))}};
    if (!known) parts.push_back({"__dtype__", &dtype});
    return parts;
  }

  std::optional<Parts> scalar(const Object& call) const {
    const std::string code = code_of(call.argument(0));
    const auto data = call.argument_count() == 2 ? pickle_.bytes_of(call.argument(1)) : std::nullopt;
    if (data && numpy_dtype(code)) return Parts{{"", Leaf(number_in(numpy_array(*data, code, {}, {})))}};
    if (!data || !code.starts_with("<U")) return std::nullopt;
    std::string text;
    for (Cursor points(*data, 0, "a string"); points.left() > 0;) text += utf8_of(points.number<char32_t>());
    return Parts{{"", Leaf(Value(text))}};
  }

  const Pickle& pickle_;
  std::map<const Object*, std::uint64_t> storages_;
};

}  // namespace

Rebuilder numpy_rebuilder(const Pickle& pickle) { return Numpy(pickle); }

std::optional<DType> numpy_dtype(std::string_view code) {
  using enum DType;
  static const std::map<std::string_view, DType> kTypes{{"b1", kBool},
                                                        {"u1", kU8},
                                                        {"i1", kI8},
                                                        {"u2", kU16},
                                                        {"i2", kI16},
                                                        {"u4", kU32},
                                                        {"i4", kI32},
                                                        {"u8", kU64},
                                                        {"i8", kI64},
                                                        {"f2", kF16},
                                                        {"f4", kF32},
                                                        {"f8", kF64},
                                                        {"c8", kC64},
                                                        {"c16", kC128},
                                                        {"ml_dtypes.bfloat16", kBF16},
                                                        {"ml_dtypes.float8_e4m3fn", kF8E4M3},
                                                        {"ml_dtypes.float8_e5m2", kF8E5M2}};
  const auto found = kTypes.find(code.substr(code.find_first_of(kByteOrders) == 0 ? 1 : 0));
  return found != kTypes.end() ? std::optional(found->second) : std::nullopt;
}

Shape numpy_strides(const Shape& shape, bool fortran) {
  if (!checked_byte_size(DType::kC128, shape))
    throw Malformed(fmt::format("the shape {} is not a size", show_shape(shape)));
  if (!fortran) return row_major_strides(shape);
  const Shape backwards = row_major_strides({shape.rbegin(), shape.rend()});
  return {backwards.rbegin(), backwards.rend()};
}

Tensor numpy_array(const Region& data, std::string_view code, Shape shape, Shape strides) {
  const auto known = numpy_dtype(code);
  const DType dtype = known.value_or(DType::kU8);
  if (!known) {
    const auto width =
        static_cast<std::int64_t>(data.size / std::max<std::uint64_t>(1, Tensor{dtype, shape}.elements()));
    for (std::int64_t& stride : strides)
      stride = data.size > 0 && Tensor{dtype, shape}.elements() > 0 ? stride * width : 0;
    shape.push_back(width);
    strides.push_back(1);
  }
  if (checked_byte_size(dtype, shape) != data.size) {
    throw Malformed(fmt::format("an array of {}{} has {} bytes; the file is truncated or corrupt",
                                name_of(dtype), show_shape(shape), data.size));
  }
  return strided(code.starts_with('>') ? byte_swapped(data.read, dtype) : data.read, dtype, shape, strides,
                 0);
}

}  // namespace ckptcheck::pickle
