#include "train/schedule.h"

#include <gtest/gtest.h>

#include "base/file.h"
#include "formats/cfg.h"

namespace nightglass::test {
namespace {

float rate_at(const std::string& settings, int iteration, std::optional<int> iterations = {}) {
  const std::string cfg = "[net]\nlearning_rate=2\nmax_batches=100\n" + settings + "\n[avgpool]\n";
  Cfg parsed = read_cfg(InputFile::from_memory("net.cfg", std::as_bytes(std::span(cfg))));
  return Schedule(parsed.net, iterations).rate(iteration, 0.5);
}

TEST(Schedules, FollowTheirPolicies) {
  EXPECT_FLOAT_EQ(rate_at("burn_in=10\npower=2", 5), 0.5F);
  EXPECT_FLOAT_EQ(rate_at("policy=steps\nsteps=10,20\nscales=0.5,0.1", 19), 1);
  EXPECT_FLOAT_EQ(rate_at("policy=steps\nsteps=10,20\nscales=0.5,0.1", 20), 0.1F);
  EXPECT_FLOAT_EQ(rate_at("policy=step\nstep=10\nscale=0.5", 29), 0.5F);
  EXPECT_FLOAT_EQ(rate_at("policy=exp\ngamma=0.5", 3), 0.25F);
  EXPECT_FLOAT_EQ(rate_at("policy=poly\npower=2", 50), 0.5F);
  EXPECT_FLOAT_EQ(rate_at("policy=sigmoid\nstep=30\ngamma=0.2", 30), 1);
  EXPECT_FLOAT_EQ(rate_at("policy=random\npower=2", 7), 0.5F);
  EXPECT_FLOAT_EQ(rate_at("policy=sgdr\nsgdr_cycle=10\nlearning_rate_min=1", 10), 1);
  EXPECT_FLOAT_EQ(rate_at("policy=sgdr\nsgdr_cycle=10\nlearning_rate_min=1", 20), 1.5F);
  EXPECT_FLOAT_EQ(rate_at("policy=sgdr\nsgdr_cycle=10\nsgdr_mult=1\nlearning_rate_min=1", 35), 1.5F);
  EXPECT_FLOAT_EQ(rate_at("policy=stpes", 50), 2);
}

TEST(Schedules, KeepEnoughOfTheBurnInInAShortRun) {
  const std::string settings = "power=1\nburn_in=";
  EXPECT_FLOAT_EQ(rate_at(settings + "10", 2, 5), 0.4F);
  EXPECT_FLOAT_EQ(rate_at(settings + "400", 2, 5), 0.04F);
  EXPECT_FLOAT_EQ(rate_at(settings + "400", 2, 50), 0.02F);
}

TEST(Schedules, ScaleWithTheIterations) {
  const std::string settings = "burn_in=10\npower=1\npolicy=steps\nsteps=80\nscales=0.5";
  EXPECT_FLOAT_EQ(rate_at(settings, 50, 1000), 1);
  EXPECT_FLOAT_EQ(rate_at(settings, 799, 1000), 2);
  EXPECT_FLOAT_EQ(rate_at(settings, 800, 1000), 1);
}

}  // namespace
}  // namespace nightglass::test
