#pragma once

#include <deque>
#include <map>
#include <optional>

#include "harness/formats/region.h"
#include "harness/tree/value.h"

// A pickle is read as a graph of inert objects. Nothing that it names is ever looked up or called.
namespace ckptcheck::pickle {

// The accessors throw a Malformed unless the object is what they ask for.
struct Object {
  enum class Kind {
    kScalar,      // `value`
    kBytes,       // `offset` and `size` in the pickle, or `value` if they were escaped there
    kLongString,  // `offset` and `size`: it may be the bytes of an array, so it stays in the file
    kList,        // or a tuple: `items`
    kSet,         // `items`
    kDict,        // `entries`
    kGlobal,      // `value`: "module.name"
    kCall,        // `callee` and its `arguments`; then perhaps `state`, `items` and `entries`
    kPersistent,  // `arguments` is the id
  };

  Kind kind = Kind::kScalar;
  bool is_new = false;      // made by its class's __new__, as a named tuple is
  bool is_mutable = false;  // a list, a set or a bytearray, and not a tuple, a frozenset or bytes
  Value value;
  std::uint64_t offset = 0, size = 0;
  std::vector<const Object*> items;
  std::vector<std::pair<const Object*, const Object*>> entries;
  const Object* callee = nullptr;
  const Object* arguments = nullptr;
  const Object* state = nullptr;

  bool is_none() const { return kind == Kind::kScalar && value.is_null(); }
  bool is_string() const {
    return (kind == Kind::kScalar || kind == Kind::kBytes) && value.as<std::string>();
  }

  // The global that this is, or that it calls; else empty.
  std::string_view name() const;
  bool calls(std::string_view global) const { return kind == Kind::kCall && name() == global; }

  const Object& at(std::size_t index) const;
  const Object& argument(std::size_t index) const;
  std::size_t argument_count() const { return kind == Kind::kCall ? arguments->items.size() : 0; }
  const Object* find(std::string_view key) const;  // among its entries or its attributes
  const Object& field(std::string_view key) const;

  std::int64_t integer() const;
  bool is_true() const { return value == Value(true) || value == Value(1); }
  const std::string& string() const;
  Shape shape() const;  // a tuple of whole numbers, or a torch.Size
};

// An object is not what its place demands. Whoever knows the file and the key adds them.
class Malformed : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Pickle {
  Region file;
  std::deque<Object> objects;
  const Object* root = nullptr;
  std::uint64_t end = 0;  // the offset after it in `file`

  Pickle() = default;
  Pickle(const Pickle&) = delete;
  Pickle(Pickle&&) noexcept = default;

  // What a bytes or bytearray object holds, however the protocol spelt it. A known size saves a pass over it.
  std::optional<Region> bytes_of(const Object& object, std::optional<std::uint64_t> size = {}) const;

 private:
  Region content_of(const Object& text) const;
  Region decoded(const Object& text, std::optional<std::uint64_t> size) const;

  // A long string is copied and measured once, however many objects refer to it.
  mutable std::map<const Object*, Region> copies_;
  mutable std::map<const Object*, std::uint64_t> decoded_sizes_;
};

// Reads one pickle, of any protocol, that starts at an offset.
Pickle parse(const Region& file, std::uint64_t offset);

}  // namespace ckptcheck::pickle
