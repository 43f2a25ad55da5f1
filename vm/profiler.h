// Adds up the time of each kernel and each direction of copying.
#pragma once

#include <chrono>

#include "vm/bytecode/container.h"
#include "vm/cost_model.h"

namespace weft::vm {

template <class Work>
double host_time_us(const Work& work) {
  auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

class Profiler {
 public:
  explicit Profiler(const schema::Executable& tables) : tables_(tables), work_(tables.launches()->size()) {}

  /// Notes the sizes at which a plan's kernels are about to run.
  void enter_plan(std::span<const KernelWork> kernels);
  void add_launch(uint32_t launch, double time_us);
  void add_copy(DeviceKind from, DeviceKind to, int64_t bytes, double time_us);

  /// In the order first seen.
  const std::vector<ProfileRow>& rows() const { return rows_; }

 private:
  ProfileRow& add_call(int64_t key, double time_us);

  const schema::Executable& tables_;
  std::vector<KernelWork> work_;
  std::map<int64_t, size_t> row_of_key_;
  std::vector<ProfileRow> rows_;
};

}  // namespace weft::vm
