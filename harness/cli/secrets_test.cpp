#include <gmock/gmock.h>

#include "harness/cli/script_test.h"

namespace ckptcheck {
namespace {

using testing::HasSubstr;
using testing::Not;

// Every made-up secret here has FAKE in it.
class Leaks : public ScriptTest {
 protected:
  // The files under these paths that show a secret. A trainer's checkpoints are evidence, and stay whole.
  std::string leaks(const std::string& paths = "shown report tmp") {
    shell(fmt::format("grep -rl --exclude=last.json --exclude='*.py' FAKE {}", paths));
    return output + errors();
  }

  int run_with(const std::string& variables, const std::string& flags = "") {
    return shell(
        fmt::format("{} ckptcheck run case.toml --trainer t.toml --report report --annotate {} >shown 2>&1",
                    variables, flags));
  }

  void pass_flags(const std::string& flags, const std::string& more = "") {
    scratch.write(
        "t.toml",
        fmt::format("train = '''bash script.sh {{out}} {{total}} {{stop}} \"\" {0}'''\n"
                    "resume = '''bash script.sh {{out}} {{total}} {{stop}} {{checkpoint}} {0}'''\n"
                    "checkpoint = '{{out}}/last.json'\nmetrics = '{{out}}/metrics.jsonl'\ntotal = 12\n{1}",
                    flags, more));
  }

