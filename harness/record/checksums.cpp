#include "harness/record/checksums.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <array>
#include <map>
#include <memory>

#include "harness/formats/disk.h"
#include "harness/tree/error.h"
#include "harness/tree/text.h"

namespace ckptcheck {
namespace {

std::string digest_of(const fs::path& file, const EVP_MD* kind) {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (EVP_DigestInit_ex(context.get(), kind, nullptr) != 1) return "";  // a system may forbid MD5
  file_bytes(file).stream(
      [&](std::span<const std::byte> bytes) { EVP_DigestUpdate(context.get(), bytes.data(), bytes.size()); });
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  EVP_DigestFinal_ex(context.get(), digest.data(), &size);
  return fmt::format("{:02x}", fmt::join(std::span(digest).first(size), ""));
}

// Null for a size.
const EVP_MD* kind_of(const std::string& word) {
  if (word.find_first_not_of("0123456789abcdef") != std::string::npos) return nullptr;
  for (const EVP_MD* kind : {EVP_md5(), EVP_sha1(), EVP_sha256()}) {
    if (std::ssize(word) == std::ptrdiff_t{2} * EVP_MD_get_size(kind)) return kind;
  }
  return nullptr;
}

}  // namespace

FileWithChecksum checksums_of(const fs::path& folder, std::vector<fs::path> files) {
  return [folder, files = std::move(files),
          known = std::map<const EVP_MD*, std::map<std::string, std::string>>{}](
             const std::string& word) mutable -> std::optional<std::string> {
    // A small count may be some small file's size by chance.
    constexpr std::size_t kFewestDigits = 3;
    const EVP_MD* kind = kind_of(word);
    if (kind == nullptr && (!is_digits(word) || word.size() < kFewestDigits)) return std::nullopt;
    const auto [by_word, is_new] = known.try_emplace(kind);
    for (std::size_t i = 0; is_new && i < files.size(); ++i) {
      const fs::path path = folder / files[i];
      if (!fs::is_symlink(path))
        by_word->second.emplace(kind != nullptr ? digest_of(path, kind) : std::to_string(size_now(path)),
                                files[i]);
    }
    const auto found = by_word->second.find(word);
    return found != by_word->second.end() ? std::optional(found->second) : std::nullopt;
  };
}

}  // namespace ckptcheck
