#include "harness/record/contents.h"

#include <algorithm>
#include <cmath>

#include "harness/formats/manifest.h"
#include "harness/formats/open.h"
#include "harness/formats/unparsed.h"
#include "harness/formats/zero/saves.h"

namespace ckptcheck {
namespace {

std::string bytes_of(const Tensor& tensor) {
  std::string bytes(tensor.byte_size(), '\0');
  tensor.read(0, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

std::optional<std::string> text_in(const Tensor& file) {
  constexpr std::uint64_t kLargest = 1 << 20;
  if (!file.opaque || file.elements() > kLargest) return std::nullopt;
  std::string text = bytes_of(file);
  if (!is_utf8(text) || text.find('\0') != std::string::npos) return std::nullopt;
  return text;
}

std::optional<Value> scalar_in(const Tensor& array, const Leaf* type) {
  const auto* code = type != nullptr ? std::get<Value>(*type).as<std::string>() : nullptr;
  if (code != nullptr && code->starts_with("<U") && array.shape.size() == 1) {
    std::u32string points(array.elements() / sizeof(char32_t), U'\0');
    array.read(0, std::as_writable_bytes(std::span(points)));
    std::string text;
    for (const char32_t point : points) text += utf8_of(point);
    return text;
  }
  if (code != nullptr || !array.shape.empty() || !is_decodable(array.dtype)) return std::nullopt;
  const double number = array.numbers().front();
  if (array.dtype == DType::kBool) return Value(number != 0);
  if (is_floating(array.dtype)) return Value(number);
  if (std::abs(number) >= 0x1p53) return std::nullopt;
  return Value(static_cast<std::int64_t>(number));
}

// NumPy's files have no other way to hold a number or a string than as an array with no dimension.
void unwrap_scalars(Tree& tree, const std::string& file) {
  for (auto at = tree.lower_bound(file); at != tree.end() && at->first.starts_with(file); ++at) {
    const auto* array = std::get_if<Tensor>(&at->second);
    if (array == nullptr || array->opaque) continue;
    const auto type = tree.find(join_key(at->first, "__dtype__"));
    if (auto scalar = scalar_in(*array, type != tree.end() ? &type->second : nullptr)) {
      at->second = std::move(*scalar);
      if (type != tree.end()) tree.erase(type);
    }
  }
}

Contents contents_of(const fs::path& path, const RunFile::Members& except) {
  Checkpoint opened =
      fs::is_directory(path) ? open_checkpoint(path, except) : open_file(path, path.filename());
  if (opened.is_folder) zero::require_whole_saves(opened, zero::WithoutPartitions::kRefused);
  Contents contents{std::move(opened.tree)};
  for (const CheckpointFile& file : opened.files) {
    if (file.format == "npz" || file.format == "npy")
      unwrap_scalars(contents.tree, opened.is_folder ? file.name : "");
    // A save by fewer ranks into the same folder leaves the shards of the others behind.
    if (file.unused) contents.tree.erase(file.name);
    if (file.unread) contents.unread = UnreadFormat(file.name, file.format).what();
    const bool is_data = file.format != "JSON" && file.format != kBytesFormat && !file.unread;
    contents.holds_tensors = contents.holds_tensors || is_data || file.suspect;
  }
  // Our checksums differ only because something else does.
  if (opened.is_folder && is_sealed(path)) {
    const std::string checksums = fmt::format("{}/files/", kManifestFile);
    std::erase_if(contents.tree, [&](const auto& entry) { return entry.first.starts_with(checksums); });
  }
  if (opened.format == kBytesFormat)
    contents.holds_tensors = may_hold_state(Region::of_file(path), opened.files.front());
  for (auto& [key, leaf] : contents.tree) {
    const auto* tensor = std::get_if<Tensor>(&leaf);
    if (auto text = tensor != nullptr ? text_in(*tensor) : std::nullopt) {
      leaf = Value(std::move(*text));
      contents.is_text = opened.format == kBytesFormat;
    }
  }
  return contents;
}

Contents contents_or_reason(const fs::path& path, const RunFile::Members& except) {
  const auto may_hold_tensors = [&](bool unread) {
    return fs::is_directory(path) ||
           may_hold_state(Region::of_file(path), {.name = path.filename(), .unread = unread});
  };
  try {
    return contents_of(path, except);
  } catch (const UnreadFormat& error) {
    Contents contents{.holds_tensors = may_hold_tensors(true), .unread = error.what()};
    if (!fs::is_directory(path)) contents.tree.emplace("", Region::of_file(path).opaque());
    return contents;
  } catch (const std::runtime_error& error) {
    return {.holds_tensors = has_weights_suffix(path.filename().native()), .damage = error.what()};
  }
}

}  // namespace

Contents read_contents(const fs::path& path, const std::string& prefix, const RunFile::Members& except) {
  Contents contents = contents_or_reason(path, except);
  if (!prefix.empty()) add_tree(contents.tree, prefix, std::exchange(contents.tree, {}));
  contents.labels = labels_of(contents.tree);
  return contents;
}

}  // namespace ckptcheck
