// CUB's device-wide algorithms. The width of the count picks among CUB's own tunings.
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_select.cuh>

#include "cub_call.cuh"

template <class Count>
int sum(Call& c) {
  return cub::DeviceReduce::Sum(c.scratch, c.scratch_bytes, c.source, c.out, Count(c.size));
}

template <class Count>
int cumsum(Call& c) {
  return cub::DeviceScan::InclusiveSum(c.scratch, c.scratch_bytes, c.source, c.out, Count(c.size));
}

extern "C" {

int sum_32(Call& c) { return sum<int32_t>(c); }
int sum_64(Call& c) { return sum<int64_t>(c); }
int cumsum_32(Call& c) { return cumsum<int32_t>(c); }
int cumsum_64(Call& c) { return cumsum<int64_t>(c); }

// The kernel writes the count straight to pinned host memory, the quickest way to read it back.
int select_flagged(Call& c) {
  static int64_t* count;
  if (!count) {
    if (int status = cudaMallocHost(&count, sizeof *count)) return status;
  }
  auto mask = static_cast<const bool*>(c.extra);
  int status =
      cub::DeviceSelect::Flagged(c.scratch, c.scratch_bytes, c.source, mask, c.out, count, c.size);
  if (!status) status = cudaStreamSynchronize(0);
  c.kept = *count;
  return status;
}
}
