// A stand-in for libamdhip64, compiled against HIP's own header. Device memory is host memory.
// Each call is reported to the test, which may make it fail.
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *mock_architectures[] = {"gfx942:sramecc+:xnack-", "gfx1100", "gfx803"};
// As in HIP, each thread has its own. The tests read those of the thread that loaded this.
_Thread_local int mock_device, mock_last_error, mock_capture_mode;
hipStream_t mock_capturing;
void *mock_managed;
hipError_t (*mock_observer)(const char *name, const uint64_t *args, int count);
static uintptr_t handles = 1 << 24;

#define OBSERVE(...)                                                               \
    const uint64_t args[] = {0, __VA_ARGS__};                                      \
    hipError_t status = mock_observer(__func__, args + 1, sizeof args / 8 - 1);    \
    if (status) return mock_last_error = status
// As in ROCm 6.2: the call fails, and the capture is over.
#define SPOILS_CAPTURE(unsafe) \
    (mock_capturing && (unsafe) ? mock_capturing = 0, hipErrorStreamCaptureUnsupported : hipSuccess)
#define WORD(pointer) (uintptr_t)(pointer)

hipError_t hipGetLastError(void) {
    hipError_t last = mock_last_error;
    mock_last_error = hipSuccess;
    return last;
}

const char *hipGetErrorName(hipError_t error) {
    if (error == hipErrorIllegalAddress) return "hipErrorIllegalAddress";
    return error == hipErrorNoDevice ? "hipErrorNoDevice" : "hipErrorUnknown";
}
const char *hipGetErrorString(hipError_t error) { return "the mock was told to fail"; }

// Devices

hipError_t hipInit(unsigned flags) { OBSERVE(flags); return hipSuccess; }
hipError_t hipGetDeviceCount(int *count) { *count = 3; return hipSuccess; }
hipError_t hipGetDevice(int *device) { *device = mock_device; return hipSuccess; }
hipError_t hipSetDevice(int device) { mock_device = device; return hipSuccess; }

hipError_t hipDeviceSynchronize(void) {
    OBSERVE();
    return SPOILS_CAPTURE(1);
}

// Since ROCm 6 the header gives this name to `hipGetDeviceProperties`.
hipError_t hipGetDevicePropertiesR0600(hipDeviceProp_t *properties, int device) {
    memset(properties, 0, sizeof *properties);
    snprintf(properties->name, sizeof properties->name, "Mock GPU %d, not a gfx000", device);
    strcpy(properties->gcnArchName, mock_architectures[device]);
    return hipSuccess;
}

hipError_t hipDeviceGetAttribute(int *value, hipDeviceAttribute_t attribute, int device) {
    if (attribute == hipDeviceAttributeMultiprocessorCount) *value = 100 + device;
    else if (attribute == hipDeviceAttributeMaxSharedMemoryPerBlock) *value = 65536;
    else return hipErrorInvalidValue;
    return hipSuccess;
}

// Memory

hipError_t hipMalloc(void **address, size_t size) {
    OBSERVE(size);
    if ((status = SPOILS_CAPTURE(mock_capture_mode != hipStreamCaptureModeRelaxed))) return status;
    return posix_memalign(address, 256, size) ? mock_last_error = hipErrorOutOfMemory : hipSuccess;
}

hipError_t hipHostMalloc(void **address, size_t size, unsigned flags) {
    OBSERVE(size);
    if (flags != (hipHostMallocMapped | hipHostMallocCoherent)) return hipErrorInvalidValue;
    if ((status = SPOILS_CAPTURE(mock_capture_mode != hipStreamCaptureModeRelaxed))) return status;
    return posix_memalign(address, 4096, size) ? mock_last_error = hipErrorOutOfMemory : hipSuccess;
}

hipError_t hipHostGetDevicePointer(void **on_gpu, void *on_host, unsigned flags) {
    *on_gpu = on_host;
    return flags ? hipErrorInvalidValue : hipSuccess;
}

