// What cub.py passes to every function. Each returns a CUDA status.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

struct Call {
  const float* source;
  const void* extra;  // the mask, or the offsets of the rows
  float* out;
  void* scratch;
  size_t scratch_bytes;
  int64_t size;
  int64_t rows;
  int64_t kept;
};

extern "C" int use_device(int ordinal) { return cudaSetDevice(ordinal); }

extern "C" const char* describe(int status) { return cudaGetErrorString(cudaError_t(status)); }
