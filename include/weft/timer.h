// Timing that can be trusted: warmed up, repeated, and reported with its spread.
#pragma once

#include <cstdint>
#include <functional>

#include "weft/error.h"

namespace weft {

struct TimerOptions {
  /// Sampling goes on until both minimums are reached.
  double min_seconds = 0.25;
  int min_samples = 7;
};

/// Microseconds for one call.
struct Timing {
  double median_us = 0;
  double p10_us = 0;
  double p90_us = 0;
  /// How many calls were timed.
  int64_t count = 0;
};

/// Times `work`, which must wait for any device it uses. Calls too short for the clock are timed in batches.
WEFT_API Timing time_calls(const std::function<void()>& work, const TimerOptions& options = {});

}  // namespace weft
