#include "harness/formats/pickle/settings.h"

namespace ckptcheck::pickle {
namespace {

// Null unless the object is one of OmegaConf's nodes or containers.
const Object* content_of(const Object& object) {
  const std::string_view name = object.name();
  if (object.kind != Object::Kind::kCall || object.state == nullptr || !name.starts_with("omegaconf."))
    return nullptr;
  const Object* value = object.find("_val");
  return value != nullptr ? value : object.find("_content");
}

// A config that is too large to search is taken to have one.
bool has_interpolation(const Object& config) {
  constexpr std::size_t kMostSearched = 10'000;
  std::vector<const Object*> found{&config};
  for (std::size_t next = 0; next < found.size(); ++next) {
    const Object& object = *found[next];
    if (found.size() + object.items.size() + object.entries.size() > kMostSearched ||
        object.kind == Object::Kind::kLongString ||
        (object.is_string() && object.string().find("${") != std::string::npos))
      return true;
    if (const Object* content = content_of(object)) found.push_back(content);
    found.insert(found.end(), object.items.begin(), object.items.end());
    for (const auto& [key, value] : object.entries) found.push_back(value);
  }
  return false;
}

}  // namespace

bool is_namespace(const Object& object) {
  const std::string_view name = object.name();
  const bool is_named_so = name == "argparse.Namespace" || name == "types.SimpleNamespace" ||
                           (name.starts_with("jsonargparse.") && name.ends_with(".Namespace"));
  return object.kind == Object::Kind::kCall && is_named_so && object.argument_count() == 0 &&
         object.items.empty();
}

bool is_omegaconf(const Object& object) { return content_of(object) != nullptr; }

std::optional<Parts> omegaconf_parts(const Object& object,
                                     const std::function<bool(const Object&)>& is_open) {
  const Object* content = content_of(object);
  if (content == nullptr) return std::nullopt;
  Parts parts{{"", content}};
  // A branch that was saved alone still looks up ${name} in the config that it came from.
  const Object* parent = object.find("_parent");
  if (parent != nullptr && !parent->is_none() && !is_open(*parent) && has_interpolation(object))
    parts.push_back({"__parent__", parent});
  return parts;
}

}  // namespace ckptcheck::pickle
