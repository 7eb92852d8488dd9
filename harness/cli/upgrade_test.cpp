#include <gmock/gmock.h>

#include "harness/cli/script_test.h"

namespace ckptcheck {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class Upgrades : public ScriptTest {
 protected:
  Upgrades() { scratch.write("t.toml", kTrainer); }

  void pin(const std::string& bugs = "") {
    ASSERT_EQ(shell(fmt::format("rm -rf pin; BUGS='{}' ckptcheck pin pin --trainer t.toml", bugs)), 0)
        << output << errors();
  }
  std::string upgrade(const std::string& bugs = "") {
    shell(fmt::format("BUGS='{}' ckptcheck run upgrade --pinned pin --json", bugs));
    return verdict() == "PASS" ? "PASS" : json("status") + " " + json("cases/0/findings/0/component");
  }
};

TEST_F(Upgrades, ATrainersOwnTraceNamesWhatTodaysCodeLoses) {
  pin();
  EXPECT_EQ(upgrade(), "PASS");
  EXPECT_EQ(upgrade("loses-rng"), "FAIL rng");
  EXPECT_EQ(upgrade("wrong-batch"), "FAIL data");
  EXPECT_EQ(upgrade("ignores-resume"), "FAIL step");
  EXPECT_EQ(upgrade("loses-hidden"), "FAIL other");
  EXPECT_EQ(upgrade("loses-best"), "FAIL other");
  EXPECT_THAT(message(), HasSubstr("best is 6 instead of 12"));
}

TEST_F(Upgrades, WithoutATraceTheLossesAndTheLastSaveDecide) {
  pin("no-trace saves-metadata");
  EXPECT_EQ(upgrade("no-trace saves-metadata"), "PASS");
  EXPECT_EQ(json("cases/0/unobserved/1"), "restored state");
  EXPECT_EQ(upgrade("no-trace loses-rng"), "FAIL other");
  EXPECT_EQ(upgrade("no-trace ignores-resume"), "FAIL step");
}

TEST_F(Upgrades, AResumeThatCrashesFails) {
  pin();
  shell("BUGS=raises ckptcheck run upgrade --pinned pin --json");
  EXPECT_EQ(verdict(), "FAIL resume_failed");
}

TEST_F(Upgrades, ANumberThatFollowsFromTheCodeIsShownSoByAFreshRun) {
  const auto with_format = [&](int number) {
    script(fmt::format(R"(train; sed -i 's/}}/, "format": {}}}/' "$1/last.json")", number));
  };
  with_format(1);
  pin();
  with_format(2);
  EXPECT_EQ(upgrade(), "PASS");
  EXPECT_EQ(json("cases/0/dispositions/0/key") + " " + json("cases/0/dispositions/0/disposition"),
            "format equivalent");
}

TEST_F(Upgrades, AValueWhoseKeyIsGoneIsLookedForByItsValue) {
  const auto saving = [&](const std::string& key, int resumed) {
    script(fmt::format(R"(n=1; ! resumed || n={}; train; sed -i "s/}}/, \"{}\": $n}}/" "$1/last.json")",
                       resumed, key));
  };
  saving("tokens", 700);
  pin("no-trace");
  saving("seen", 700);
  EXPECT_EQ(upgrade("no-trace"), "PASS");
  saving("seen", 300);
  EXPECT_EQ(upgrade("no-trace"), "INCONCLUSIVE other");
  EXPECT_THAT(message(), HasSubstr("tokens has no equal"));
}

TEST_F(Upgrades, AFileThatCannotBeSearchedIsRefused) {
  script(R"(! resumed || cat "$1/state.gz"; train; echo "$PWD" | gzip >"$1/state.gz")");
  EXPECT_EQ(shell("ckptcheck pin pin --trainer t.toml"), 2);
  EXPECT_THAT(errors(), HasSubstr("state.gz: is compressed"));
}

TEST_F(Upgrades, PathsAndSecretsStayOutAndThePathsComeBack) {
  script(R"(if resumed; then [[ $(<"$1/where.txt") == "$1 $PWD "* ]] || exit 9; fi
            train; echo "$1 $PWD $API_TOKEN" >"$1/where.txt")");
  ASSERT_EQ(shell("API_TOKEN=Zx81hQ77vvK20abc ckptcheck pin pin --trainer t.toml"), 0) << output << errors();
  shell("cat pin/saved/where.txt");
  EXPECT_EQ(output, "{ckptcheck:out} {ckptcheck:project} ***\n");
  EXPECT_EQ(shell("grep -r -e \"$PWD\" -e Zx81 pin"), 1) << output;
  EXPECT_EQ(shell("mkdir 'b c'; cp -r pin t.toml *.sh 'b c'; cd 'b c'; ckptcheck run upgrade --pinned pin"),
            0)
      << output;
}

TEST_F(Upgrades, APathThatCannotBeTakenOutIsRefused) {
  script(R"(! resumed || cat "$1/state.bin"; train; printf '\0\1%s\0' "$1" >"$1/state.bin")");
  EXPECT_EQ(shell("ckptcheck pin pin --trainer t.toml"), 2);
  EXPECT_THAT(errors(), AllOf(HasSubstr("state.bin"), HasSubstr("cannot be rewritten")));
  EXPECT_FALSE(fs::exists(scratch / "pin"));
}

TEST_F(Upgrades, ATrainerThatDoesNotRepeatItsResumeIsNotPinned) {
  EXPECT_EQ(shell("BUGS=jitters ckptcheck pin pin --trainer t.toml --json"), 3) << output;
  EXPECT_EQ(json("findings/0/code"), "not_reproducible");
}

