#include "harness/formats/pickle/python_type.h"

#include <algorithm>

#include "harness/formats/pickle/numpy.h"
#include "harness/formats/pickle/settings.h"
#include "harness/formats/python_types.h"

namespace ckptcheck::pickle {
namespace {

using Kind = Object::Kind;

constexpr std::string_view kRebuild = "torch._utils._rebuild_";
constexpr std::string_view kSubclass = "torch._tensor._rebuild_from_type_v2";

bool is_tensor(const Object& object) {
  return object.kind == Kind::kCall && (object.name().starts_with(kRebuild) || object.name() == kSubclass);
}

// Tensors by name, perhaps in dicts of their own. Their loaders take any mapping, in any order.
bool is_state_dict(const Object& dict, int levels = 2) {
  if (dict.state != nullptr && dict.state->entries.size() == 1 &&
      dict.state->entries[0].first->value == "_metadata")
    return true;
  auto entries = dict.entries;
  // Python 2 gives an OrderedDict its entries as a list of pairs.
  if (dict.calls("collections.OrderedDict") && dict.argument_count() > 0) {
    for (const Object* pair : dict.argument(0).items) entries.emplace_back(&pair->at(0), &pair->at(1));
  }
  return std::all_of(entries.begin(), entries.end(),
                     [](const auto& each) { return each.first->is_string(); }) &&
         std::any_of(entries.begin(), entries.end(), [&](const auto& each) {
           return is_tensor(*each.second) || (levels > 1 && is_state_dict(*each.second, levels - 1));
         });
}

bool requires_grad(std::string_view rebuilder, const Object& arguments) {
  if (!rebuilder.starts_with(kRebuild) || arguments.items.empty()) return false;
  rebuilder.remove_prefix(kRebuild.size());
  const std::size_t last = arguments.items.size() - 1;
  const std::size_t at = rebuilder.starts_with("parameter")  ? 1
                         : rebuilder.starts_with("tensor_v") ? 4
                         : rebuilder == "qtensor"            ? 5
                                                             : last;
  return at <= last && arguments.at(at).value == Value(true);
}

std::string tensor_type(const Object& call) {
  const bool is_subclass = call.name() == kSubclass;
  const std::string_view rebuilder = is_subclass ? call.argument(0).name() : call.name();
  // These only say where a tensor's elements were, as its device does.
  const bool is_distributed =
      is_subclass && call.argument(1).name().starts_with("torch.distributed.") &&
      (call.argument(1).name().ends_with(".DTensor") || call.argument(1).name().ends_with(".ShardedTensor"));
  const std::string_view type = is_distributed ? kTensorType
                                : is_subclass  ? call.argument(1).name()
                                : rebuilder.substr(kRebuild.size()).starts_with("parameter") ? kParameterType
                                                                                             : kTensorType;
  const bool learns = requires_grad(rebuilder, is_subclass ? call.argument(2) : *call.arguments);
  return std::string(type).append(learns ? kRequiresGrad : "");
}

std::string scalar_type(const Object& dtype) {
  const bool is_coded = dtype.argument_count() > 0 && dtype.argument(0).is_string();
  const auto known = is_coded ? numpy_dtype(dtype.argument(0).string()) : std::nullopt;
  if (known) return fmt::format("{}({})", kNumpyScalarType, name_of(*known));
  const bool is_class = dtype.argument_count() > 0 && !is_coded;
  return is_class ? std::string(dtype.argument(0).name()) : std::string(kNumpyScalarType);
}

std::string call_type(const Object& call) {
  const std::string_view name = call.name();
  if (is_tensor(call)) return tensor_type(call);
  if (name == "torch.storage._load_from_bytes") return "torch.Storage";
  if (name == "_codecs.encode") return "bytes";
  if (name == "collections.OrderedDict" && is_state_dict(call)) return "dict";
  if (name == "collections.deque" && call.argument_count() > 1 && !call.argument(1).is_none())
    return fmt::format("collections.deque(maxlen={})", call.argument(1).value.show());
  if (name == "numpy._core.multiarray._reconstruct" && call.argument_count() > 0)
    return std::string(call.argument(0).name());
  if (name == "numpy._core.numeric._frombuffer") return "numpy.ndarray";
  if (name == "numpy._core.multiarray.scalar" && call.argument_count() > 0)
    return scalar_type(call.argument(0));
  if (name.starts_with("pathlib.")) return "pathlib.Path";
  constexpr std::string_view kBuiltIn = "builtins.";
  if (name.starts_with(kBuiltIn)) return std::string(name.substr(kBuiltIn.size()));
  const bool is_known = name.starts_with("collections.") || name == "torch.Size" || name == "numpy.dtype" ||
                        is_namespace(call) || is_omegaconf(call);
  return is_known || !call.entries.empty() ? std::string(name) : "object";
}

std::string deep_type(const Object& object, int& budget) {
  const std::string type = python_type_of(object);
  const bool is_set = type == "set" || type == "frozenset";
  const Object* holder = &object;
  if (object.kind == Kind::kCall && type == "object") holder = object.arguments;
  if (object.kind == Kind::kCall && is_set && object.argument_count() > 0) holder = &object.argument(0);
  Words inner;
  for (const Object* item : holder->items) {
    if (budget-- > 0) inner.push_back(deep_type(*item, budget));
    if (budget <= 0) break;
  }
  if (is_set) std::sort(inner.begin(), inner.end());
  return inner.empty() ? type : fmt::format("{}[{}]", type, join(inner));
}

}  // namespace

std::string python_type_of(const Object& object) {
  switch (object.kind) {
    case Kind::kScalar:
      return std::string(plain_type_of(object.value));
    case Kind::kLongString:
      return "str";
    case Kind::kBytes:
      return object.is_string() && is_utf8(object.string()) ? "str"
             : object.is_mutable                            ? "bytearray"
                                                            : "bytes";
    case Kind::kList:
      return object.is_mutable ? "list" : "tuple";
    case Kind::kSet:
      return object.is_mutable ? "set" : "frozenset";
    case Kind::kDict:
      return "dict";
    case Kind::kGlobal:
      return "global";
    case Kind::kPersistent:
      return object.name().empty() ? "torch.Storage" : "global";
    case Kind::kCall:
      break;
  }
  return call_type(object);
}

std::string deep_python_type_of(const Object& object) {
  int budget = 256;
  return deep_type(object, budget);
}

}  // namespace ckptcheck::pickle