  std::string shown() const { return read_file(scratch / "shown"); }
};

TEST_F(Leaks, AFlagsValueIsInNoReportAndNoKeptFile) {
  pass_flags("--hub-token FAKE222 --api-key=FAKEkey db.password=FAKEpw --max-tokens 64");
  script("echo \"$@\" | tee \"$1/train.log\"; resumed && exit 1; train");
  EXPECT_EQ(run_with(""), 1);
  EXPECT_THAT(shown(), HasSubstr("--hub-token *** --api-key=*** db.password=*** --max-tokens 64"));
  EXPECT_EQ(leaks(), "");
  EXPECT_EQ(run_with("", "--json"), 1);
  EXPECT_EQ(leaks(), "");
}

TEST_F(Leaks, AnOptionsValueFromACaseIsMasked) {
  pass_flags("", "[options]\nlogin = '--password {value}'\n");
  scratch.write("case.toml",
                "custom_options = ['login']\n[runs.a]\noptions = {login = 'FAKEword'}\n[[expect]]\nin = "
                "'a.checkpoint'\nhas_keys = ['step']\n");
  script("echo \"bad $6\"; exit 1");
  EXPECT_EQ(run_with(""), 2);
  EXPECT_THAT(shown(), HasSubstr("bad ***"));
  EXPECT_EQ(leaks(), "");
}

TEST_F(Leaks, AVariablesValueIsMaskedWhereverTheScriptPrintsIt) {
  pass_flags("", "[env]\nWANDB_API_KEY = 'FAKE333'\n");
  script("echo \"401 for $HF_TOKEN, $WANDB_API_KEY and https://u:FAKEother@host\"; resumed && exit 1; train");
  EXPECT_EQ(run_with("HF_TOKEN=FAKE111"), 1);
  EXPECT_THAT(shown(), HasSubstr("401 for ***, *** and https://u:***@host"));
  EXPECT_EQ(leaks(), "");
}

TEST_F(Leaks, TheTailOfALogDoesNotBeginInsideASecret) {
  script("resumed && { printf '%s%4090s' $HF_TOKEN x; exit 1; }; train");
  EXPECT_EQ(run_with("HF_TOKEN=0123456789-FAKE"), 1);
  EXPECT_EQ(leaks(), "");
}

TEST_F(Leaks, ASavedSecretThatDiffersStillFailsAndIsNotShown) {
  script(R"(train; token='"FAKEsaved"'; resumed && token=null
            sed -i "s/}/, \"args\": {\"hf_token\": $token}}/" "$1/last.json")");
  EXPECT_EQ(run_with(""), 1);
  EXPECT_THAT(read_file(scratch / "report/summary.md"), HasSubstr("args/hf_token is null instead of"));
  EXPECT_EQ(leaks(), "");
}

TEST_F(Leaks, ACheckpointsSecretIsMaskedInTheLogOfAResumeThatFails) {
  script(R"(resumed && { echo "FAKEsaved is refused"; exit 1; }; train
            sed -i 's/}/, "hub_token": "FAKEsaved"}/' "$1/last.json")");
  EXPECT_EQ(run_with(""), 1);
  EXPECT_EQ(leaks(), "");
}

TEST_F(Leaks, ATraceIsJudgedUnmaskedAndKeptAsMaskedJson) {
  script(R"(train; token=FAKEone; resumed && token=FAKEtwo
            sed -i "s/\"buffers\"/\"other\": {\"api_key\": \"$token\"}, &/" "$CKPTCHECK_TRACE")");
  EXPECT_EQ(run_with(""), 1);
  EXPECT_EQ(leaks(), "");
  ASSERT_EQ(shell("tail -1 tmp/*/1-*/runs/second/trace.jsonl"), 0);
  EXPECT_EQ(json("state/other/api_key"), "***");
}

TEST_F(Leaks, SwitchesAndWordsUnderSecretNamesChangeNothing) {
  EXPECT_EQ(shell("A_TOKEN=1 B_SECRET=true C_PASSWORD=PASS TOKENIZERS_PARALLELISM=false " + run), 0);
  EXPECT_EQ(verdict(), "PASS");
  EXPECT_THAT(output, Not(HasSubstr("***")));
}

TEST_F(Leaks, AKeptFolderIsMaskedAfterASignalToo) {
  script("echo $HF_TOKEN; resumed && : >hangs && sleep 600; train");
  for (const char* signal : {"TERM", "KILL"}) {
    // The pipe ends when all of the harness's own processes have.
    shell(
        fmt::format("rm -f hangs; (HF_TOKEN=FAKE111 {} --keep & until [ -e hangs ]; do sleep 0.01; done; "
                    "kill -{} $!; wait) | cat",
                    run, signal));
    EXPECT_EQ(leaks("tmp"), "") << signal;
  }
  shell("cat tmp/*/1-*/runs/second/log.txt");
  EXPECT_EQ(output, "***\n***\n");
}

TEST_F(Leaks, EveryTextBesideTheCheckpointIsMaskedAndADotenvFileIsKnown) {
  scratch.write(".env", "WANDB_API_KEY=FAKE81aa11\n");
  script(
      R"(. ./.env; mkdir -p "$1/logs"; echo "$WANDB_API_KEY is no login" | tee "$1"/{logs/rank0.txt,log.csv,a.log.1}
            resumed && exit 1; train)");
  EXPECT_EQ(run_with(""), 1);
  EXPECT_EQ(leaks(), "");
}

TEST_F(Leaks, AMistakeInATrainerFileQuotesNoPartOfASecret) {
  for (const auto& [flags, more] :
       {std::pair{"--password a{FAKE}9", ""}, {"", "env.DB_PASSWORD = 'a{FAKE}9'"}}) {
    pass_flags(flags, more);
    EXPECT_EQ(run_with(""), 2);
    EXPECT_THAT(shown(), HasSubstr("double them"));
    EXPECT_EQ(leaks("shown report"), "");
  }
}

TEST_F(Leaks, MaskingWritesThroughNoLink) {
  scratch.write("mine/real.log", "FAKE111\n");
  script(R"(resumed || { train; exit; }; ln -s "$PWD/mine" "$1/logs"; ln -s "$PWD/mine/real.log" "$1/soft.log"
            ln mine/real.log "$1/hard.log"; exit 1)");
  EXPECT_EQ(run_with("HF_TOKEN=FAKE111"), 1);
  EXPECT_EQ(read_file(scratch / "mine/real.log"), "FAKE111\n");
}

TEST_F(Leaks, InspectNamesACredentialAndDiffFailsWithoutShowingIt) {
  const std::string tail(90, 'x');
  for (const std::string name : {"a", "b"}) {
    scratch.write(
        name + ".json",
        fmt::format(R"({{"hub_token": "FAKE{0}{1}", "eos_token": "END", "max_tokens": 7, "password": "p{0}",
                                  "note": "{2} FAKE{0}{1}"}})",
                    name, tail, std::string(50, 'n')));
  }
  EXPECT_EQ(shell("ckptcheck inspect a.json --json"), 0);
  EXPECT_EQ(json("credential_keys/0"), "hub_token");
  EXPECT_EQ(json("scalars/password"), "***");
  EXPECT_EQ(json("scalars/eos_token"), "END");
  EXPECT_EQ(shell("ckptcheck inspect a.json"), 0);
  EXPECT_THAT(output, HasSubstr("holds a credential in hub_token, note, password"));
  for (const std::string command :
       {"inspect a.json", "inspect a.json --subtree hub_token", "diff a.json b.json"}) {
    for (const char* flag : {"", "--all", "--json"}) {
      EXPECT_EQ(shell(fmt::format("ckptcheck {} {} 2>&1", command, flag)),
                command.starts_with("diff") ? 1 : 0);
      EXPECT_THAT(output, Not(testing::ContainsRegex(R"(FAKE|"p[ab][\"])"))) << command << flag;
    }
  }
}

TEST_F(Leaks, AnErrorDoesNotRepeatASecretArgument) {
  for (const char* arguments : {"run --hub-token=FAKE222", "inspect https://u:FAKE111@host/x --json",
                                "init https://u:FAKE111@host/train.py"}) {
    EXPECT_EQ(shell(fmt::format("ckptcheck {} >shown 2>&1", arguments)), 2);
    EXPECT_EQ(leaks("shown"), "") << arguments;
  }
}

}  // namespace
}  // namespace ckptcheck
