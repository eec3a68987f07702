// The part of the recipe that no cfg shows. tests/cli/test_prepare.py has the rest.

#include "train/recipe.h"

#include <gtest/gtest.h>

namespace nightglass {
namespace {

TEST(Recipe, MakesMosaicsOnlyOfWholePicturesWithSmallObjects) {
  const auto makes_mosaics = [](float side, Augmentation augmentation) {
    const Truth large{0, {0.5F, 0.5F, 0.9F, 0.9F}};
    const Truth usual{0, {0.5F, 0.5F, side, side}};
    complete_augmentation(augmentation, {.examples = {{.truths = {large, usual, usual}}}});
    EXPECT_GT(augmentation.least_visible, 0);
    return augmentation.mosaic;
  };
  EXPECT_TRUE(makes_mosaics(0.2F, {}));
  EXPECT_FALSE(makes_mosaics(0.3F, {}));
  EXPECT_FALSE(makes_mosaics(0.2F, {.tile_for = Size{64, 64}}));
}

}  // namespace
}  // namespace nightglass
