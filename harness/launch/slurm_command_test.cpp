#include "harness/launch/slurm_command.h"

#include <gmock/gmock.h>

#include "testing/scratch.h"

namespace ckptcheck {
namespace {

using testing::ElementsAre;

class SlurmCommands : public testing::Test {
 protected:
  SlurmCommands() {
    for (const char* program : {"srun", "sbatch"}) {
      write_file(scratch_ / program, "");
      fs::permissions(scratch_ / program, fs::perms::owner_all);
    }
    write_file(scratch_ / "job", "#!/usr/bin/env bash\n./srun python train.py\n");
  }

  SlurmUse use_of(const Words& command) const { return slurm_use_of(command, scratch_.path()); }

  Scratch scratch_;
};

TEST_F(SlurmCommands, AreFoundInTheWordsInAShellsStringAndInAScript) {
  EXPECT_TRUE(use_of({"env", "A=1", "./srun", "python"}).starts_steps);
  EXPECT_TRUE(use_of({"bash", "-ec", "cd .;./srun python"}).starts_steps);
  EXPECT_TRUE(use_of({"bash", "job"}).starts_steps);
  write_file(scratch_ / "submit.sh", "id=$(./sbatch --parsable \\\n  --signal B:USR1 job)\n");
  const SlurmUse wrapped = use_of({"sh", "submit.sh"});
  EXPECT_TRUE(wrapped.submits && !wrapped.is_sbatch);
  EXPECT_EQ(signal_flag_in(wrapped.sbatch_flags), "B:USR1");
}

TEST_F(SlurmCommands, AreNotFoundInACommentInPythonOrInTheNameOfAFolder) {
  write_file(scratch_ / "local.sh", "python train.py  # or ./srun python train.py\n");
  write_file(scratch_ / "train.py", "#!/usr/bin/python\n'''Start it with ./srun or ./sbatch'''\n");
  fs::create_directories(scratch_ / "runs/srun");
  EXPECT_FALSE(use_of({"bash", "local.sh"}));
  EXPECT_FALSE(use_of({"python", "train.py", "--out", "runs/srun"}));
}

TEST_F(SlurmCommands, DoNotOwnTheArgumentsOfTheBatchScript) {
  const SlurmUse use = use_of({"./sbatch", "-n", "2", "job", "--signal=TERM", "-e", "3"});
  EXPECT_TRUE(use.is_sbatch);
  EXPECT_THAT(use.sbatch_flags, ElementsAre("-n", "2"));
}

TEST(SlurmDirectives, CountOnlyBeforeTheFirstCommandAndTheLastOneWins) {
  EXPECT_EQ(
      signal_directive_in("#!/bin/sh\n#SBATCH --signal=TERM\n\n#SBATCH -n 2 --signal=\"B:USR1@90\" # soon\n"
                          "##SBATCH --signal=INT\ntrue\n#SBATCH --signal=HUP\n"),
      "B:USR1@90");
  EXPECT_EQ(signal_directive_in("#!/bin/sh\nsrun --signal=TERM true\n"), std::nullopt);
}

}  // namespace
}  // namespace ckptcheck
