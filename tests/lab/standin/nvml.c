/* libnvidia-ml.so.1, for the real pynvml to load. */
#include "state.h"
#include "nvml.h"

static struct device devices[MAX_GPUS];
static struct hold holds[MAX_HOLDS];
static int device_count = -1, hold_count;

const char *nvmlErrorString(int code) {
    switch (code) {
    case NVML_NOT_SUPPORTED: return "N/A";
    case NVML_NO_PERMISSION: return "Insufficient Permissions";
    case NVML_NOT_FOUND: return "Not Found";
    case NVML_DRIVER_NOT_LOADED: return "Driver Not Loaded";
    case NVML_GPU_IS_LOST: return "GPU is lost";
    case NVML_RESET_REQUIRED: return "GPU requires reset";
    case NVML_VERSION_MISMATCH: return "Driver/library version mismatch";
    default: return "Unknown Error";
    }
}

int nvmlInitWithFlags(unsigned flags) {
    (void)flags;
    if (fault_is("mismatch")) return NVML_VERSION_MISMATCH;
    if (fault_is("no-driver")) return NVML_DRIVER_NOT_LOADED;
    if (fault_is("crash")) abort();
    if (fault_is("hang")) {
        /* A child out of reach of any kill keeps every descriptor open, as a process stuck in the driver does. */
        if (fork() == 0) setsid();
        for (int tenths = 0; tenths < 1200 && fault_is("hang"); tenths++) usleep(100000);
        _exit(0);
    }
    int all = read_devices(devices), slow = fault_is("slow");
    device_count = 0;
    for (int i = 0; i < all; i++)
        if (!has_trait(&devices[i], "hidden")) devices[device_count++] = devices[i];
    if (slow) usleep(500000);
    hold_count = read_holds(holds);
    if (slow) usleep(500000);
    return NVML_SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = device_count;
    return device_count < 0 ? NVML_UNINITIALIZED : NVML_SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, struct device **device) {
    if ((int)index >= device_count) return NVML_INVALID_ARGUMENT;
    if (index == 1 && fault_is("lost")) return NVML_UNKNOWN;
    if (fault_is("off-the-bus")) return NVML_GPU_IS_LOST;
    *device = &devices[index];
    return NVML_SUCCESS;
}

int nvmlDeviceGetUUID(struct device *device, char *text, unsigned size) {
    return snprintf(text, size, "%s", device->uuid) < (int)size ? NVML_SUCCESS : NVML_INSUFFICIENT_SIZE;
}

int nvmlDeviceGetName(struct device *device, char *text, unsigned size) {
    return snprintf(text, size, "%s", device->name) < (int)size ? NVML_SUCCESS : NVML_INSUFFICIENT_SIZE;
}

int nvmlDeviceGetMemoryInfo(struct device *device, struct nvml_memory *memory) {
    if (fault_is("mig")) return NVML_NO_PERMISSION;
    if (fault_is("reset")) return NVML_RESET_REQUIRED;
    if (fault_is("inforom")) return NVML_CORRUPTED_INFOROM;
    if (!device->mib) return NVML_NOT_SUPPORTED;
    memory->total = (unsigned long long)device->mib << 20;
    memory->used = 0;
    for (int i = 0; i < hold_count; i++)
        if (holds[i].gpu == device->id) memory->used += (unsigned long long)holds[i].mib << 20;
    memory->free = memory->used < memory->total ? memory->total - memory->used : 0;
    return NVML_SUCCESS;
}

int nvmlDeviceGetComputeMode(struct device *device, unsigned *mode) {
    *mode = has_trait(device, "prohibited") ? 2 : has_trait(device, "exclusive") ? 3 : 0;
    return NVML_SUCCESS;
}

int nvmlDeviceGetMigMode(struct device *device, unsigned *current, unsigned *pending) {
    *current = *pending = has_trait(device, "mig");
    return device->mib ? NVML_SUCCESS : NVML_NOT_SUPPORTED;
}

int nvmlDeviceGetFieldValues(struct device *device, int count, struct nvml_field *fields) {
    for (struct nvml_field *field = fields; field < fields + count; field++) {
        int known = field->id == NVML_RECOVERY_FIELD && !fault_is("old-driver");
        field->code = known ? NVML_SUCCESS : NVML_INVALID_ARGUMENT;
        field->value = !known ? 1 /* Undefined. */ : has_trait(device, "reboot") ? 2 : has_trait(device, "reset");
    }
    return NVML_SUCCESS;
}

static int list_processes(struct device *device, int mps, unsigned *count, struct nvml_process *list) {
    unsigned room = *count, n = 0;
    if (fault_is("no-permission")) return NVML_NO_PERMISSION;
    for (struct hold *hold = holds; hold < holds + hold_count; hold++) {
        if (!hold->alive || hold->gpu != device->id || hold->mps != mps) continue;
        unsigned long long memory = hold->withheld ? NVML_WITHHELD : (unsigned long long)hold->mib << 20;
        if (n < room) list[n] = (struct nvml_process){hold->pid, memory, ~0U, ~0U};
        n++;
    }
    *count = n;
    return n > room ? NVML_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(struct device *device, unsigned *count, struct nvml_process *list) {
    return list_processes(device, PLAIN, count, list);
}

int nvmlDeviceGetMPSComputeRunningProcesses_v3(struct device *device, unsigned *count, struct nvml_process *list) {
    return list_processes(device, MPS, count, list);
}

/* The name is argv[0], which a process may set to a whole command line. */
int nvmlSystemGetProcessName(unsigned pid, char *text, unsigned size) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%u/cmdline", pid);
    int fd = open(path, O_RDONLY);
    if (fd < 0) return NVML_NOT_FOUND;
    ssize_t length = read(fd, text, size - 1);
    close(fd);
    if (length <= 0) return NVML_NOT_FOUND;
    text[length] = 0;
    return NVML_SUCCESS;
}

int nvmlShutdown(void) { return 0; }
