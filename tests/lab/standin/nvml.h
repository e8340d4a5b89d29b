/* The part of NVML's binary interface that the stand-in has. */
enum {
    NVML_SUCCESS = 0, NVML_UNINITIALIZED = 1, NVML_INVALID_ARGUMENT = 2, NVML_NOT_SUPPORTED = 3,
    NVML_NO_PERMISSION = 4, NVML_NOT_FOUND = 6, NVML_INSUFFICIENT_SIZE = 7, NVML_DRIVER_NOT_LOADED = 9,
    NVML_FUNCTION_NOT_FOUND = 13, NVML_CORRUPTED_INFOROM = 14, NVML_GPU_IS_LOST = 15,
    NVML_RESET_REQUIRED = 16, NVML_VERSION_MISMATCH = 18, NVML_UNKNOWN = 999,
};
#define NVML_WITHHELD (~0ULL)

struct device;
struct nvml_memory { unsigned long long total, free, used; };
struct nvml_process { unsigned pid; unsigned long long memory; unsigned gpu_instance, compute_instance; };
struct nvml_field { unsigned id, scope; long long timestamp, latency; unsigned type, code; unsigned long long value; };
enum { NVML_RECOVERY_FIELD = 230 };

const char *nvmlErrorString(int code);
int nvmlInitWithFlags(unsigned flags);
int nvmlDeviceGetCount_v2(unsigned *count);
int nvmlDeviceGetHandleByIndex_v2(unsigned index, struct device **device);
int nvmlDeviceGetUUID(struct device *device, char *text, unsigned size);
int nvmlDeviceGetName(struct device *device, char *text, unsigned size);
int nvmlDeviceGetMemoryInfo(struct device *device, struct nvml_memory *memory);
int nvmlDeviceGetComputeMode(struct device *device, unsigned *mode);
int nvmlDeviceGetMigMode(struct device *device, unsigned *current, unsigned *pending);
int nvmlDeviceGetFieldValues(struct device *device, int count, struct nvml_field *fields);
int nvmlDeviceGetComputeRunningProcesses_v3(struct device *device, unsigned *count, struct nvml_process *list);
int nvmlDeviceGetMPSComputeRunningProcesses_v3(struct device *device, unsigned *count, struct nvml_process *list);
int nvmlSystemGetProcessName(unsigned pid, char *text, unsigned size);
