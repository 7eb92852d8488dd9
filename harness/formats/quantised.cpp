#include "harness/formats/quantised.h"

#include <re2/re2.h>

#include <algorithm>

#include "harness/formats/json.h"
#include "harness/tree/dequantise.h"
#include "harness/tree/layout.h"

namespace ckptcheck {
namespace {

using enum DType;

constexpr std::string_view kStored = "__stored__/";
constexpr std::string_view kPacked = "_packed_params.";

// What precedes an ending that is whole parts of the key.
std::optional<std::string> before(std::string_view key, std::string_view ending) {
  if (key == ending) return "";
  if (!key.ends_with(ending) || key[key.size() - ending.size() - 1] != '/') return std::nullopt;
  return std::string(key.substr(0, key.size() - ending.size() - 1));
}

Words keys_starting(const Tree& tree, const std::string& prefix) {
  Words keys;
  for (auto at = tree.lower_bound(prefix); at != tree.end() && at->first.starts_with(prefix); ++at)
    keys.push_back(at->first);
  return keys;
}

const Tensor& tensor_at(const Tree& tree, const std::string& key) {
  const Tensor* tensor = find_tensor(tree, key);
  if (tensor == nullptr) throw Error("{} is no tensor", key);
  return *tensor;
}

Value value_at(const Tree& tree, std::string_view key) {
  const auto found = tree.find(key);
  const Value* value = found != tree.end() ? std::get_if<Value>(&found->second) : nullptr;
  return value != nullptr ? *value : Value();
}

std::string string_at(const Tree& tree, std::string_view key) {
  const Value value = value_at(tree, key);
  return value.as<std::string>() != nullptr ? *value.as<std::string>() : "";
}

// Parts that do not fit each other are still compared one by one.
template <typename Decode>
std::optional<Tensor> if_decodable(const Decode& decode) {
  try {
    return decode();
  } catch (const Error&) {
    return std::nullopt;
  }
}

Quantised subclass(const Tree& tree, const std::string& key) {
  // The attributes that the decoders of pickle/torchao.cpp read, or that only say how the codes were chosen.
  static const Words kCodes{"__class__",
                            "block_size",
                            "codes",
                            "int_data",
                            "n_blocks",
                            "nf4",
                            "qdata",
                            "qmap",
                            "original_weight_tensor",
                            "quant_max",
                            "quant_min",
                            "quantization_factor",
                            "quantized_data",
                            "quantized_scalers",
                            "scale",
                            "scaler_block_size",
                            "scaler_mean",
                            "_shape",
                            "signed",
                            "target_dtype",
                            "tensor_impl",
                            "zero_point",
                            "zero_point_domain"};
  const std::string prefix = join_key(key, kStored);
  Quantised found{.key = key, .form = string_at(tree, prefix + "__class__")};
  if (const Tensor* values = find_tensor(tree, key)) found.values = *values;
  for (std::string& part : keys_starting(tree, prefix)) {
    const std::string name = part.substr(prefix.size(), part.find('/', prefix.size()) - prefix.size());
    (found.values && contains(kCodes, name) ? found.codes : found.settings).push_back(std::move(part));
  }
  found.is_lossless = found.values && found.codes.size() == 1;
  return found;
}

// `quantizer` is the scheme, the scale, the zero point, and the axis if there is a scale for each channel.
Tensor values_of_qtensor(const Tree& tree, const std::string& key) {
  const Tensor& codes = tensor_at(tree, key);
  const auto spread = [&](std::string_view name) {
    const Value number = value_at(tree, join_key(key, name));
    if (number.is_number()) return constant(number.number(), codes.shape);
    const Value axis = value_at(tree, join_key(key, "quantizer/3"));
    const auto* dim = axis.as<std::int64_t>();
    if (dim == nullptr || *dim < 0 || *dim >= std::ssize(codes.shape)) throw Error("{} has no axis", key);
    Shape block = codes.shape;
    block[*dim] = 1;
    return spread_over_boxes(tensor_at(tree, join_key(key, name)), codes.shape, block);
  };
  return times(minus(codes, spread("quantizer/2"), kF32), spread("quantizer/1"), kF32);
}

// A quantised layer packs its weight and its bias into one entry, and keeps the scale of its output beside
// them.
void add_layer(const Tree& tree, Quantised& found) {
  const std::string& key = found.key;
  const std::size_t at = key.find(kPacked);
  if (at == std::string::npos && !key.ends_with("weight")) return;
  const std::string layer = key.substr(0, at != std::string::npos ? at : key.rfind("weight"));
  const bool is_linear = key == layer + "_packed_params._packed_params/0";
  if (is_linear || key == layer + "_packed_params._packed_weight")
    found.plain_names.emplace_back(key, layer + "weight");
  const std::string bias = is_linear ? layer + "_packed_params._packed_params/1" : layer + "bias";
  if (find_tensor(tree, bias) != nullptr && is_linear) found.plain_names.emplace_back(bias, layer + "bias");
  if (find_tensor(tree, bias) == nullptr && tree.contains(bias)) found.settings.push_back(bias);
  for (const char* name : {"scale", "zero_point", "_packed_params.dtype"}) {
    if (tree.contains(layer + name)) found.settings.push_back(layer + name);
  }
}

Quantised qtensor(const Tree& tree, const std::string& key) {
  Quantised found{.key = key,
                  .form = string_at(tree, join_key(key, "quantizer/0")),
                  .values = if_decodable([&] { return values_of_qtensor(tree, key); })};
  (found.values ? found.codes : found.settings) = keys_starting(tree, join_key(key, "quantizer/"));
  add_layer(tree, found);
  return found;
}

Tensor values_of_four_bits(const Tree& tree, const std::string& key, const std::string& state_key) {
  const Tensor& text = tensor_at(tree, state_key);
  if (text.byte_size() > 4096 || !text.has_values) throw Error("{} is no quantisation state", state_key);
  const std::vector<std::byte> bytes = text.bytes();
  const Value json = parse_json({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, {state_key});
  const Node state(json, state_key);
  Shape shape;
  for (const Node& size : state.at("shape").items()) shape.push_back(size.integer(0));
  Tensor scales = tensor_at(tree, key + ".absmax");
  if (const auto block = state.find("nested_blocksize")) {
    scales = times(looked_up(scales, tensor_at(tree, key + ".nested_quant_map"), 256),
                   spread_over_runs(tensor_at(tree, key + ".nested_absmax"), scales.shape, block->integer(1)),
                   kF32);
    scales = plus(scales, constant(state.at("nested_offset").number(0), scales.shape), kF32);
  }
  // For FSDP, the bytes may be declared as floats.
  const Tensor& stored = tensor_at(tree, key);
  const Tensor packed{kU8, {static_cast<std::int64_t>(stored.byte_size())}, stored.read};
  const std::string dtype = state.at("dtype").text();
  return times(looked_up(nibbles_of(packed, shape), tensor_at(tree, key + ".quant_map"), 16),
               spread_over_runs(scales, shape, state.at("blocksize").integer(1)),
               dtype == "bfloat16"  ? kBF16
               : dtype == "float16" ? kF16
                                    : kF32);
}

Quantised four_bits(const Tree& tree, const std::string& key, const std::string& state_key) {
  Quantised found{.key = key,
                  .form = state_key.substr(state_key.rfind('.') + 1),
                  .values = if_decodable([&] { return values_of_four_bits(tree, key, state_key); })};
  Words& parts = found.values ? found.codes : found.settings;
  parts = {state_key};
  for (const char* name : {".absmax", ".quant_map", ".nested_absmax", ".nested_quant_map"}) {
    if (tree.contains(key + name)) parts.push_back(key + name);
  }
  return found;
}

// SCB is the largest magnitude in each row. A format other than 0 is an order of tiles for one kind of GPU.
Quantised eight_bits(const Tree& tree, const std::string& layer) {
  const std::string format = layer + "weight_format";
  Quantised found{.key = layer + "weight", .form = "bitsandbytes__int8"};
  found.values = if_decodable([&] {
    const Tensor& codes = tensor_at(tree, found.key);
    const Tensor* order = find_tensor(tree, format);
    const bool has_rows = order != nullptr ? order->elements() == 1 && order->numbers()[0] == 0
                                           : !tree.contains(format) || string_at(tree, format) == "row";
    if (codes.dtype != kI8 || codes.shape.size() != 2 || !has_rows) throw Error("{} has no rows", found.key);
    const Tensor largest =
        spread_over_boxes(tensor_at(tree, layer + "SCB"), codes.shape, {1, codes.shape[1]});
    return times(times(codes, largest, kF32), constant(1.0F / 127, codes.shape), kF32);
  });
  Words& parts = found.values ? found.codes : found.settings;
  parts = {layer + "SCB"};
  if (tree.contains(format)) parts.push_back(format);
  return found;
}

}  // namespace

std::optional<std::string_view> stored_owner(std::string_view key) {
  if (key.starts_with(kStored)) return "";
  const std::size_t at = key.find("/__stored__/");
  return at != std::string_view::npos ? std::optional(key.substr(0, at)) : std::nullopt;
}

std::optional<Tensor> undecoded_tensor(const Tree& tree, std::string_view key) {
  static const RE2 kType(R"((\w+)\[)");
  static const RE2 kSize(R"((\d{1,18})(?:, )?)");
  const std::string text = string_at(tree, key);
  re2::StringPiece rest(text);
  std::string name;
  if (text.empty() || !tree.contains(join_key(key, kStoredClass)) || !RE2::Consume(&rest, kType, &name))
    return std::nullopt;
  Tensor tensor{.dtype = dtype_named(name).value_or(kU8), .has_values = false};
  for (std::int64_t size = 0; RE2::Consume(&rest, kSize, &size);) tensor.shape.push_back(size);
  tensor.read = [name = std::string(key)](std::uint64_t, std::span<std::byte>) {
    throw Error("the values of {} cannot be decoded", name);
  };
  const bool is_valid = checked_byte_size(tensor.dtype, tensor.shape) && tensor.show() == text;
  return is_valid ? std::optional(tensor) : std::nullopt;
}

std::vector<Quantised> quantised_in(const Tree& tree) {
  std::vector<Quantised> found;
  for (const auto& [key, leaf] : tree) {
    if (const auto owner = stored_owner(key)) {
      if (before(key, kStoredClass) == owner && tree.contains(*owner))
        found.push_back(subclass(tree, std::string(*owner)));
    } else if (const auto codes = before(key, "quantizer/0")) {
      if (find_tensor(tree, *codes) != nullptr && string_at(tree, key).starts_with("torch.per_"))
        found.push_back(qtensor(tree, *codes));
    } else if (const std::size_t at = key.find(".quant_state.bitsandbytes__"); at != std::string::npos) {
      if (find_tensor(tree, key.substr(0, at)) != nullptr)
        found.push_back(four_bits(tree, key.substr(0, at), key));
    } else if (key.ends_with(".SCB")) {
      const std::string layer = key.substr(0, key.rfind("SCB"));
      if (find_tensor(tree, layer + "weight") != nullptr) found.push_back(eight_bits(tree, layer));
    } else if (const auto* half = std::get_if<Tensor>(&leaf);
               half != nullptr && is_floating(half->dtype) &&
               key.ends_with("_packed_params._packed_params/0")) {
      found.push_back({.key = key, .form = "torch.float16", .values = *half});
      add_layer(tree, found.back());
    }
  }
  return found;
}

}  // namespace ckptcheck
