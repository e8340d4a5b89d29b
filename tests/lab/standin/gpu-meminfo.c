/* gpu-meminfo [--once]
 *
 * Keeps the file `meminfo` true to the holds on unified memory. The file `idle` has the idle host's MemTotal,
 * MemAvailable and MemFree in kB. A lab host has `meminfo` mounted over /proc/meminfo.
 * The file `lowest` has the least MemAvailable so far.
 *
 * While the driver's `params` turn pools on, freed memory goes to a pool, from which later holds are served. Writing
 * to `drop_caches`, which a lab host has mounted over the kernel's, empties it.
 */
#include "state.h"
#include <limits.h>

static struct device devices[MAX_GPUS];
static struct hold holds[MAX_HOLDS];

static int pools_are_on(void) {
    char text[256] = "";
    FILE *params = fopen(state_path("driver/nvidia/params"), "r");
    if (params) text[fread(text, 1, sizeof text - 1, params)] = 0, fclose(params);
    return strstr(text, "EnableSystemMemoryPools: 5") != NULL;
}

/* What the driver has taken from the kernel, when its processes hold this much. */
static long with_pool(long held) {
    static long taken;
    static struct timespec dropped;
    struct stat info = {0};
    stat(state_path("drop_caches"), &info);
    if (held > taken || !pools_are_on() || memcmp(&info.st_mtim, &dropped, sizeof dropped)) taken = held;
    dropped = info.st_mtim;
    return taken;
}

static int refresh(int out) {
    static char last[256];
    char text[256];
    long total, available, free, held = 0;
    FILE *idle = fopen(state_path("idle"), "r");
    int known = idle && fscanf(idle, "%ld %ld %ld", &total, &available, &free) == 3;
    if (idle) fclose(idle);
    if (!known) return 1;
    int device_count = read_devices(devices), hold_count = read_holds(holds);
    for (int i = 0; i < hold_count; i++)
        if (holds[i].gpu < device_count && !devices[holds[i].gpu].mib) held += holds[i].mib * 1024;
    held = with_pool(held);
    static long lowest = LONG_MAX;
    if (available - held < lowest) {
        FILE *record = fopen(state_path("lowest"), "w");
        if (record) fprintf(record, "%ld\n", lowest = available - held), fclose(record);
    }
    /* Of one length and written in place, since a mount follows the inode. */
    int length = snprintf(text, sizeof text,
                          "MemTotal:     %12ld kB\nMemFree:      %12ld kB\nMemAvailable: %12ld kB\n"
                          "AnonPages:    %12ld kB\nShmem:        %12d kB\n",
                          total, free > held ? free - held : 0, available > held ? available - held : 0,
                          total - available, 0);
    if (strcmp(text, last) && pwrite(out, text, length, 0) != length) return 1;
    strcpy(last, text);
    return 0;
}

int main(int argc, char **argv) {
    int out = open(state_path("meminfo"), O_WRONLY | O_CREAT, 0644);
    if (out < 0) return perror("meminfo"), 1;
    if (argc > 1 && !strcmp(argv[1], "--once")) return refresh(out);
    for (;; usleep(20000)) refresh(out);
}
