#include "harness/formats/npy.h"

#include <cctype>

#include "harness/formats/json.h"
#include "harness/formats/pickle/numpy.h"
#include "harness/formats/torch.h"

namespace ckptcheck {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::string_view kSuffix = ".npy";
constexpr std::uint32_t kLargestHeader = 1'000'000;

// The header is a Python literal of dicts, tuples, strings, whole numbers and flags.
std::string as_json(std::string_view literal) {
  std::string json;
  char quote = 0;
  for (std::size_t i = 0; i < literal.size(); ++i) {
    const char letter = literal[i];
    if (quote != 0 && letter != quote) {
      const char held = letter == '\\' && i + 1 < literal.size() ? literal[++i] : letter;
      json += std::isprint(static_cast<unsigned char>(held)) != 0 && held != '"' && held != '\\'
                  ? std::string(1, held)
                  : fmt::format("\\u{:04x}", static_cast<unsigned char>(held));
    } else if (letter == '\'' || letter == '"') {
      quote = quote == 0 ? letter : '\0';
      json += '"';
    } else if (letter == ')' || letter == ']' || letter == '}') {
      if (json.ends_with(',')) json.pop_back();
      json += letter == '}' ? '}' : ']';
    } else if (letter != ' ' && letter != 'L') {  // Python 2 writes 3L
      json += letter == '(' ? '[' : static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    }
  }
  return json;
}

// The bytes of one element: of a type code such as "<U3", or of a list of fields, each (name, type, shape).
std::uint64_t width_of(const Node& type) {
  constexpr std::uint64_t kWidest = std::uint64_t{1} << 31U;
  std::uint64_t width = 0;
  if (const auto* code = type.value().as<std::string>()) {
    const std::size_t digits = std::min(code->size(), code->find_first_of("0123456789"));
    width = std::min<std::uint64_t>(kWidest, std::strtoull(code->c_str() + digits, nullptr, 10)) *
            (code->find('U') == 1 ? 4 : 1);
  } else {
    for (const Node& field : type.items()) {
      const std::vector<Node> parts = field.items();
      if (parts.size() < 2) field.fail("a field needs a name and a type");
      std::uint64_t size = width_of(parts[1]);
      for (const Node& count : parts.size() > 2 ? parts[2].items() : std::vector<Node>{})
        size = std::min(kWidest, size * count.integer(0, kWidest));
      width += size;
    }
  }
  if (width >= kWidest) type.fail("an element is too large");
  return width;
}

}  // namespace

Checkpoint read_npy(const Region& file) {
  Cursor cursor(file, 0, "the npy header");
  if (cursor.take(kMagic.size()) != kMagic) file.fail(0, "this is not a NumPy array; the file is corrupt");
  const auto version = cursor.number<std::uint8_t>();
  if (version < 1 || version > 3)
    throw UnreadFormat(file.name, fmt::format("a NumPy array of format {}", version));
  cursor.skip(1);
  const std::uint32_t length = version == 1 ? cursor.number<std::uint16_t>() : cursor.number<std::uint32_t>();
  if (length > kLargestHeader)
    file.fail(8, fmt::format("the header claims {} bytes; our limit is {}", length, kLargestHeader));
  const Value value = parse_json(as_json(cursor.take(length)), {file.name + ": the npy header", 0});
  const Node header(value, file.name);
  const Value& descr = header.at("descr").value();
  const std::string code = descr.as<std::string>() != nullptr ? *descr.as<std::string>() : descr.show();
  Checkpoint checkpoint{"npy"};
  if (code == "|O" || code.find("\"|O\"") != std::string::npos) {
    const Region rest = file.part(cursor.position(), std::max<std::uint64_t>(1, cursor.left()), "the pickle");
    checkpoint.take(read_pickles(rest), "", "");
    return checkpoint;
  }
  Shape shape;
  for (const Node& size : header.at("shape").items()) shape.push_back(size.integer(0));
  Shape bytes = shape;
  bytes.push_back(static_cast<std::int64_t>(width_of(header.at("descr"))));
  const auto known = pickle::numpy_dtype(code);
  try {
    const Shape strides = pickle::numpy_strides(shape, header.at("fortran_order").boolean());
    const Region data =
        file.part(cursor.position(), checked_byte_size(DType::kU8, bytes).value_or(UINT64_MAX), "the array");
    checkpoint.tree[""] = pickle::numpy_array(data, code, shape, strides);
    cursor.skip(data.size);
  } catch (const pickle::Malformed& error) {
    file.fail(cursor.position(), error.what());
  }
  if (!known) checkpoint.tree["__dtype__"] = Value(code);
  if (cursor.left() > 0)
    checkpoint.tree["__rest__"] = file.part(cursor.position(), cursor.left(), "").opaque();
  return checkpoint;
}

bool is_npz(const ZipArchive& archive) {
  return archive.members.empty() ||
         std::any_of(archive.members.begin(), archive.members.end(),
                     [](const auto& member) { return member.first.ends_with(kSuffix); });
}

Checkpoint read_npz(ZipArchive archive) {
  Checkpoint checkpoint{.format = "npz", .checks = std::move(archive.checks)};
  for (const auto& [name, member] : archive.members) {
    if (name.ends_with(kSuffix)) {
      checkpoint.take(read_npy(member), name.substr(0, name.size() - kSuffix.size()), "");
    } else {
      add_distinct(checkpoint.tree, name, member.opaque());
    }
  }
  return checkpoint;
}

}  // namespace ckptcheck
