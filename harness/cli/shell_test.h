#pragma once

#include <gtest/gtest.h>

#include "harness/formats/json.h"
#include "harness/launch/command.h"
#include "harness/launch/process.h"
#include "harness/tree/tree.h"
#include "testing/scratch.h"

namespace ckptcheck {

// Runs shell lines in a scratch folder, with the built programs on the PATH.
class ShellTest : public testing::Test {
 protected:
  int shell(const std::string& line) {
    fs::create_directories(scratch / "tmp");
    const Exit exit = run_process(
        {{"bash", "-c", fmt::format("PATH=$BIN:$PATH; {{ {}; }} 2>errors", line)},
         scratch.path(),
         {{"TMPDIR", scratch / "tmp"}, {"BIN", program_path("")}, {"TERM", "xterm"}, {"NO_COLOR", ""}},
         scratch / "output",
         300});
    output = read_file(scratch / "output");
    return exit.code;
  }

  std::string json(const std::string& key) const {
    const Tree tree = tree_of(parse_json(output, {"output", 1}));
    const Value& value = std::get<Value>(tree.at(key));
    return value.as<std::string>() != nullptr ? *value.as<std::string>() : value.show();
  }

  Scratch scratch;
  std::string output;
};

}  // namespace ckptcheck
