// CUB's sort of segments of any lengths. It has a file to itself because it is slow to compile.
#include <cub/device/device_segmented_sort.cuh>

#include "cub_call.cuh"

extern "C" int segmented_sort(Call& c) {
  auto offsets = static_cast<const int*>(c.extra);
  return cub::DeviceSegmentedSort::SortKeys(c.scratch, c.scratch_bytes, c.source, c.out, c.size,
                                            c.rows, offsets, offsets + 1);
}
