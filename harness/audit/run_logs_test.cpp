#include "harness/audit/run_logs.h"

#include <gmock/gmock.h>

#include "testing/scratch.h"

namespace ckptcheck::audit {
namespace {

// The number of rows in an event file of four steps, and in a shorter one that was opened at `time`.
std::size_t rows_with_a_second_file(const std::string& time) {
  const Scratch scratch;
  const std::string whole = read_file(source_path("fixtures/logs/events.out.tfevents.simple"));
  const std::vector files{
      scratch.write("events.out.tfevents.1000.node.1", whole),
      scratch.write("events.out.tfevents." + time + ".node.2", whole.substr(0, whole.rfind("Loss/train")))};
  return read_run_logs(files, scratch.path()).losses.at("events").rows.size();
}

TEST(RunLogs, EventFilesThatRanksOpenedTogetherAreNoRestart) {
  EXPECT_EQ(rows_with_a_second_file("1001"), 4);
  EXPECT_EQ(rows_with_a_second_file("1100"), 7);
}

}  // namespace
}  // namespace ckptcheck::audit
