// Sorting rows of WIDTH with CUB's warp and block sorts, KEYS keys to a thread.
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/warp/warp_merge_sort.cuh>

#include "cub_call.cuh"

struct Less {
  __device__ bool operator()(float a, float b) const { return a < b; }
};

// TEAM threads share a row. The order of the keys does not matter yet, so loads are coalesced.
template <int TEAM, int KEYS>
__device__ void load(const float* row, int member, float (&keys)[KEYS]) {
#pragma unroll
  for (int i = 0; i < KEYS; i += 4) {
    float4 v = reinterpret_cast<const float4*>(row)[i / 4 * TEAM + member];
    keys[i] = v.x, keys[i + 1] = v.y, keys[i + 2] = v.z, keys[i + 3] = v.w;
  }
}

template <int TEAM, int KEYS, int TEAMS>
__global__ __launch_bounds__(TEAM * TEAMS) void merge_rows(const float* in, float* out, int rows) {
  using Sort = std::conditional_t<(TEAM > 32), cub::BlockMergeSort<float, TEAM, KEYS>,
                                  cub::WarpMergeSort<float, KEYS, (TEAM > 32 ? 32 : TEAM)>>;
  __shared__ typename Sort::TempStorage storage[TEAMS];
  int team = threadIdx.x / TEAM, member = threadIdx.x % TEAM, row = blockIdx.x * TEAMS + team;
  if (row >= rows) return;
  float k[KEYS];
  load<TEAM>(in + row * TEAM * KEYS, member, k);
  Sort(storage[team]).Sort(k, Less{});
  auto target = reinterpret_cast<float4*>(out + (row * TEAM + member) * KEYS);
#pragma unroll
  for (int i = 0; i < KEYS; i += 4) target[i / 4] = {k[i], k[i + 1], k[i + 2], k[i + 3]};
}

template <int TEAM, int KEYS>
__global__ __launch_bounds__(TEAM) void radix_rows(const float* in, float* out) {
  using Sort = cub::BlockRadixSort<float, TEAM, KEYS>;
  __shared__ typename Sort::TempStorage storage;
  int start = blockIdx.x * TEAM * KEYS;
  float keys[KEYS];
  load<TEAM>(in + start, threadIdx.x, keys);
  Sort(storage).SortBlockedToStriped(keys);
#pragma unroll
  for (int i = 0; i < KEYS; ++i) out[start + i * TEAM + threadIdx.x] = keys[i];
}

template <int KEYS>
int merge_sort(Call& c) {
  constexpr int TEAM = WIDTH / KEYS, TEAMS = TEAM > 32 ? 1 : 128 / TEAM;
  int blocks = (c.rows + TEAMS - 1) / TEAMS;
  merge_rows<TEAM, KEYS, TEAMS><<<blocks, TEAM * TEAMS>>>(c.source, c.out, c.rows);
  return cudaGetLastError();
}

template <int KEYS>
int radix_sort(Call& c) {
  if constexpr (WIDTH / KEYS < 32) {
    return cudaErrorNotSupported;  // it needs whole warps
  } else {
    radix_rows<WIDTH / KEYS, KEYS><<<c.rows, WIDTH / KEYS>>>(c.source, c.out);
    return cudaGetLastError();
  }
}

#define EXPORT(KEYS)                                                    \
  extern "C" int merge_sort_##KEYS(Call& c) { return merge_sort<KEYS>(c); } \
  extern "C" int radix_sort_##KEYS(Call& c) { return radix_sort<KEYS>(c); }

EXPORT(4)
EXPORT(8)
EXPORT(16)
EXPORT(32)
