#include "ir/constant.h"

#include <cmath>

#include "tests/support/scripts.h"

namespace weft::testing {
namespace {

// Around the middle between each half and the next, of either sign. Past the largest comes infinity.
TEST(Constants, AreRoundedToTheNearestHalfWithTiesToEven) {
  for (auto [half, infinity] : {std::pair<DType, uint16_t>{DType::Float16, 0x7c00}, {DType::BFloat16, 0x7f80}}) {
    auto value_of = [dtype = half](uint16_t bits) { return read_element(dtype, &bits, 0).as_float(); };
    Values given = {HUGE_VAL, 3.4e38};
    Values expected = {HUGE_VAL, HUGE_VAL};
    for (uint16_t bits = 0; bits < infinity; ++bits) {
      const double low = value_of(bits);
      const double high = value_of(bits + 1);
      const auto middle = static_cast<float>(low + (std::isinf(high) ? low - value_of(bits - 1) : high - low) / 2);
      given.insert(given.end(), {low, std::nextafter(middle, 0.0F), -middle, std::nextafter(middle, HUGE_VALF)});
      expected.insert(expected.end(), {low, low, bits % 2 == 0 ? -low : -high, high});
    }
    given.push_back(NAN);
    Values rounded = values_of(ir::Constant{.given = float32s(given), .rounded_to = half}.value());
    EXPECT_TRUE(std::isnan(rounded.back()));
    rounded.pop_back();
    EXPECT_TRUE(rounded == expected) << dtype_name(half);
  }
}

}  // namespace
}  // namespace weft::testing
