#include <gmock/gmock.h>

#include "harness/cli/shell_test.h"

namespace ckptcheck {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class Matrix : public ShellTest {
 protected:
  // fixtures/trainers/counter.sh, with these as its listed faults.
  int run(const std::string& faults, const std::string& flags = "--json", const std::string& bugs = "") {
    const std::string start = fmt::format("env {{options}} bash '{}' {{out}} {{total}} {{stop}}",
                                          source_path("fixtures/trainers/counter.sh").string());
    scratch.write(
        "t.toml",
        fmt::format("train = \"{0}\"\nresume = \"{0} {{checkpoint}}\"\ncheckpoint = '{{out}}/last.json'\n"
                    "total = 12\noptions.fault = 'BUGS={{value}}'\nenv.BUGS = '{1}'\n{2}",
                    start, bugs, faults));
    scratch.write("mine/idle.toml", "runs.a.stop = 1\n[[expect]]\nin = 'a.checkpoint'\nhas_keys = '*'");
    return shell("ckptcheck run mine restart/cuts --cuts 7 --trainer t.toml --faults " + flags);
  }
};

TEST_F(Matrix, ShowsWhatCatchesEachFaultAndWhatCatchesNothing) {
  const std::string faults = "faults = { loses-rng = 'rng', wrong-batch = { component = 'data' } }";
  EXPECT_EQ(run(faults), 0) << output;
  EXPECT_EQ(json("faults/1/name"), "wrong-batch");
  EXPECT_EQ(json("faults/1/caught") + json("faults/1/diagnosed"), "truetrue");
  EXPECT_EQ(json("faults/1/cases/0/name"), "restart/cuts@cut=7,compile=false");
  EXPECT_EQ(json("idle_cases/0"), "mine/idle");
  EXPECT_TRUE(fs::is_empty(scratch / "tmp"));
  EXPECT_EQ(run(faults, ""), 0);
  EXPECT_THAT(output, AllOf(testing::ContainsRegex("PASS +loses-rng +rng +no +- +1 case: restart/cuts\n"),
                            HasSubstr("none of the faults:\n  mine/idle\n"),
                            HasSubstr("2 of 2 faults caught, 2 diagnosed")));
}

TEST_F(Matrix, AFaultThatEscapesOrIsMisnamedFailsIt) {
  EXPECT_EQ(run("faults.harmless = 'rng'"), 1);
  EXPECT_EQ(json("faults/0/caught") + json("faults/0/diagnosed"), "falsefalse");
  EXPECT_EQ(run("faults.loses-rng = 'data'"), 1);
  EXPECT_EQ(json("faults/0/caught") + json("faults/0/diagnosed"), "truefalse");
  EXPECT_EQ(json("faults/0/component"), "rng");
}

TEST_F(Matrix, ACaseThatFailsAnywayOrCannotRunCatchesNothing) {
  EXPECT_EQ(run("faults.loses-rng = 'rng'", "--json", "loses-rng"), 1);
  EXPECT_EQ(json("faults/0/caught"), "false");
  EXPECT_EQ(run("faults.fails-at-once = 'rng'"), 2);
  EXPECT_EQ(json("faults/0/error/code"), "run_failed");
}

TEST_F(Matrix, ABadCatalogueIsRefusedWithItsPlace) {
  scratch.write("list.toml",
                "[faults.a]\ncomponent = 'rng'\nrules = { correct = 'list.toml', faulty = 'absent' }");
  for (const auto& [faults, cause] : {std::pair{"", "lists none"},
                                      {"faults.a = 'rgn'", "t.toml:7: faults.a: unknown name"},
                                      {"faults = 'absent.toml'", "absent.toml does not exist"},
                                      {"faults = 'list.toml'", "list.toml:3: faults.a.rules.faulty"}}) {
    EXPECT_EQ(run(faults), 2);
    EXPECT_THAT(json("error"), HasSubstr(cause));
  }
  EXPECT_EQ(run("faults.loses-rng = 'rng'", "--json --fault lose-rng"), 2);
  EXPECT_THAT(json("error"), HasSubstr("did you mean \"loses-rng\"?"));
}

TEST_F(Matrix, ARulesFileIsAFaultThatTheTrainerNeverHearsOf) {
  EXPECT_EQ(shell("ckptcheck run classification --faults --fault 'same-shape-*' --json"), 0);
  EXPECT_THAT(json("faults/0/finding/message"), HasSubstr("gets the value of model.layers.0.post_attention"));
  EXPECT_EQ(shell("ckptcheck run classification --fault rope-permutation-missing --json"), 1);
  EXPECT_EQ(json("counts/FAIL") + " " + json("counts/ERROR"), "1 0");
}

TEST_F(Matrix, EachSeedIsAnotherRunAndItsOwnCase) {
  EXPECT_EQ(shell("ckptcheck run roundtrip/whole_state --seeds 4-5 --fault optimizer-state-dropped --json"),
            1);
  EXPECT_EQ(json("cases/1/name"), "roundtrip/whole_state#5");
  const std::string message = json("cases/1/findings/0/message");
  EXPECT_NE(json("cases/0/findings/0/message"), message);
  EXPECT_EQ(shell(json("cases/1/rerun") + " --json"), 1);
  EXPECT_EQ(json("cases/0/findings/0/message"), message);
  for (const char* seeds : {"0", "5-4", "1-2-3", "x", "1-9999"})
    EXPECT_EQ(shell(fmt::format("ckptcheck run --list --seeds {}", seeds)), 2) << seeds;
}

TEST_F(Matrix, TheContributorsExampleFailsAndPassesAsItSays) {
  const std::string guide = read_file(source_path("CONTRIBUTING.md"));
  const std::size_t start = guide.find("```toml\n") + 8;
  const std::string text = guide.substr(start, guide.find("```", start) - start);
  scratch.write("cases/restart/second_epoch.toml", text);
  EXPECT_EQ(shell("ckptcheck run cases --fault shuffle-order-wrong"), 1);
  const std::size_t failure = output.find("FAIL restart/second_epoch: ");
  EXPECT_THAT(guide, HasSubstr(output.substr(failure, output.find("    key ") - failure)));
  EXPECT_EQ(shell("ckptcheck run cases"), 0);
  EXPECT_EQ(
      shell("sed -i '1a catches = [\"shuffle-order-wrong\"]' cases/*/* && ckptcheck run cases --catches"), 0);
  EXPECT_EQ(shell("sed -i 's/^stop = .*/stop = 2/' cases/*/* && ckptcheck run cases --catches"), 1);
}

TEST_F(Matrix, ACaseCanClaimAFaultForOneValueOfItsMatrix) {
  const auto claiming = [&](const std::string& variant) {
    scratch.write("a.toml", "catches = 'rng-lost-at-epoch-end@" + variant +
                                "'\nmatrix.cut = [4, 5]\nruns.a.stop = '{cut}'\n"
                                "runs.b.resume = 'a'\n[[expect]]\nrun = 'b'\nrestores = 'a'");
    return shell("ckptcheck run a.toml --catches --json");
  };
  EXPECT_EQ(claiming("cut=5"), 0);
  EXPECT_EQ(json("counts/PASS"), "1");
  EXPECT_EQ(claiming("cut=4"), 1);
  EXPECT_EQ(claiming("cut=6"), 2);
}

}  // namespace
}  // namespace ckptcheck
