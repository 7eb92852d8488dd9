#include "harness/formats/pickle/object.h"

#include "harness/formats/inflate_cache.h"
#include "harness/tree/error.h"

namespace ckptcheck::pickle {
namespace {

using Kind = Object::Kind;

constexpr std::uint64_t kLongestRepeated = 256;

// Protocol 2 has no bytes: it writes a string with one code point for each.
void decode_latin1(const Region& text, const std::function<bool(std::span<const std::byte>)>& take) {
  constexpr std::uint64_t kStep = 65536;
  unsigned lead = 0;
  for (std::uint64_t offset = 0; offset < text.size; offset += kStep) {
    std::string bytes = text.text(offset, std::min(kStep, text.size - offset), "");
    std::size_t count = 0;
    for (const char letter : bytes) {
      const auto byte = static_cast<unsigned char>(letter);
      const bool continues = (byte & 0xC0U) == 0x80;
      if (continues != (lead != 0) || (byte >= 0xC0 && (byte | 1U) != 0xC3))
        throw Error("{}: some bytes in the pickle are not Latin-1 text; the file is corrupt", text.name);
      if (byte < 0xC0) bytes[count++] = static_cast<char>(continues ? lead << 6U | (byte & 0x3FU) : byte);
      lead = byte >= 0xC0 ? byte : 0;
    }
    if (!take(std::as_bytes(std::span(bytes).first(count)))) return;
  }
}

}  // namespace

std::string_view Object::name() const {
  const Object* named = kind == Kind::kCall ? callee : this;
  // Legacy torch files give a module's class as ("module", class, file, source).
  if (named->kind == Kind::kPersistent && named->arguments->items.size() > 1 &&
      named->arguments->at(0).value == Value("module")) {
    named = named->arguments->items[1];
  }
  return named->kind == Kind::kGlobal ? std::string_view(*named->value.as<std::string>()) : "";
}

const Object& Object::at(std::size_t index) const {
  if (index >= items.size()) throw Malformed(fmt::format("expected a tuple of more than {} items", index));
  return *items[index];
}

const Object& Object::argument(std::size_t index) const {
  if (index >= argument_count()) throw Malformed(fmt::format("{} has too few arguments", name()));
  return *arguments->items[index];
}

const Object* Object::find(std::string_view key) const {
  constexpr std::size_t kMostAttributes = 100;
  std::vector<const Object*> tables{this};
  if (state != nullptr) {
    if (state->items.size() > kMostAttributes) throw Malformed("expected an object with a few attributes");
    tables = state->items;  // a class with __slots__ has a pair of them
    tables.push_back(state);
  }
  for (const Object* table : tables) {
    if (table->entries.size() > kMostAttributes) throw Malformed("expected an object with a few attributes");
    for (const auto& [label, held] : table->entries) {
      if (label->is_string() && label->string() == key) return held;
    }
  }
  return nullptr;
}

const Object& Object::field(std::string_view key) const {
  const Object* found = find(key);
  if (found == nullptr) throw Malformed(fmt::format("\"{}\" is missing", key));
  return *found;
}

std::int64_t Object::integer() const {
  if (const auto* whole = value.as<std::int64_t>()) return *whole;
  throw Malformed("expected a whole number");
}

const std::string& Object::string() const {
  if (!is_string()) throw Malformed("expected a string");
  return *value.as<std::string>();
}

Shape Object::shape() const {
  const Object& list = calls("torch.Size") ? argument(0) : *this;
  if (list.kind != Kind::kList || list.items.size() > kHighestRank) throw Malformed("expected a shape");
  Shape sizes;
  for (const Object* item : list.items) sizes.push_back(item->integer());
  return sizes;
}

Region Pickle::content_of(const Object& text) const {
  if (!text.is_string()) return file.part(text.offset, text.size, "");
  if (const auto copy = copies_.find(&text); copy != copies_.end()) return copy->second;
  Region copy = Region::of_text(file.name, text.string());
  copy.multiplied = file.multiplied;
  if (copy.size > kLongestRepeated) copies_.emplace(&text, copy);
  return copy;
}

Region Pickle::decoded(const Object& text, std::optional<std::uint64_t> size) const {
  Region encoded = content_of(text);
  if (const auto known = decoded_sizes_.find(&text); known != decoded_sizes_.end()) {
    size = known->second;
  } else if (!size || *size > encoded.size || *size < encoded.size / 2) {
    size = 0;
    decode_latin1(encoded, [&](std::span<const std::byte> bytes) { return *size += bytes.size(), true; });
    if (encoded.size > kLongestRepeated) decoded_sizes_.emplace(&text, *size);
  }
  encoded.name += ": an array in the pickle";
  return with_inflate_cache(encoded, *size, [encoded](const auto& take) { decode_latin1(encoded, take); });
}

std::optional<Region> Pickle::bytes_of(const Object& object, std::optional<std::uint64_t> size) const {
  const bool wrapped = object.calls("builtins.bytearray") || object.calls("builtins.bytes");
  if (wrapped && object.argument_count() == 0) return Region::of_text(file.name, "");
  const Object& inner = wrapped && object.argument_count() == 1 ? object.argument(0) : object;
  if (inner.kind == Kind::kBytes) return content_of(inner);
  if (!wrapped && !inner.calls("_codecs.encode")) return std::nullopt;
  if (inner.argument_count() != 2 || !inner.argument(1).is_string() ||
      !inner.argument(1).string().starts_with("latin"))
    return std::nullopt;
  if (!inner.argument(0).is_string() && inner.argument(0).kind != Kind::kLongString) return std::nullopt;
  return decoded(inner.argument(0), size);
}

}  // namespace ckptcheck::pickle
