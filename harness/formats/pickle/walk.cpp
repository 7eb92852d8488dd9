#include "harness/formats/pickle/walk.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "harness/formats/pickle/literal.h"
#include "harness/formats/pickle/numpy.h"
#include "harness/formats/pickle/python_type.h"
#include "harness/formats/pickle/settings.h"
#include "harness/formats/pickle/size.h"
#include "harness/formats/python_types.h"

namespace ckptcheck::pickle {
namespace {

using Kind = Object::Kind;

constexpr std::uint64_t kLongestShownBytes = 256;
constexpr std::uint64_t kLongestShownString = kChunkBytes;

// Shared references can multiply a small pickle without bound. These are estimates of memory, in bytes.
// A pickle has an allowance for its own objects, and beyond that draws on one for the whole file.
constexpr std::uint64_t kCostOfAPart = 256;
constexpr std::uint64_t kAllowancePerObject = 2048;
constexpr std::uint64_t kLargestAllowance = 2 * kCostOfAPart * kMostKeys;
constexpr std::uint64_t kAllowancePerFile = std::uint64_t{256} << 20U;

Parts itself(Value value) { return {{"", Leaf(std::move(value))}}; }

void add_items(Parts& parts, const std::vector<const Object*>& items) {
  for (const Object* item : items) parts.push_back({std::to_string(parts.size()), item});
}

Parts list_of(const std::vector<const Object*>& items) {
  Parts parts;
  add_items(parts, items);
  return parts.empty() ? itself(Value::List{}) : parts;
}

// Null unless the parts are one scalar that stands for the whole object.
const Value* as_scalar(const Parts& parts) {
  const Leaf* leaf =
      parts.size() == 1 && parts[0].name.empty() ? std::get_if<Leaf>(&parts[0].content) : nullptr;
  return leaf != nullptr ? std::get_if<Value>(leaf) : nullptr;
}

std::string as_python_prints(const Value& value) {
  if (const auto* text = value.as<std::string>()) return *text;
  if (const auto* flag = value.as<bool>()) return *flag ? "True" : "False";
  const std::string text = value.is_null() ? "None" : value.show();
  return value.as<double>() != nullptr && text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

std::size_t bytes_in(const Value& scalar) {
  if (const auto* text = scalar.as<std::string>()) return text->size();
  return scalar.as<BigInteger>() != nullptr ? scalar.as<BigInteger>()->digits.size() : 0;
}

bool is_dict(const Object& call) { return !call.entries.empty() || call.calls("collections.OrderedDict"); }

std::size_t items_in(const Pickle& pickle) {
  std::size_t count = 0;
  for (const Object& object : pickle.objects) count += object.items.size();
  return count;
}

class Walker {
 public:
  Walker(const Pickle& pickle, const Rebuilder& library)
      : pickle_(pickle),
        library_(library),
        numpy_(numpy_rebuilder(pickle)),
        allowance_(
            std::min(kLargestAllowance, kAllowancePerObject * (pickle.objects.size() + items_in(pickle)))) {}

  Checkpoint run() {
    try {
      const TreeSize least = least_size_of(*pickle_.root);
      if (least.keys * kCostOfAPart + least.key_bytes > static_cast<double>(allowance_ + kAllowancePerFile))
        refuse_multiplication();
      least.require_within_limits();
      walk("", *pickle_.root);
    } catch (const Malformed& error) {
      fail(error);
    } catch (const LimitError& error) {
      fail(error);
    }
    return {.tree = std::move(tree_), .python_types = std::move(types_)};
  }

 private:
  [[noreturn]] void fail(const std::exception& cause) const {
    throw Error("{}: {}: {}", pickle_.file.name, key_.empty() ? "the pickle" : shortened(key_, 200),
                cause.what());
  }

  [[noreturn]] static void refuse_multiplication() {
    throw Malformed("its shared references multiply into more keys than our limit");
  }

  // Marks an object as being looked into, which is how cycles and depth are noticed.
  class Visit {
   public:
    Visit(Walker& walker, const Object& object, std::size_t key_size)
        : open_(walker.open_), object_(&object) {
      if (open_.size() >= kDeepestNesting)
        throw Malformed(fmt::format("nests more than {} levels deep, which is our limit", kDeepestNesting));
      open_.emplace(object_, key_size);
    }
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit() { open_.erase(object_); }

   private:
    std::unordered_map<const Object*, std::size_t>& open_;
    const Object* object_;
  };

  void walk(const std::string& key, const Object& object) {
    key_ = key;
    if (object.kind == Kind::kScalar) {
      if (open_.empty()) note(key, kTypeEntry, python_type_of(object));
      spend(bytes_in(object.value));
      return add_distinct(tree_, key, object.value);
    }
    if (const auto above = open_.find(&object); above != open_.end()) {
      const auto levels =
          std::count(key.begin() + static_cast<std::ptrdiff_t>(above->second), key.end(), '/');
      return add_distinct(tree_, key,
                          Value(fmt::format("<cycle, {} up>", levels + (above->second == 0 ? 1 : 0))));
    }
    const Visit visit(*this, object, key.size());
    if (object.kind == Kind::kList && !object.items.empty()) {
      note(key, kTypeEntry, python_type_of(object));
      // A long list would take as much memory again as its parts.
      spend(kCostOfAPart * object.items.size());
      for (std::size_t i = 0; i < object.items.size(); ++i) add(key, {std::to_string(i), object.items[i]});
    } else {
      Parts parts = parts_of(object);
      note_types(key, object, parts);
      for (Part& part : parts) add(key, std::move(part));
    }
  }

  // The first entry stays, since a wrapper such as a Parameter comes before what it wraps.
  void note(std::string_view key, std::string_view entry, Value value) {
    spend(kCostOfAPart / 2 + key.size() + bytes_in(value));
    types_.emplace(join_key(key, entry), std::move(value));
  }

  void note_types(const std::string& key, const Object& object, const Parts& parts) {
    // Of a config's nodes, only the values count.
    if (is_omegaconf(object) && !object.name().ends_with("Config")) return;
    std::string type = python_type_of(object);
    // A call that became one line no longer shows the types of its arguments.
    if (type == "object" && as_scalar(parts) != nullptr) type = deep_python_type_of(object);
    if (object.calls("collections.defaultdict"))
      type += fmt::format("({})", object.argument_count() > 0 ? spelt_out(key, object.argument(0)) : "None");
    // An empty name adds nothing to the keys under it.
    const auto is_unnamed = [](const Part& part) { return part.key != nullptr && part.name.empty(); };
    if (std::any_of(parts.begin(), parts.end(), is_unnamed)) type += " with an empty key";
    const bool is_plain =
        parts.size() == 1 && parts[0].name.empty() && (type == kTensorType || type == "str");
    if (!is_plain || open_.size() == 1) note(key, kTypeEntry, type);
    note_keys(key, type, parts);
    if (object.kind == Kind::kCall && is_dict(object)) note_modules(key, object);
  }

  void note_keys(const std::string& key, std::string_view type, const Parts& parts) {
    // A module runs its layers, and gives its parameters to an optimizer, in the order of these dicts.
    const std::string_view name = std::string_view(key).substr(key.rfind('/') + 1);
    bool is_ordered = type == "collections.OrderedDict" || name == "_modules" || name == "_parameters";
    std::map<std::string_view, std::string> odd;
    for (const Part& part : parts) {
      if (part.key == nullptr) continue;
      std::string key_type = deep_python_type_of(*part.key);
      if (part.name.find('/') != std::string::npos) key_type += " with a slash";
      if (key_type == "str") continue;
      note(join_key(key, part.name), kKeyTypeEntry, key_type);
      odd.emplace(part.name, std::move(key_type));
    }
    // With both 0 and "0", their order decides which leaf gets which key.
    const auto is_odd = [&](const Part& part) { return part.key != nullptr && odd.contains(part.name); };
    is_ordered = is_ordered || std::count_if(parts.begin(), parts.end(), is_odd) > std::ssize(odd);
    if (!is_ordered) return;
    Value::List order;
    for (const Part& part : parts) {
      if (part.key == nullptr) continue;
      spend(part.name.size());
      order.emplace_back(part.key->is_string() ? fmt::format("'{}'", part.name) : part.name);
    }
    note(key, kOrderEntry, std::move(order));
  }

  // What load_state_dict hands to each module, which may convert an older version's tensors.
  void note_modules(const std::string& key, const Object& dict) {
    for (const Part& attribute : attributes_of(dict)) {
      if (attribute.name != kModuleEntry) continue;
      const Object& modules = *std::get<const Object*>(attribute.content);
      if (modules.entries.empty() && !modules.is_none()) note(key, kModuleEntry, spelt_out(key, modules));
      for (const Part& module : entries_of(modules)) {
        note(key, fmt::format("{}{}{}", module.name, module.name.empty() ? "" : ".", kModuleEntry),
             spelt_out(key, *std::get<const Object*>(module.content)));
      }
    }
  }

  // All the leaves of an object in one line, outside the tree.
  std::string spelt_out(const std::string& key, const Object& object) {
    Tree tree = std::exchange(tree_, {});
    Tree types = std::exchange(types_, {});
    walk(key, object);
    types_ = std::move(types);
    Words lines;
    for (const auto& [name, leaf] : subtree(std::exchange(tree_, std::move(tree)), key)) {
      const auto* value = std::get_if<Value>(&leaf);
      lines.push_back((name.empty() ? "" : name + " = ") +
                      (value != nullptr ? as_python_prints(*value) : show(leaf)));
    }
    return join(lines);
  }

  void add(const std::string& parent, Part part) {
    const std::string key = join_key(parent, part.name);
    spend(key.size());
    if (auto* leaf = std::get_if<Leaf>(&part.content)) return add_distinct(tree_, key, std::move(*leaf));
    walk(key, *std::get<const Object*>(part.content));
  }

  void spend(std::uint64_t cost) {
    const std::uint64_t own = std::min(cost, allowance_);
    allowance_ -= own;
    if (own == cost) return;
    const std::uint64_t multiplied = *pickle_.file.multiplied += cost - own;
    if (multiplied > kAllowancePerFile) refuse_multiplication();
  }

  // One line for an object that holds only scalars: as a dict's key, or as a record's argument.
  std::optional<std::string> line_of(const Object& object) {
    if (open_.contains(&object)) return std::nullopt;
    const Visit visit(*this, object, 0);
    const Parts parts = parts_of(object);
    if (const Value* value = as_scalar(parts)) return as_python_prints(*value);
    Words lines;
    for (const Part& part : parts) {
      const Leaf* leaf = std::get_if<Leaf>(&part.content);
      if (!is_digits(part.name) || leaf != nullptr) return std::nullopt;
      const auto line = line_of(*std::get<const Object*>(part.content));
      if (!line) return std::nullopt;
      spend(line->size());
      lines.push_back(*line);
    }
    return fmt::format("({})", join(lines));
  }

  Parts parts_of(const Object& object) {
    Parts parts = unpriced_parts_of(object);
    const Value* value = as_scalar(parts);
    spend(kCostOfAPart * parts.size() / (value != nullptr ? 2 : 1) +
          (value != nullptr ? bytes_in(*value) : 0));
    return parts;
  }

  Parts unpriced_parts_of(const Object& object) {
    if (object.is_string() && (object.kind == Kind::kScalar || is_utf8(object.string())))
      return itself(object.value);
    if (const auto bytes = pickle_.bytes_of(object)) {
      if (bytes->size > kLongestShownBytes) return {{"", Leaf(bytes->opaque())}};
      return itself(show_as_bytes(bytes->start(bytes->size)));
    }
    if (object.kind == Kind::kLongString) {
      const Region text = pickle_.file.part(object.offset, object.size, "");
      return text.size > kLongestShownString ? Parts{{"", Leaf(text.opaque())}}
                                             : itself(text.start(text.size));
    }
    if (object.kind == Kind::kList) return list_of(object.items);
    if (object.kind == Kind::kSet) return set_of(object.items);
    if (object.kind == Kind::kDict) return dict_of(object);
    if (object.kind == Kind::kScalar || object.kind == Kind::kGlobal) return itself(object.value);
    if (auto parts = library_ ? library_(object) : std::nullopt) return std::move(*parts);
    if (object.kind == Kind::kPersistent) {
      return object.name().empty() ? Parts{{"__persistent_id__", object.arguments}} : itself(object.name());
    }
    if (auto parts = numpy_(object)) return std::move(*parts);
    if (auto parts = standard_parts(object)) return std::move(*parts);
    if (is_namespace(object)) return dict_of(object);
    if (auto parts = omegaconf_parts(object, [&](const Object& each) { return open_.contains(&each); }))
      return std::move(*parts);
    return record_of(object);
  }

  // Python's order depends on hashes, which change from one process to the next.
  Parts set_of(std::vector<const Object*> items) {
    std::unordered_map<const Object*, std::string> lines;
    for (const Object* item : items) lines[item] = line_of(*item).value_or("");
    std::stable_sort(items.begin(), items.end(),
                     [&](const Object* a, const Object* b) { return lines[a] < lines[b]; });
    return list_of(items);
  }

  // A key with no string form, such as a parameter in a whole pickled optimizer, is named by its position.
  Parts entries_of(const Object& dict) {
    Parts parts;
    for (const auto& [key, value] : dict.entries) {
      const std::string position = fmt::format("#{}", parts.size());
      const auto name = line_of(*key);
      if (name) {
        parts.push_back({*name, value, key});
      } else {
        parts.insert(parts.end(), {{position + "/key", key}, {position + "/value", value}});
      }
    }
    return parts;
  }

  Parts dict_of(const Object& dict) {
    Parts parts = entries_and_attributes_of(dict);
    return parts.empty() ? itself(Value::Table{}) : parts;
  }

  // The standard library's containers and paths, which should equal their plain likes.
  std::optional<Parts> standard_parts(const Object& call) {
    const std::string_view name = call.name();
    const Object* first = call.argument_count() > 0 ? &call.argument(0) : nullptr;
    if (name == "collections.defaultdict" || (name == "collections.OrderedDict" && first == nullptr))
      return dict_of(call);
    if (name == "collections.deque" && !call.items.empty()) return list_of(call.items);
    if (name == "collections.deque" && first == nullptr) return list_of({});
    if (first == nullptr || !call.entries.empty() || !call.items.empty()) return std::nullopt;
    if (name == "collections.OrderedDict" && first->kind == Kind::kList) {
      Object dict;
      for (const Object* pair : first->items) dict.entries.emplace_back(&pair->at(0), &pair->at(1));
      return dict_of(dict);
    }
    if (name == "collections.Counter" || name == "collections.deque" || name == "torch.Size")
      return Parts{{"", first}};
    if ((name == "builtins.set" || name == "builtins.frozenset") && first->kind == Kind::kList)
      return set_of(first->items);
    if (!name.starts_with("pathlib.")) return std::nullopt;
    fs::path path;
    for (const Object* part : call.arguments->items) {
      spend(kCostOfAPart + part->string().size());
      path /= part->string();
    }
    return itself(path.string());
  }

  // An object of a class that we do not know. Everything that it was given is kept.
  Parts record_of(const Object& call) {
    const std::string name(call.name());
    if (!call.is_new && !name.empty() && call.state == nullptr && call.items.empty() &&
        call.entries.empty()) {
      if (const auto arguments = call.argument_count() > 0 ? line_of(*call.arguments) : "()")
        return itself(name + *arguments);
    }
    Parts parts;
    add_items(parts, call.arguments->items);
    add_items(parts, call.items);
    for (Part& part : entries_and_attributes_of(call)) parts.push_back(std::move(part));
    if (call.entries.empty()) parts.push_back({"__class__", call.callee});
    return parts;
  }

  // A state dict's `_metadata` goes with the Python types. An attribute that only mirrors an entry is left
  // out.
  Parts entries_and_attributes_of(const Object& call) {
    Parts parts = entries_of(call);
    std::map<std::string, const Object*> entries;
    for (const Part& entry : parts) entries.emplace(entry.name, std::get<const Object*>(entry.content));
    for (Part& attribute : attributes_of(call)) {
      const Object* held = std::get<const Object*>(attribute.content);
      const auto twin = entries.find(attribute.name);
      const bool mirrors =
          twin != entries.end() &&
          (twin->second == held || (held->kind == Kind::kScalar && twin->second->kind == Kind::kScalar &&
                                    held->value == twin->second->value));
      if (!mirrors && (!is_dict(call) || attribute.name != kModuleEntry))
        parts.push_back(std::move(attribute));
    }
    return parts;
  }

  Parts attributes_of(const Object& call) {
    if (call.state == nullptr) return {};
    const Object& state = *call.state;
    const auto is_table = [](const Object& each) {
      return each.kind == Kind::kDict ||
             (each.calls("collections.OrderedDict") && each.argument_count() == 0);
    };
    if (is_table(state)) return entries_of(state);
    const bool has_slots = state.kind == Kind::kList && state.items.size() == 2 && is_table(state.at(1)) &&
                           (state.at(0).is_none() || is_table(state.at(0)));
    if (!has_slots) return {{"__state__", &state}};
    Parts parts = entries_of(state.at(0));
    for (Part& slot : entries_of(state.at(1))) parts.push_back(std::move(slot));
    return parts;
  }

  const Pickle& pickle_;
  const Rebuilder& library_;
  Rebuilder numpy_;
  std::uint64_t allowance_;
  std::unordered_map<const Object*, std::size_t> open_;  // each with the length of its key
  std::string key_;                                      // for errors
  Tree tree_, types_;
};

}  // namespace

Checkpoint checkpoint_of(const Pickle& pickle, const Rebuilder& library) {
  return Walker(pickle, library).run();
}

}  // namespace ckptcheck::pickle
