/* libcuda.so.1: the calls of the driver API that hold memory, with the real one's checks of their order.
 *
 * A context takes 300 MiB. CUDA_VISIBLE_DEVICES may be one UUID; without it CUDA's first GPU is NVML's last.
 * These faults are its own:
 *   cuda-no-device, cuda-full   cuInit fails, or a large allocation does
 *   cuda-hang, cuda-crash       a large allocation never returns, or kills its caller
 *   cuda-unlisted               the driver does not list the process
 *   cuda-other-pid              it lists it under another PID
 *   cuda-withheld               it gives no figure
 *   cuda-managed                the figure leaves the allocations out
 *   cuda-leak                   the memory returns an hour after the process has ended
 */
#include "state.h"

enum { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101,
       INVALID_CONTEXT = 201 };
enum { CONTEXT_MIB = 300, LARGE_MIB = 100 };
#define ADDRESS 0x7f0000000000ULL /* It does not fit in 32 bits. */

static int gpu = -1, fd = -1;
static void *current;
static size_t allocated;

static void record(long mib, int is_allocation) {
    int kind = fault_is("cuda-unlisted") || (is_allocation && fault_is("cuda-managed")) ? MANAGED : PLAIN;
    int linger = fault_is("cuda-leak") ? 3600 : 0;
    unsigned pid = fault_is("cuda-other-pid") ? 4000000 : getpid();
    /* The lines of one process are of one width and written in place, so a reader never sees half of one. */
    static long held[3];
    held[kind] += mib;
    char text[256];
    int length = 0;
    for (int each = PLAIN; each <= MANAGED; each++)
        if (held[each])
            length += sprintf(text + length, "%u %d %9ld %d %d %d\n", pid, gpu, held[each],
                              fault_is("cuda-withheld"), each, linger);
    if (pwrite(fd, text, length, 0) != length) abort();
}

int cuGetErrorName(int code, const char **name) {
    *name = code == OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : code == NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : NULL;
    return *name ? SUCCESS : INVALID_VALUE;
}

int cuInit(unsigned flags) {
    struct device devices[MAX_GPUS];
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (flags) return INVALID_VALUE;
    for (int i = 0, count = fault_is("cuda-no-device") ? 0 : read_devices(devices); i < count; i++)
        if (!visible || !strcmp(visible, devices[i].uuid)) gpu = i;
    return gpu < 0 ? NO_DEVICE : SUCCESS;
}

int cuDeviceGet(int *device, int ordinal) {
    *device = ordinal;
    return gpu < 0 ? NOT_INITIALIZED : ordinal ? INVALID_DEVICE : SUCCESS;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    if (gpu < 0 || device) return gpu < 0 ? NOT_INITIALIZED : INVALID_DEVICE;
    fd = mkstemp(strdup(state_path("holds/cuda-XXXXXX")));
    if (fd < 0 || flock(fd, LOCK_EX) || fchmod(fd, 0644)) return OUT_OF_MEMORY;
    record(CONTEXT_MIB, 0);
    *context = &fd;
    return SUCCESS;
}

int cuCtxSetCurrent(void *context) {
    if (context != &fd) return INVALID_CONTEXT;
    current = context;
    return SUCCESS;
}

int cuMemAlloc_v2(unsigned long long *address, size_t size) {
    if (!current || !size) return current ? INVALID_VALUE : INVALID_CONTEXT;
    if (size >> 20 >= LARGE_MIB) {
        if (fault_is("cuda-full")) return OUT_OF_MEMORY;
        if (fault_is("cuda-crash")) _exit(139);
        while (fault_is("cuda-hang")) usleep(100000);
    }
    record(size >> 20, 1);
    *address = ADDRESS, allocated = size;
    return SUCCESS;
}

int cuMemsetD8_v2(unsigned long long address, unsigned char value, size_t count) {
    (void)value;
    return !current ? INVALID_CONTEXT : address == ADDRESS && count <= allocated ? SUCCESS : INVALID_VALUE;
}

int cuCtxSynchronize(void) {
    return current ? SUCCESS : INVALID_CONTEXT;
}
