// Users' text files as editors and shells save them, in any folder and any locale.

#include <gmock/gmock.h>

#include "harness/cli/script_test.h"

namespace ckptcheck {
namespace {

using testing::HasSubstr;

// Each is a filter from a clean file to the same one as it might be saved. Lines keep their numbers.
constexpr std::array kWaysToSave{
    R"({ printf '\xef\xbb\xbf'; cat; })",
    R"(sed 's/$/\r/')",
    R"({ printf '\xff\xfe'; sed 's/$/\r/' | iconv -f UTF-8 -t UTF-16LE; })",
    R"({ printf '\xfe\xff'; iconv -f UTF-8 -t UTF-16BE; })",
    R"({ sed 's/^/\t /; s/$/  /'; printf '\n \n\r\n'; })",
    R"(head -c -1)",
};

class AsSaved : public ScriptTest {
 protected:
  AsSaved() {
    scratch.write("case.toml", "title = 'Reprise après 5 étapes'\n" + read_file(scratch / "case.toml"));
  }

  // All that a user is told of a right resume and of a wrong one.
  std::string outcomes(const std::string& before = "") {
    std::string all;
    for (const char* bug : {"", "loses-rng"}) {
      all += std::to_string(shell(fmt::format("{} BUGS=\"$BUGS {}\" {}", before, bug, run)));
      all +=
          fmt::format(" {} {} {}\n", json("cases/0/title"), verdict(), verdict() == "PASS" ? "" : message());
    }
    return all;
  }

  void save(const std::string& file, const char* way) {
    ASSERT_EQ(shell(fmt::format("[ -e {0}.clean ] || cp {0} {0}.clean; {1} <{0}.clean >{0}", file, way)), 0);
  }
};

TEST_F(AsSaved, CaseAndTrainerFilesGiveTheSameVerdicts) {
  const std::string clean = outcomes();
  ASSERT_THAT(clean, testing::AllOf(HasSubstr("0 Reprise après 5 étapes PASS"), HasSubstr("RNG state")));
  for (const char* way : kWaysToSave) {
    save("case.toml", way);
    save("t.toml", way);
    EXPECT_EQ(outcomes(), clean) << way;
  }
}

TEST_F(AsSaved, MetricsGiveTheSameVerdicts) {
  const std::string only_metrics = "BUGS='no-trace rewrites-metrics';";
  const std::string clean = outcomes(only_metrics);
  ASSERT_THAT(clean, testing::AllOf(HasSubstr("PASS"), HasSubstr("FAIL")));
  for (const char* way : kWaysToSave) {
    script(fmt::format(R"(train; {} <"$metrics" >"$metrics.new"; mv "$metrics.new" "$metrics")", way));
    EXPECT_EQ(outcomes(only_metrics), clean) << way;
  }
}

TEST_F(AsSaved, NanBesideALossChangesNothing) {
  const std::string clean = outcomes("BUGS=no-trace;");
  script(R"(train; sed -i 's/^{"step"/{"norm": NaN, "best": -Infinity, "step"/; G' "$metrics")");
  EXPECT_EQ(outcomes("BUGS=no-trace;"), clean);
}

TEST_F(AsSaved, RulesGiveTheSameClassification) {
  const std::string classify =
      fmt::format("ckptcheck classify {0}/foreign.safetensors {0}/model --rules rules.toml --json",
                  shell_line({source_path("fixtures/llama-tiny").string()}));
  scratch.write("rules.toml", read_file(source_path("cases/classification/foreign.rules.toml")));
  ASSERT_EQ(shell(classify), 0);
  const std::string clean = output;
  for (const char* way : kWaysToSave) {
    save("rules.toml", way);
    EXPECT_EQ(shell(classify), 0) << way;
    EXPECT_EQ(output, clean) << way;
  }
}

TEST_F(AsSaved, AnEncodingThatCannotBeKnownIsNamed) {
  for (const char* way : {"iconv -f UTF-8 -t UTF-16LE", "iconv -f UTF-8 -t LATIN1"}) {
    save("case.toml", way);
    EXPECT_EQ(shell(run), 2);
    EXPECT_THAT(message(), HasSubstr("as UTF-8")) << way;
  }
}

TEST_F(AsSaved, AFolderMayHaveAnyName) {
  const std::string clean = outcomes();
  ASSERT_EQ(shell(R"(d="Mes données (l'été) [1] {x} \$HOME *"; mkdir -p "$d/tmp é"; mv *.toml *.sh "$d")"),
            0);
  EXPECT_EQ(outcomes(R"(cd Mes*; export TMPDIR="$PWD/tmp é";)"), clean);
}

TEST_F(AsSaved, TheLocaleChangesNothing) {
  const std::string clean = outcomes();
  scratch.write("numbers",
                "LC_NUMERIC\ndecimal_point \",\"\nthousands_sep \".\"\ngrouping 3\nEND LC_NUMERIC\n");
  shell("localedef -c -i ./numbers ./comma");
  // glibc's newlocale, which libcurl's libraries call as they load, never frees its copy of LOCPATH.
  scratch.write("leaks", "leak:__argz_add_sep\n");
  const std::string exports = R"(export LSAN_OPTIONS="suppressions='$PWD/leaks'" LOCPATH=$PWD)";
  for (const char* locale : {"C", "C.UTF-8", "comma", "xx_XX.absent"})
    EXPECT_EQ(outcomes(fmt::format("{} LC_ALL={};", exports, locale)), clean) << locale;
}

}  // namespace
}  // namespace ckptcheck