TEST_F(Upgrades, AFolderThatExistsIsLeftAlone) {
  scratch.write("pin/mine.txt", "mine");
  EXPECT_EQ(shell("ckptcheck pin pin --trainer t.toml"), 2);
  EXPECT_EQ(files_under(scratch / "pin"), std::vector<fs::path>{"mine.txt"});
}

TEST_F(Upgrades, APinSurvivesGitWhateverTheProjectIgnores) {
  pin();
  EXPECT_EQ(shell("git init -q && echo '*.json*' >.gitignore && git add pin t.toml *.sh && "
                  "git -c core.autocrlf=true checkout-index --prefix=clone/ pin/.gitattributes $(git "
                  "ls-files pin | grep -v attributes) && "
                  "ckptcheck run upgrade --pinned clone/pin"),
            0)
      << output << errors();
}

TEST_F(Upgrades, APinThatIsNotWholeIsRefusedByName) {
  pin();
  const auto refusal = [&](const std::string& change) {
    EXPECT_EQ(shell(fmt::format("rm -rf p; cp -r pin p; {}; ckptcheck run upgrade --pinned p", change)), 2)
        << change;
    return errors();
  };
  EXPECT_THAT(refusal("rm p/saved/last.json"), HasSubstr("p/saved/last.json: is missing"));
  EXPECT_THAT(refusal("echo >>p/continued/last.json"), HasSubstr("p/continued/last.json: has changed"));
  EXPECT_THAT(refusal("sed -i 's/\"version\": 1/\"version\": 2/' p/pin.json"), HasSubstr("version 1, not 2"));
  EXPECT_THAT(refusal("sed -i 's,\"file\": \"last,\"file\": \"../last,' p/pin.json"),
              HasSubstr("leads out of the pin"));
  EXPECT_THAT(refusal("rm p/pin.json"), HasSubstr("is no pin"));
}

TEST_F(Upgrades, AKeptUpgradeIsJudgedAgainAndItsRerunLineWorks) {
  pin();
  ASSERT_EQ(upgrade("loses-rng"), "FAIL rng");
  const std::string folder = json("cases/0/folder");
  const std::string first = message();
  EXPECT_EQ(shell("BUGS=loses-rng " + json("cases/0/rerun")), 1);
  EXPECT_EQ(
      shell(shell_line({"rm", "-r", "pin"}) + "; " + shell_line({"ckptcheck", "judge", "--json", folder})),
      1);
  EXPECT_EQ(message(), first);
}

TEST_F(Upgrades, TheReferenceTrainersPinCatchesItsFaults) {
  const std::string trainer =
      shell_line({"--trainer", program_path("../share/ckptcheck/reference_impl/trainer.toml")});
  ASSERT_EQ(shell("ckptcheck pin pin " + trainer), 0) << output << errors();
  const std::string line = "ckptcheck run upgrade --json --pinned pin " + trainer;
  EXPECT_EQ(shell(line), 0) << output;
  EXPECT_EQ(shell(line + " --fault optimizer-state-dropped"), 1);
  EXPECT_EQ(json("causes/0/component"), "optimizer");
}

class StoredCheckpoints : public Upgrades {
 protected:
  StoredCheckpoints() { shell("mkdir old; BUGS=no-trace ./counter.sh old 12 5"); }

  void write_case(const std::string& keys, const std::string& expectation) {
    scratch.write("case.toml",
                  fmt::format("files.old = 'old/last.json'\n[runs.whole]\n[runs.today]\nresume = 'old'\n{}\n"
                              "[[expect]]\n{}\n",
                              keys, expectation));
  }
};

TEST_F(StoredCheckpoints, ACaseResumesFromOneAndIsHeldAgainstAnUnbrokenRun) {
  write_case("resume_step = 5", "run = 'today'\ncontinues = 'whole'");
  const std::string before = read_file(scratch / "old/last.json");
  EXPECT_EQ(shell(run), 0) << output;
  EXPECT_EQ(shell("BUGS=loses-rng " + run), 1);
  EXPECT_EQ(shell("BUGS=ignores-resume " + run), 1);
  EXPECT_EQ(read_file(scratch / "old/last.json"), before);
}

TEST_F(StoredCheckpoints, ItsStepComesFromItsNameOrMustBeGiven) {
  write_case("", "run = 'today'\nstarts_after_step = 5");
  EXPECT_EQ(shell(run), 2);
  EXPECT_THAT(message(), HasSubstr("give that as `resume_step`"));
  scratch.write("t.toml", replaced(kTrainer, "last.json", "{step}.json"));
  EXPECT_EQ(
      shell("mv old/last.json old/0005.json; sed -i s/last.json/0005.json/ case.toml; BUGS=numbers-saves " +
            run),
      0)
      << output;
}

TEST_F(StoredCheckpoints, ACaseNamesAnyFileThatARunWrote) {
  script(
      R"(train; mkdir -p "$1/export"; cp "$1/last.json" "$1/best-0.31.json"; ln -sf "$1/best-0.31.json" "$1/best"
            sed "${EDIT:-}" "$1/last.json" >"$1/export/model.json")");
  write_case("resume_step = 5",
             "in = 'today.out/export/model.json'\nsame_as = 'today.out/best-*.json'\n"
             "[[expect]]\nin = 'today.out/best/step'\nsame_as = 'whole.checkpoint/step'");
  EXPECT_EQ(shell(run), 0) << output;
  EXPECT_EQ(shell("EDIT='s/\"ema\": 0/\"ema\": 1/' " + run), 1);
  EXPECT_THAT(message(), AllOf(HasSubstr("ema"), Not(HasSubstr("weight"))));
  write_case("resume_step = 5", "in = 'today.out/exprot'\nhas_keys = '*'");
  EXPECT_EQ(shell(run), 2);
  EXPECT_THAT(message(), HasSubstr("export"));
}

}  // namespace
}  // namespace ckptcheck
