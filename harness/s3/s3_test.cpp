#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <unistd.h>

#include "harness/formats/store.h"
#include "harness/s3/proxy.h"
#include "harness/s3/session.h"
#include "harness/secrets/secrets.h"
#include "harness/tree/error.h"
#include "testing/scratch.h"

// What needs a server is tested in testing/python/s3_test.py.
namespace ckptcheck::s3 {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

TEST(Address, KeepsAKeyAsItIsButForItsDots) {
  EXPECT_EQ(Address::parse("s3://b/a//c d+%2F").key, "a//c d+%2F");
  EXPECT_EQ(Address::parse("s3://b/run/checkpoint-2/../best.pt").key, "run/best.pt");
  EXPECT_EQ(Address::parse("s3://b/../../x").text(), "s3://b/x");
  EXPECT_EQ(Address::parse("s3://b").as_folder().key, "");
}

TEST(Address, CannotNameAnotherHost) {
  for (const char* text : {"s3://", "s3:///key", "s3://me:pw@host/key", "s3://host:80/key", "s3://a#b/key"})
    EXPECT_THROW(Address::parse(text), Error) << text;
  EXPECT_THAT(error_of([] { Address::parse("s3://ID:k9/Zq7@runs/a"); }),
              testing::StartsWith("s3://***@runs/a: "));
}

TEST(Url, HasTheBucketInItsHostOnlyWhereThatWorks) {
  EXPECT_EQ(url_of({"runs", "a b/c+d"}, {}, {}, "eu-west-1"),
            "https://runs.s3.eu-west-1.amazonaws.com/a%20b/c%2Bd");
  EXPECT_EQ(url_of({"my.runs", "a"}, {}, {}, "cn-north-1"),
            "https://s3.cn-north-1.amazonaws.com.cn/my.runs/a");
  EXPECT_EQ(url_of({"runs"}, {{"prefix", "a/"}, {"uploads", ""}}, {.endpoint = "http://lab:9000"}, "x"),
            "http://lab:9000/runs?prefix=a%2F&uploads=");
  EXPECT_EQ(url_of({"runs"}, {}, {.endpoint = "https://lab", .addressing_style = "virtual"}, "x"),
            "https://runs.lab/");
}

TEST(Proxy, TellsTheStoreFromOtherHosts) {
  EXPECT_TRUE(is_host_of("", "runs.s3.eu-west-1.amazonaws.com:443"));
  EXPECT_FALSE(is_host_of("", "sts.amazonaws.com:443"));
  EXPECT_TRUE(is_host_of("https://lab/s3", "runs.lab:443"));
  EXPECT_FALSE(is_host_of("http://lab:9000", "lab:5000"));
  EXPECT_FALSE(is_host_of("http://lab", "colab"));
}

TEST(Proxy, ServesNobodyWhoLacksItsPassword) {
  Proxy proxy({}, {[](std::int64_t, std::size_t) {}, [] { return true; }});
  const std::string url = proxy.variables().at("https_proxy");
  const std::string own = url.substr(url.find('@') + 1);
  const Connection connection(own, "http");
  const std::string request = fmt::format("CONNECT {} HTTP/1.1\r\n\r\n", own);
  ASSERT_EQ(write(connection.socket(), request.data(), request.size()), request.size());
  pollfd answered{connection.socket(), POLLIN};
  ASSERT_EQ(poll(&answered, 1, -1), 1);
  std::string answer(12, ' ');
  ASSERT_EQ(read(connection.socket(), answer.data(), answer.size()), answer.size());
  EXPECT_EQ(answer, "HTTP/1.1 407");
}

TEST(Times, AreReadInEachFormThatS3AndItsToolsWrite) {
  for (const char* time : {"2026-01-31T12:00:00Z", "2026-01-31T12:00:00.000Z", "2026-01-31T14:00:00+02:00",
                           "Sat, 31 Jan 2026 12:00:00 GMT"})
    EXPECT_EQ(seconds_since_1970(time), 1769860800) << time;
}

class AwsSettings : public testing::Test {
 protected:
  Settings read(std::string_view config, std::string_view keys, Variables variables = {}) {
    write_file(folder_ / "config", config);
    write_file(folder_ / "keys", keys);
    variables.insert(
        {{"AWS_CONFIG_FILE", folder_ / "config"}, {"AWS_SHARED_CREDENTIALS_FILE", folder_ / "keys"}});
    for (const char* name :
         {"PROFILE", "DEFAULT_PROFILE", "REGION", "DEFAULT_REGION", "ENDPOINT_URL", "ENDPOINT_URL_S3",
          "ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "MAX_ATTEMPTS"})
      variables.emplace(fmt::format("AWS_{}", name), "");
    return read_settings(variables);
  }

  ckptcheck::Scratch folder_;
};

TEST_F(AwsSettings, AreReadAsAnEditorOnWindowsSavesThem) {
  const Settings settings = read(
      "\xEF\xBB\xBF[default]\r\nregion=us-west-2\r\n; mine\r\n[profile \"my lab\"]  # too\r\n  Region = "
      "eu-north-1 \r\n"
      "  s3 =\r\n    addressing_style = path\r\n  endpoint_url = https://lab/\r\n",
      "[my lab]\r\naws_access_key_id = ID\r\naws_secret_access_key = k9/Zq+7x=Lm2Vb8==",
      {{"AWS_PROFILE", "my lab"}});
  EXPECT_EQ(settings.region, "eu-north-1");
  EXPECT_EQ(settings.addressing_style, "path");
  EXPECT_EQ(settings.endpoint, "https://lab");
  EXPECT_EQ(settings.credentials.secret, "k9/Zq+7x=Lm2Vb8==");
  EXPECT_EQ(known_secrets().masked_text("it is k9/Zq+7x=Lm2Vb8== here"), "it is *** here");
}

TEST_F(AwsSettings, VariablesOutrankTheProfile) {
  const Settings settings =
      read("[default]\nregion = a\nendpoint_url = http://a\n",
           "[default]\naws_access_key_id = A\naws_secret_access_key = A\naws_session_token = A\n",
           {{"AWS_DEFAULT_REGION", "b"},
            {"AWS_ENDPOINT_URL", "http://b"},
            {"AWS_ENDPOINT_URL_S3", "http://c"},
            {"AWS_ACCESS_KEY_ID", "B"},
            {"AWS_SECRET_ACCESS_KEY", "B"}});
  EXPECT_EQ(settings.region, "b");
  EXPECT_EQ(settings.endpoint, "http://c");
  EXPECT_EQ(settings.credentials.key_id, "B");
  EXPECT_EQ(settings.credentials.token, "");
}

TEST_F(AwsSettings, TheKeysOfARolesProfileAreNotUsedInItsPlace) {
  EXPECT_EQ(read("[default]\nrole_arn = r\n", "[default]\naws_access_key_id = A\naws_secret_access_key = A\n")
                .credentials.key_id,
            "");
}

TEST_F(AwsSettings, AMistakeIsNamedWithoutShowingItsLine) {
  EXPECT_THAT([&] { read("", "[default]\nq8Zx2Lm7Vb\n"); },
              ThrowsMessage<StoreFailure>(AllOf(HasSubstr("keys:2: expected"), Not(HasSubstr("q8Zx")))));
  EXPECT_THAT([&] { read("", "", {{"AWS_PROFILE", "lab"}}); },
              ThrowsMessage<StoreFailure>(HasSubstr("no profile \"lab\"")));
  EXPECT_THAT([&] { read("", "", {{"AWS_ACCESS_KEY_ID", "A"}}); },
              ThrowsMessage<StoreFailure>(HasSubstr("only one")));
  EXPECT_THAT([&] { read("", "", {{"AWS_ENDPOINT_URL", "lab:9000"}}); },
              ThrowsMessage<StoreFailure>(HasSubstr("https://HOST")));
}

}  // namespace
}  // namespace ckptcheck::s3
