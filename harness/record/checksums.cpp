#include "harness/record/checksums.h"

#include <map>

#include "harness/formats/disk.h"
#include "harness/formats/hash.h"
#include "harness/tree/text.h"

namespace ckptcheck {

FileWithChecksum checksums_of(const fs::path& folder, std::vector<fs::path> files) {
  using ByWord = std::map<std::string, std::string>;
  return [folder, files = std::move(files), known = std::map<std::string, ByWord>{}](
             const std::string& word) mutable -> std::optional<std::string> {
    static const std::map<std::size_t, std::string> kByLength{{32, "MD5"}, {40, "SHA1"}, {64, "SHA256"}};
    // A small count may be some small file's size by chance.
    constexpr std::size_t kFewestDigits = 3;
    const bool is_digest =
        kByLength.contains(word.size()) && word.find_first_not_of("0123456789abcdef") == std::string::npos;
    if (!is_digest && (!is_digits(word) || word.size() < kFewestDigits)) return std::nullopt;

    const std::string algorithm = is_digest ? kByLength.at(word.size()) : "";
    const auto [by_word, is_new] = known.try_emplace(algorithm);
    for (std::size_t i = 0; is_new && i < files.size(); ++i) {
      const fs::path path = folder / files[i];
      if (fs::is_symlink(path)) continue;
      by_word->second.emplace(
          is_digest ? digest_of(file_bytes(path), algorithm.c_str()) : std::to_string(size_now(path)),
          files[i]);
    }
    const auto found = by_word->second.find(word);
    return found != by_word->second.end() ? std::optional(found->second) : std::nullopt;
  };
}

}  // namespace ckptcheck
