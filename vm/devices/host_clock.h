// The host's clock, in microseconds.
#pragma once

#include <chrono>

namespace weft::vm {

using HostTime = std::chrono::steady_clock::time_point;

inline HostTime host_now() { return std::chrono::steady_clock::now(); }

inline double us_between(HostTime start, HostTime end) {
  return std::chrono::duration<double, std::micro>(end - start).count();
}

template <class Work>
double host_time_us(const Work& work) {
  HostTime start = host_now();
  work();
  return us_between(start, host_now());
}

}  // namespace weft::vm
