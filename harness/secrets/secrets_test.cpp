#include <gtest/gtest.h>

#include <span>

#include "harness/secrets/names.h"
#include "harness/secrets/sources.h"

namespace ckptcheck {
namespace {

// Built here, so that no scanner finds a token in this file.
std::string token(const std::string& prefix, std::size_t size, std::string_view alphabet = "aB3dE5gH7jK9mN") {
  std::string text = prefix;
  for (std::size_t i = 0; i < size; ++i) text += alphabet[i % alphabet.size()];
  return text;
}

std::string masked_command(const Words& words) {
  Secrets secrets;
  learn_command(words, secrets);
  return secrets.masked_text(join(words, " "));
}

TEST(Names, CredentialsAreKnownInEverySpelling) {
  for (const char* name : {"HF_TOKEN",
                           "--hub-token",
                           "hub_token",
                           "args/hf_token",
                           "WANDB_API_KEY",
                           "AWS_SECRET_ACCESS_KEY",
                           "AWS_ACCESS_KEY_ID",
                           "PGPASSWORD",
                           "db.password",
                           "logger.api.key",
                           "apiKey",
                           "APIKey",
                           "--key",
                           "--secret",
                           "SECRET_KEY_BASE",
                           "HF_TOKEN_2",
                           "HF_TOKEN_WRITE",
                           "DB_PASS",
                           "GITHUB_PAT",
                           "MY_KEY",
                           "use_auth_token",
                           "secrets/wandb",
                           "api_keys/0",
                           "headers/Authorization",
                           "CI_JOB_TOKEN",
                           "SLACK_BOT_TOKEN",
                           "INPUT_TOKEN",
                           "MODEL_KEY",
                           "TOKEN_HF",
                           "WANDBKEY",
                           "VAULT_SECRET_ID",
                           "SLACK_WEBHOOK_URL",
                           "config/hub_token/value"})
    EXPECT_TRUE(is_credential(name, "FAKE111")) << name;
}

TEST(Names, TheWordsOfModelsAndTokenizersAreNotCredentials) {
  for (const char* name : {"eos_token",
                           "--pad-token",
                           "eos_token_id",
                           "max_tokens",
                           "key_proj",
                           "attn.key.weight",
                           "tokenizer",
                           "TOKENIZERS_PARALLELISM",
                           "--token-budget",
                           "token_type_ids",
                           "HF_TOKEN_PATH",
                           "--password-file",
                           "SSH_AUTH_SOCK",
                           "rng_key",
                           "rng/key",
                           "--sort-key",
                           "monkey",
                           "GIT_AUTHOR_NAME",
                           "PATH",
                           "OLDPWD",
                           "embeddings.cls_token",
                           "token_embedding",
                           "use_past_key_values",
                           "secret_name",
                           "--keys"})
    EXPECT_FALSE(is_credential(name, "FAKE111")) << name;
}

TEST(Names, AnAmbiguousNameIsJudgedByItsValue) {
  for (const char* value : {"caption", "val/loss_ema", "layers.10.attn", "val_top1", "ImageNet", "0.0001"})
    EXPECT_FALSE(is_credential("--pick-key", value)) << value;
  for (const char* value : {"fake-key-123", "0123456789abcdef", "madeupmadeupmadeup", "hunter22"})
    EXPECT_TRUE(is_credential("--pick-key", value)) << value;
}

TEST(Names, AWordIsASecretAsAVariablesKeyOrAsThePlainFlags) {
  Secrets secrets;
  learn_variable("MY_KEY", "swordfish", secrets);
  learn_variable("SORT_KEY", "length", secrets);
  learn_command({"--key", "halibut", "--dataset-key", "caption"}, secrets);
  EXPECT_EQ(secrets.masked_text("swordfish length halibut caption"), "*** length *** caption");
}

TEST(Names, SwitchesPlaceholdersAndFilesAreNotSecrets) {
  for (const char* value : {"", "1", "true", "False", "None", "<HUB_TOKEN>", "<|im_end|>", "[PAD]", "{value}",
                            "$HF_TOKEN", "model-00001-of-00002.safetensors", "/dev/null", "/absent/gcp/adc"})
    EXPECT_FALSE(is_credential("HF_TOKEN", value)) << value;
}

TEST(Commands, OnlyTheValueOfACredentialIsMasked) {
  EXPECT_EQ(masked_command({"train", "--hub-token", "FAKE222", "--token-budget", "5", "--eos-token", "END"}),
            "train --hub-token *** --token-budget 5 --eos-token END");
  EXPECT_EQ(masked_command({"train", "--api-key=made up", "+db.password='swordfish'", "max_tokens=512"}),
            "train --api-key=*** +db.password='***' max_tokens=512");
  EXPECT_EQ(masked_command({"docker", "--env=HF_TOKEN=swordfish", "--set", "lr=1,secret=halibut,n=2"}),
            "docker --env=HF_TOKEN=*** --set lr=1,secret=***,n=2");
  EXPECT_EQ(masked_command({"train", "--use-auth-token", "corpus", "--token", "--steps", "1200"}),
            "train --use-auth-token corpus --token --steps 1200");
}

TEST(Commands, AShellsScriptIsACommandToo) {
  EXPECT_EQ(masked_command({"sh", "-c", "TOKEN=halibut python t.py --password 'sword fish'; echo done"}),
            "sh -c TOKEN=*** python t.py --password '***'; echo done");
}

TEST(Commands, AShortValueIsMaskedOnlyWhereItIsNamedOrQuoted) {
  EXPECT_EQ(masked_command({"test", "--password", "test", "--data", "test/latest"}),
            "test --password *** --data test/latest");
}

TEST(Masking, AKnownValueIsFoundUnderAnyEscapes) {
  Secrets secrets;
  secrets.add("a\"b'c\\d&<é/9");
  for (const char* spelling :
       {R"(a"b'c\d&<é/9)", R"(a\"b'c\\d&<\u00e9\/9)", R"(a"b\'c\\d&<\xc3\xa9/9)", R"(a"b'\''c\d&<é/9)",
        R"(a&quot;b&#39;c\d&amp;&lt;é/9)", "a%22b%27c%5Cd%26%3C%C3%A9%2F9", R"(a\\\"b'c\\\\d&<é/9)",
        "a\"b'c\033[31m\\d&<é/9"})
    EXPECT_EQ(secrets.masked_text(std::string("saw ") + spelling + " there"), "saw *** there") << spelling;
}

TEST(Masking, NoLengthOfAnAbbreviationShowsAKnownValue) {
  const std::string secret = "Zq81mVx0Lr7Tn2Kp5Wd9Hs4";
  Secrets secrets;
  secrets.add(secret);
  for (std::size_t kept = 3; kept < secret.size(); ++kept) {
    EXPECT_EQ(secrets.masked_text("is \"" + shortened(secret, kept)), "is \"***...");
    EXPECT_EQ(secrets.masked_text("..." + secret.substr(secret.size() - kept) + " x"), "...*** x");
  }
}

TEST(Masking, AHugeValueIsMaskedWhole) {
  std::string secret;
  for (int i = 0; i < 9000; ++i) secret += std::to_string(i) + "x";
  Secrets secrets;
  secrets.add(secret);
  EXPECT_EQ(secrets.masked_text("a " + secret + " b"), "a *** b");
}

TEST(Masking, WellKnownFormsNeedNoName) {
  const Secrets none;
  for (const std::string& each :
       {token("hf_", 34), token("ghp_", 36), token("github_pat_", 82), token("glpat-", 20), token("sk-", 48),
        token("sk-ant-api03-", 90), token("AKIA", 16, "ABC234"), token("AIza", 35), token("xoxb-", 40),
        token("eyJ", 20) + token(".eyJ", 30) + token(".", 43)}) {
    EXPECT_EQ(none.masked_text("401 for " + each + ", again"), "401 for ***, again");
    EXPECT_EQ(none.masked_text("line\\n" + each), "line\\n***");
  }
  const std::string label = std::string("PRIVATE") + " KEY-----";
  EXPECT_EQ(none.masked_text("-----BEGIN " + label + "\nabc\ndef\n-----END " + label),
            "-----BEGIN " + label + "\n***\n-----END " + label);
}

TEST(Masking, PasswordsInAddressesAndAssignmentsNeedNotBeKnown) {
  const Secrets none;
  for (const auto& [text, shown] : std::vector<std::pair<std::string, std::string>>{
           {"https://u:p@ss@host/a@b", "https://u:***@host/a@b"},
           {"redis://:pw@host", "redis://:***@host"},
           {"s3://id:ab/cd@bucket/x", "s3://id:***@bucket/x"},
           {"https://host/x?a=1&access_token=FAKE111&b=2", "https://host/x?a=1&access_token=***&b=2"},
           {"{'lr': 0.1, 'api_key': 'swordfish'}", "{'lr': 0.1, 'api_key': '***'}"},
           {"Namespace(hub_token='FAKE111', eos_token='END')", "Namespace(hub_token='***', eos_token='END')"},
           {"Authorization: Bearer FAKE111", "Authorization: Bearer ***"},
           {R"(os.environ["WANDB_API_KEY"] = "FAKE111")", R"(os.environ["WANDB_API_KEY"] = "***")"},
           {"api_key: str = 'FAKE111'", "api_key: str = '***'"},
           {"login(key='" + token("", 40) + "')", "login(key='***')"},
           {"[('api_key', 'FAKE111')]", "[('api_key', '***')]"},
           {"hub_token ....... FAKE111", "hub_token ....... ***"},
           {"| hub_token | FAKE111 |", "| hub_token | *** |"},
           {"curl --user me:FAKE111 x", "curl --user me:*** x"},
           {"password: FAKE111\n", "password: ***\n"}})
    EXPECT_EQ(none.masked_text(text), shown);
}

TEST(Masking, OrdinaryOutputStaysAsItIs) {
  const Secrets none;
  for (const char* text :
       {"http://host:8080/a@b ssh://git@host/repo", "login(token=args.hf_token)", "token = os.environ['X']",
        "error: --hub-token is required", "[--hub-token HUB_TOKEN]", "Unexpected token: comma", "token=None",
        "Missing key: h.0.attn.c_attn.bias", "sk-learn-baseline-of-the-second-try", "hf_trainer_checkpoint",
        "task-0123456789abcdef0123", "loss per token: 2.345678", "['token', 'label']",
        "docker run --user me:staff -u 1000:1000", "100%|###| 5/5 \\x1b"})
    EXPECT_EQ(none.masked_text(text), text);
}

TEST(Masking, AReportKeepsItsStructureWhateverASecretIs) {
  Secrets secrets;
  for (const char* value : {"1", "true", "PASS", "optimizer", "status", "12345678"})
    learn_variable("MY_SECRET", value, secrets);
  const Value report = Value::Table{{"schema", 1},    {"status", "PASS"},  {"component", "optimizer"},
                                    {"forked", true}, {"bytes", 12345678}, {"message", "step 1 is true"}};
  EXPECT_EQ(secrets.masked(report), report);
  const Value data = Value::Table{{"scalars", Value::Table{{"code", "optimizer"}, {"pin", 12345678}}}};
  EXPECT_EQ(secrets.masked(data).show(), R"({scalars = {code = "***", pin = "***"}})");
}

TEST(Masking, WhatALogOrADotenvFileNamesIsMaskedWhereItStandsAlone) {
  Secrets secrets;
  learn_text("+ export WANDB_API_KEY=FAKE81aa11\n", secrets);
  learn_dotenv(
      "LR=0.001\r\nexport DB_PASSWORD = 'sword fish'\r\nCKPT_KEY=encoder.layers.0\nTOKEN=halibut # mine",
      secrets);
  EXPECT_EQ(secrets.masked_text("FAKE81aa11 sword fish halibut 0.001 encoder.layers.0"),
            "*** *** *** 0.001 encoder.layers.0");
}

TEST(Checkpoints, SavedCommandsAndPairsHoldCredentialsToo) {
  const Tree tree{{"cmd", Value("python train.py --db-password sunshine1")},
                  {"env/0/0", Value("HF_TOKEN")},
                  {"env/0/1", Value("halibut")},
                  {"overrides/0", Value("db.password=moonshine1")},
                  {"overrides/1", Value("model.name=moonshine")}};
  Secrets secrets;
  EXPECT_EQ(keys_with_credentials(tree, {}, secrets), (Words{"cmd", "env/0/1", "overrides/0"}));
}

TEST(Checkpoints, TheKeysThatHoldCredentialsAreNamed) {
  const std::string yaml = "lr: 0.1\napi_key: FAKE333\n";
  Tensor settings =
      Tensor::from_bytes(DType::kU8, {std::ssize(yaml)}, std::as_bytes(std::span(yaml.data(), yaml.size())));
  settings.opaque = true;
  const Tree tree{{"args/hub_token", Value("FAKE444")},  {"args/push_token", Value()},
                  {"args/eos_token", Value("END")},      {"args/data", Value("https://u:pw1@host")},
                  {"argv/9", Value("--password")},       {"argv/10", Value("swordfish")},
                  {"vocab.json/password", Value(20786)}, {"hparams.yaml", settings}};
  Secrets secrets;
  EXPECT_EQ(keys_with_credentials(tree, {{"note", token("hf_", 34)}}, secrets),
            (Words{"args/data", "args/hub_token", "argv/10", "hparams.yaml", "note"}));
}

TEST(SecretsInLists, AnotherNameOfTheSameVariableIsNotItsValue) {
  const auto masked = [](const std::string& second) {
    return Secrets().masked_text(R"(["lightning.Checkpoint._fs._fs_token_",")" + second + R"("])");
  };
  EXPECT_EQ(masked("lightning.Trainer.callbacks.0._fs._fs_token_").find("***"), std::string::npos);
  EXPECT_NE(masked("q8Zk3LmX0pR7vT2w").find("***"), std::string::npos);
}

}  // namespace
}  // namespace ckptcheck
