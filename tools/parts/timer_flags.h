// The timer's options, as a command line spells them.
#pragma once

#include "tools/parts/command_line.h"
#include "weft/timer.h"

namespace weft::tools {

class TimerFlags {
 public:
  void add_to(CommandLine& line);
  bool any_given() const { return warmup_ || number_ || repeat_ || min_time_ || cold_cache_; }
  /// Throws a UsageError if one is out of range.
  TimerOptions options() const;

 private:
  std::optional<int> warmup_;
  std::optional<int> number_;
  std::optional<int> repeat_;
  std::optional<double> min_time_;
  bool cold_cache_ = false;
};

}  // namespace weft::tools
