#pragma once

#include "harness/formats/region.h"
#include "harness/tree/text.h"

// Runs a parser that damaged input may crash or hang in a forked process. That process can open no file or
// socket, and its memory and time are capped. It gets its input from us, a range at a time.
namespace ckptcheck {

// A message is a list of byte strings. Numbers travel as they lie in memory.
using Message = Words;

inline std::string packed(const Shape& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(std::int64_t)};
}

inline Shape unpacked(const std::string& bytes) {
  Shape numbers(bytes.size() / sizeof(std::int64_t));
  bytes.copy(reinterpret_cast<char*>(numbers.data()), numbers.size() * sizeof(std::int64_t));
  return numbers;
}

// The parser's side.
class ParserChannel {
 public:
  ParserChannel(int socket, std::uint64_t size) : socket_(socket), size_(size) {}

  std::uint64_t size() const { return size_; }
  std::string read(std::uint64_t offset, std::uint64_t count) const;  // of a range inside the input
  void send(const Message& message) const;

  // The process is ended after a few seconds of processor time without a call of this, or of `send`.
  static void report_progress();

 private:
  int socket_;
  std::uint64_t size_;
};

// `parse` runs in the new process, where other threads' locks may be held for ever. `receive` runs in ours,
// for each message. Returns whether the parser came to its end.
bool run_parser_process(const Region& input, const std::function<void(const ParserChannel&)>& parse,
                        const std::function<void(const Message&)>& receive);

}  // namespace ckptcheck
