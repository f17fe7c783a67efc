// Gives the model's own tests a device of each kind.
#pragma once

#include <gtest/gtest.h>

#include "adapter/self/rig.hpp"

namespace weft::test {

class ModelTest : public testing::Test {
 protected:
  ModelTest() {
    using enum model::Profile;
    model::set_devices({{"a"},
                        {"b"},
                        {.name = "apart", .fabric = 1},
                        {.name = "rich", .gigabits = 400, .cpus = "0-3,8", .odp = true, .adaptive_levels = 0x0106},
                        {.name = "roce", .ip = "127.0.0.1"},
                        {"omnipath", omnipath},
                        {"no_srq", no_srq},
                        {"iwarp", iwarp},
                        {"efa", efa}});
    model::reset();
  }
  ~ModelTest() override { model::reset(); }
};

}  // namespace weft::test
