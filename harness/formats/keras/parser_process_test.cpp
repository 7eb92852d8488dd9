#include "harness/formats/keras/parser_process.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/mman.h>

#include <csignal>

#include "harness/tree/error.h"
#include "testing/scratch.h"

namespace ckptcheck {
namespace {

using testing::ElementsAre;

class ParserProcess : public testing::Test {
 protected:
  bool run(const std::function<void(const ParserChannel&)>& parse) {
    return run_parser_process(Region::of_text("a", "0123456789"), parse,
                              [&](const Message& message) { received = message; });
  }

  Message received;
};

TEST_F(ParserProcess, ItReadsItsInputThroughUsAndCanOpenNoFile) {
  const Scratch scratch;
  const fs::path other = scratch.write("other", "x");
  EXPECT_TRUE(run([&](const ParserChannel& channel) {
    channel.send({channel.read(2, 3), "", ::open(other.c_str(), O_RDONLY) < 0 ? "refused" : "opened"});
  }));
  EXPECT_THAT(received, ElementsAre("234", "", "refused"));
  EXPECT_THROW(run([](const ParserChannel& channel) { channel.read(8, 3); }), Error);
}

TEST_F(ParserProcess, ItsMemoryIsCapped) {
  EXPECT_TRUE(run([](const ParserChannel& channel) {
    const void* memory = ::mmap(nullptr, 2UL << 30U, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    channel.send({memory == MAP_FAILED ? "refused" : "given"});
  }));
  EXPECT_THAT(received, ElementsAre("refused"));
}

TEST_F(ParserProcess, ACrashOrAnEndlessLoopEndsOnlyThatProcess) {
  EXPECT_FALSE(run([](const ParserChannel&) { std::raise(SIGSEGV); }));
  EXPECT_FALSE(run([](const ParserChannel&) {
    for (std::atomic<bool> goes_on = true; goes_on;) {
    }
  }));
}

}  // namespace
}  // namespace ckptcheck