hipError_t hipPointerGetAttribute(void *data, hipPointer_attribute attribute, void *address) {
    if (attribute != HIP_POINTER_ATTRIBUTE_IS_MANAGED) return hipErrorInvalidValue;
    *(char *)data = address == mock_managed;
    return hipSuccess;
}

hipError_t hipFree(void *address) {
    OBSERVE(WORD(address));
    free(address);
    return SPOILS_CAPTURE(mock_capture_mode != hipStreamCaptureModeRelaxed);
}

hipError_t hipMemsetD8Async(hipDeviceptr_t target, unsigned char value, size_t size,
                            hipStream_t stream) {
    OBSERVE(size, WORD(stream));
    memset(target, value, size);
    return hipSuccess;
}

// The source is `const` in some releases only, so these two take their names in the assembler.
hipError_t upload(hipDeviceptr_t, const void *, size_t) __asm__("hipMemcpyHtoD");
hipError_t upload(hipDeviceptr_t target, const void *source, size_t size) {
    OBSERVE(size);
    memcpy(target, source, size);
    return hipSuccess;
}

hipError_t upload_on(hipDeviceptr_t, const void *, size_t, hipStream_t) __asm__("hipMemcpyHtoDAsync");
hipError_t upload_on(hipDeviceptr_t target, const void *source, size_t size, hipStream_t stream) {
    OBSERVE(size, WORD(stream));
    memcpy(target, source, size);
    return hipSuccess;
}

hipError_t hipMemcpyDtoH(void *target, hipDeviceptr_t source, size_t size) {
    OBSERVE(size);
    memcpy(target, source, size);
    return hipSuccess;
}

// Streams and events

hipError_t hipStreamSynchronize(hipStream_t stream) { OBSERVE(WORD(stream)); return hipSuccess; }
hipError_t hipEventQuery(hipEvent_t event) { OBSERVE(WORD(event)); return hipSuccess; }
hipError_t hipEventSynchronize(hipEvent_t event) { OBSERVE(WORD(event)); return hipSuccess; }
hipError_t hipEventDestroy(hipEvent_t event) { OBSERVE(WORD(event)); return hipSuccess; }

hipError_t hipStreamDestroy(hipStream_t stream) { OBSERVE(WORD(stream)); return hipSuccess; }

hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned flags) {
    *stream = (hipStream_t)handles++;
    return flags == hipStreamNonBlocking ? hipSuccess : hipErrorInvalidValue;
}

hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned flags) {
    *event = (hipEvent_t)handles++;
    return flags == hipEventDisableTiming ? hipSuccess : hipErrorInvalidValue;
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
    OBSERVE(WORD(event), WORD(stream));
    return hipSuccess;
}

hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags) {
    OBSERVE(WORD(stream), WORD(event));
    return flags ? hipErrorInvalidValue : hipSuccess;
}

hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus *capture) {
    if (!stream && mock_capturing) return hipErrorStreamCaptureImplicit;
    *capture = stream == mock_capturing ? hipStreamCaptureStatusActive : hipStreamCaptureStatusNone;
    return hipSuccess;
}

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode *mode) {
    hipStreamCaptureMode previous = mock_capture_mode;
    mock_capture_mode = *mode;
    *mode = previous;
    return hipSuccess;
}

// Modules

hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
    OBSERVE(WORD(image));
    *module = (hipModule_t)handles++;
    return hipSuccess;
}
hipError_t hipModuleUnload(hipModule_t module) { OBSERVE(WORD(module)); return hipSuccess; }

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
    *function = (hipFunction_t)handles++;
    OBSERVE(WORD(*function), WORD(name));
    return hipSuccess;
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y,
                                 unsigned grid_z, unsigned block_x, unsigned block_y,
                                 unsigned block_z, unsigned shared_bytes, hipStream_t stream,
                                 void **parameters, void **extra) {
    if (shared_bytes || extra) return hipErrorInvalidValue;
    OBSERVE(WORD(function), grid_x, grid_y, grid_z, block_x, block_y, block_z, WORD(parameters),
            WORD(stream));
    return hipSuccess;
}
