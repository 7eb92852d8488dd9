#include <fstream>

#include "harness/case/alter/alter.h"

namespace ckptcheck {
namespace {

// A byte of the file: a fraction of its size, an offset, or a negative offset from its end.
std::uint64_t locate(const Value& position, const fs::path& file) {
  const auto size = static_cast<std::int64_t>(fs::file_size(file));
  const auto* offset = position.as<std::int64_t>();
  const std::int64_t byte = offset == nullptr
                                ? static_cast<std::int64_t>(position.number() * static_cast<double>(size))
                            : *offset < 0 ? size + *offset
                                          : *offset;
  if (byte < 0 || byte >= size) {
    throw Error("{} has {} bytes, so position {} is outside it", file.filename().string(), size,
                position.show());
  }
  return byte;
}

void flip_bit(const fs::path& file, std::uint64_t byte, int bit) {
  std::fstream stream(file, std::ios::in | std::ios::out | std::ios::binary);
  const int value = stream.seekg(static_cast<std::streamoff>(byte)).get();
  stream.seekp(static_cast<std::streamoff>(byte)).put(static_cast<char>(value ^ (1 << bit))).flush();
  if (!stream) fail_system_call(file, "cannot flip a bit");
}

}  // namespace

Alteration read_damage(const Node& table) {
  table.allow({"file", "truncate", "flip_bit", "bit", "delete"});
  const Node action = table.choose({"truncate", "flip_bit", "delete"});
  Alteration damage{table.place()};
  if (const auto file = table.find("file")) damage.file = file->text();
  const auto bit = table.find("bit");
  if (bit && action.key() != "flip_bit") bit->fail("goes only with flip_bit");
  if (action.key() == "delete") {
    if (!action.boolean()) action.fail("must be true");
    damage.apply = [](const fs::path& file) { fs::remove(file); };
    return damage;
  }
  if (action.value().as<std::int64_t>() == nullptr) action.number(0, 1);
  if (action.key() == "truncate") {
    damage.apply = [position = action.value()](const fs::path& file) {
      fs::resize_file(file, locate(position, file));
    };
  } else {
    damage.apply = [position = action.value(), which = bit ? static_cast<int>(bit->integer(0, 7)) : 0](
                       const fs::path& file) { flip_bit(file, locate(position, file), which); };
  }
  return damage;
}

}  // namespace ckptcheck
