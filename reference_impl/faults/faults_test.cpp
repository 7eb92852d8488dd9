#include "reference_impl/faults/faults.h"

#include <gmock/gmock.h>

#include "harness/launch/trainer_file.h"
#include "testing/scratch.h"

namespace ckptcheck::reference {
namespace {

TEST(Faults, TheCatalogueListsExactlyThoseThatCanBeInjected) {
  Words listed;
  for (const ListedFault& each : read_trainer_file(source_path("reference_impl/trainer.toml")).faults) {
    if (!each.rules) listed.push_back(each.name);
  }
  EXPECT_THAT(listed, testing::UnorderedElementsAreArray(faults::names()));
}

}  // namespace
}  // namespace ckptcheck::reference
