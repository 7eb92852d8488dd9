#include "harness/formats/pickle/subclasses.h"
#include "harness/tree/dequantise.h"
#include "harness/tree/recode.h"

// These repeat torchao's arithmetic with its roundings, so they give its bits.
namespace ckptcheck::pickle {
namespace {

using enum DType;

// PyTorch computes with two different floating types in F32.
DType promoted(DType a, DType b) { return a == b ? a : a == kF64 || b == kF64 ? kF64 : kF32; }

class Attributes {
 public:
  explicit Attributes(Wrapper wrapper) : wrapper_(std::move(wrapper)), holder_{.state = wrapper_.state} {}

  const Shape& shape() const { return wrapper_.logical.shape; }
  DType dtype() const { return wrapper_.logical.dtype; }
  const Wrapper& wrapper() const { return wrapper_; }

  const Object& operator[](std::string_view name) const { return holder_.field(name); }
  bool has(std::string_view name) const { return holder_.find(name) != nullptr && !(*this)[name].is_none(); }
  Tensor tensor(std::string_view name) const { return wrapper_.tensor_of((*this)[name]); }
  Attributes inner(std::string_view name) const { return Attributes(wrapper_.wrapper_of((*this)[name])); }

  // One with the wrapper's own shape.
  Tensor codes(std::string_view name) const {
    Tensor found = tensor(name);
    require(found.shape == shape() && !is_packed(found.dtype) && parts_of(found.dtype) == 1 &&
            found.has_values);
    return found;
  }

  // Two to a byte, in the row-major order of the wrapper.
  Tensor nibbles(std::string_view name) const {
    require(wrapper_.is_row_major);
    return nibbles_of(tensor(name), shape());
  }

  Tensor for_each_block(const Tensor& factors) const {
    return spread_over_runs(factors, shape(), (*this)["block_size"].integer());
  }

  static void require(bool holds) {
    if (!holds) throw Malformed("expected a quantised tensor that we know");
  }

 private:
  Wrapper wrapper_;
  Object holder_;
};

Tensor affine(const Attributes& parts, std::string_view codes, const Shape& block, DType dtype) {
  const auto spread = [&](const Tensor& factors) { return spread_over_boxes(factors, parts.shape(), block); };
  Tensor values = parts.codes(codes);
  if (parts.has("zero_point")) values = minus(values, cast(spread(parts.tensor("zero_point")), dtype), dtype);
  const Tensor scale = spread(parts.tensor("scale"));
  return times(values, scale, promoted(dtype, scale.dtype));
}

Tensor integers(const Attributes& parts) {
  return affine(parts, "qdata", parts["block_size"].shape(), parts.dtype());
}

Tensor training_integers(const Attributes& parts) {
  Attributes::require(parts.shape().size() == 2);
  return affine(parts, "int_data", {1, parts.shape()[1]}, parts.dtype());
}

// Before torchao 0.15. Its other layouts are made for one kernel each.
Tensor affine_quantized(const Attributes& parts) {
  const Attributes inner = parts.inner("tensor_impl");
  const Object& domain = parts["zero_point_domain"];
  const Object& which = domain.argument(domain.argument_count() - 1);
  const bool is_integer = which.value == Value(1) || which.value == Value("INT");
  Attributes::require(contains({"PlainAQTTensorImpl", "QDQTensorImpl"}, inner.wrapper().class_name()) &&
                      inner.shape() == parts.shape() && (is_integer || !inner.has("zero_point")));
  return affine(inner, "int_data", parts["block_size"].shape(), parts.dtype());
}

Tensor with_quantised_activations(const Attributes& parts) {
  const Attributes inner = parts.inner("original_weight_tensor");
  Attributes::require(inner.wrapper().class_name() == "AffineQuantizedTensor" &&
                      inner.shape() == parts.shape());
  return affine_quantized(inner);
}

Tensor float8(const Attributes& parts) {
  const Tensor scale = parts.tensor("scale");
  Shape block = parts.shape();
  for (std::size_t dim = 0; dim < block.size() && scale.elements() > 1; ++dim) {
    Attributes::require(scale.shape.size() == block.size());
    block[dim] /= scale.shape[dim];
  }
  return times(parts.codes("qdata"), spread_over_boxes(scale, parts.shape(), block), kF32);
}

Tensor moments_in_8_bits(const Attributes& parts) {
  return times(looked_up(parts.codes("codes"), parts.tensor("qmap"), 256),
               parts.for_each_block(parts.tensor("scale")), kF32);
}

Tensor moments_in_4_bits(const Attributes& parts) {
  return times(looked_up(parts.nibbles("codes"), parts.tensor("qmap"), 16),
               parts.for_each_block(parts.tensor("scale")), kF32);
}

Tensor moments_in_float8(const Attributes& parts) {
  return times(parts.codes("codes"), parts.for_each_block(parts.tensor("scale")), kF32);
}

// The scales of NF4 are quantised themselves.
Tensor nf4(const Attributes& parts) {
  const Tensor codes = parts.tensor("quantized_scalers");
  const Tensor factors = spread_over_runs(parts.tensor("quantization_factor"), codes.shape,
                                          parts["scaler_block_size"].integer());
  const Tensor scales =
      plus(cast(divided(codes, factors, factors.dtype), parts.dtype()),
           spread_over_boxes(parts.tensor("scaler_mean"), codes.shape, codes.shape), parts.dtype());
  return times(looked_up(parts.nibbles("quantized_data"), parts.tensor("nf4"), 16),
               parts.for_each_block(scales), parts.dtype());
}

constexpr std::array<std::pair<std::string_view, Tensor (*)(const Attributes&)>, 10> kDecoders{{
    {"Int8Tensor", integers},
    {"IntxUnpackedToInt8Tensor", integers},
    {"Int8QuantizedTrainingLinearWeight", training_integers},
    {"AffineQuantizedTensor", affine_quantized},
    {"LinearActivationQuantizedTensor", with_quantised_activations},
    {"Float8Tensor", float8},
    {"OptimState8bit", moments_in_8_bits},
    {"OptimState4bit", moments_in_4_bits},
    {"OptimStateFp8", moments_in_float8},
    {"NF4Tensor", nf4},
}};

}  // namespace

std::string_view plain_attribute(const Wrapper& wrapper) {
  if (!wrapper.type.starts_with("torchao.")) return "";
  const std::string_view name = wrapper.class_name();
  if (name == "WeightWithDynamicFloat8CastTensor") return "_tensor";
  const bool trains_in_low_precision = name == "Int8MixedPrecisionTrainingLinearWeight" ||
                                       name == "BitNetTrainingLinearWeight" ||
                                       name.ends_with("TrainingWeightWrapperTensor");
  return trains_in_low_precision ? "_data" : "";
}

std::optional<Tensor> dequantised(const Wrapper& wrapper) {
  const DType dtype = wrapper.logical.dtype;
  if (!wrapper.type.starts_with("torchao.") || !is_floating(dtype) || is_packed(dtype) || parts_of(dtype) > 1)
    return std::nullopt;
  for (const auto& [name, decode] : kDecoders) {
    if (name == wrapper.class_name()) return cast(decode(Attributes(wrapper)), dtype);
  }
  return std::nullopt;
}

}  // namespace ckptcheck::pickle
