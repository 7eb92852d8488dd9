// The entry points of `ckptcheck-fuzz`, which ci/fuzz starts. libFuzzer leaves flags with two dashes to us:
// --list prints the targets, --target=NAME chooses one, and --seeds=FOLDER then writes its seeds there.

#include "harness/tree/error.h"
#include "testing/fuzz/targets.h"
#include "testing/scratch.h"

namespace {

const ckptcheck::FuzzTarget* chosen = nullptr;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-non-const-parameter): libFuzzer's signatures
extern "C" int LLVMFuzzerInitialize(int* count, char*** words) {
  for (const std::string_view word : std::span(*words, *count)) {
    const std::string_view value = word.substr(word.find('=') + 1);
    for (const ckptcheck::FuzzTarget& target : ckptcheck::fuzz_targets()) {
      if (word == "--list") fmt::print("{}\n", target.name);
      if (word.starts_with("--target=") && value == target.name) chosen = &target;
    }
    if (word == "--list") std::exit(0);
    if (!word.starts_with("--seeds=") || chosen == nullptr) continue;
    for (int index = 0; const std::string& seed : chosen->seeds())
      ckptcheck::write_file(fmt::format("{}/seed-{}", value, index++), seed);
  }
  if (chosen != nullptr) return 0;
  fmt::print(stderr, "error: give --target=NAME, with a name from --list\n");
  std::exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const ckptcheck::Scratch kScratch;
  chosen->accepts(kScratch.path(), {reinterpret_cast<const char*>(data), size});
  return 0;
}
// NOLINTEND(readability-identifier-naming,readability-non-const-parameter)
