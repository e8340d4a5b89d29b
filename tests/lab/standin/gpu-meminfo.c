/* gpu-meminfo [--once]
 *
 * Keeps the file `meminfo` true to the holds on unified memory. The file `idle` has the idle host's MemTotal,
 * MemAvailable and MemFree in kB. A lab host has `meminfo` mounted over /proc/meminfo.
 * With a file `real`, the real memory of the programs that it names counts too, and so do the files in /dev/shm.
 * The file `lowest` has the least MemAvailable so far.
 *
 * While the driver's `params` turn pools on, freed memory goes to a pool, from which later holds are served. Writing
 * to `drop_caches`, which a lab host has mounted over the kernel's, empties it.
 */
#include "state.h"
#include <limits.h>
#include <sys/statvfs.h>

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

static long figure(const char *status, const char *name) {
    const char *line = strstr(status, name);
    return line ? atol(line + strlen(name)) : 0;
}

static void add_real_memory(long *anonymous, long *shared) {
    char names[1024] = "\n", path[300], status[4096], name[64], line[80];
    struct statvfs shm;
    FILE *real = fopen(state_path("real"), "r");
    if (!real) return;
    names[1 + fread(names + 1, 1, sizeof names - 2, real)] = 0, fclose(real);
    if (!statvfs("/dev/shm", &shm)) *shared += (shm.f_blocks - shm.f_bfree) * (shm.f_frsize / 1024);
    DIR *proc = opendir("/proc");
    for (struct dirent *entry; (entry = readdir(proc));) {
        snprintf(path, sizeof path, "/proc/%s/status", entry->d_name);
        int fd = atoi(entry->d_name) ? open(path, O_RDONLY) : -1;
        ssize_t length = fd < 0 ? 0 : read(fd, status, sizeof status - 1);
        if (fd >= 0) close(fd);
        if (length <= 0 || (status[length] = 0, sscanf(status, "Name: %63s", name)) != 1) continue;
        sprintf(line, "\n%s\n", name);
        if (strstr(names, line)) *anonymous += figure(status, "RssAnon:"), *shared += figure(status, "RssShmem:");
    }
    closedir(proc);
}

static double changed_at;

static int refresh(int out) {
    static char last[256];
    char text[256];
    long total, available, free, held = 0, anonymous = 0, shared = 0;
    FILE *idle = fopen(state_path("idle"), "r");
    int known = idle && fscanf(idle, "%ld %ld %ld", &total, &available, &free) == 3;
    if (idle) fclose(idle);
    if (!known) return 1;
    int device_count = read_devices(devices), hold_count = read_holds(holds);
    for (int i = 0; i < hold_count; i++)
        if (holds[i].gpu < device_count && !devices[holds[i].gpu].mib) held += holds[i].mib * 1024;
    add_real_memory(&anonymous, &shared);
    held = with_pool(held) + anonymous + shared;
    static long lowest = LONG_MAX;
    if (available - held < lowest) {
        int record = open(state_path("lowest"), O_WRONLY | O_CREAT, 0644); /* In place, so that it is never empty. */
        if (record >= 0) dprintf(record, "%12ld\n", lowest = available - held), close(record);
    }
    /* Of one length and written in place, since a mount follows the inode. */
    int length = snprintf(text, sizeof text,
                          "MemTotal:     %12ld kB\nMemFree:      %12ld kB\nMemAvailable: %12ld kB\n"
                          "SwapTotal: 0 kB\nSwapFree: 0 kB\nAnonPages:    %12ld kB\nShmem:        %12ld kB\n",
                          total, free > held ? free - held : 0, available > held ? available - held : 0,
                          total - available + anonymous, shared);
    if (strcmp(text, last) && pwrite(out, text, length, 0) != length) return 1;
    if (strcmp(text, last)) changed_at = uptime();
    strcpy(last, text);
    return 0;
}

int main(int argc, char **argv) {
    int out = open(state_path("meminfo"), O_WRONLY | O_CREAT, 0644);
    if (out < 0) return perror("meminfo"), 1;
    if (argc > 1 && !strcmp(argv[1], "--once")) return refresh(out);
    for (;; usleep(uptime() - changed_at < 0.2 ? 2000 : 20000)) refresh(out);
}
