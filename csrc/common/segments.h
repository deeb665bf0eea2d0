// The rows of a batch whose images lie end to end, when only the host knows how many each has.
#pragma once

#include <algorithm>

#include "common/tensor.h"

namespace mmrot {

// Appends where each image starts, and where the last one ends.
inline void append_starts(std::vector<int64_t>& starts, const std::vector<int64_t>& counts, int64_t rows) {
  starts.push_back(0);
  for (int64_t count : counts) {
    STD_TORCH_CHECK(0 <= count && count <= rows - starts.back(), "the counts must add up to the rows");
    starts.push_back(starts.back() + count);
  }
  STD_TORCH_CHECK(starts.back() == rows, "the counts must add up to the rows");
}

struct StoreNumbers {
  static constexpr int kCapacity = 448;  // a kernel takes 4 KiB of arguments
  int64_t numbers[kCapacity];
  int64_t* out;
  HOST_DEVICE void operator()(int64_t i) const { out[i] = numbers[i]; }
};

// The numbers travel as a kernel's arguments: unlike a copy, that never waits and suits a CUDA graph.
template <class Device>
Tensor to_device(Device device, const Tensor& input, const std::vector<int64_t>& numbers) {
  const int64_t count = numbers.size();
  const Tensor tensor = new_empty<int64_t>(input, {count});
  for (int64_t first = 0; first < count; first += StoreNumbers::kCapacity) {
    const int64_t size = std::min<int64_t>(StoreNumbers::kCapacity, count - first);
    StoreNumbers store{{}, data_of<int64_t>(tensor) + first};
    std::copy_n(numbers.begin() + first, size, store.numbers);
    for_each_index(device, input, size, store);
  }
  return tensor;
}

}  // namespace mmrot
