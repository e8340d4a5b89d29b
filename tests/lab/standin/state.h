/* The stand-in GPU's state: a folder, GPULAB_DIR or else /var/lib/gpulab.
 *
 *   devices   a line for each GPU: UUID, MiB (0 for unified memory), name
 *   traits    lines of a GPU's index and a word: hidden, mig, prohibited, exclusive, reset or reboot
 *   fault     one word that makes the driver misbehave; absent when it is healthy
 *   real      the names of the programs whose real memory counts in `meminfo`
 *   holds/    a file for each gpu-hold, which counts while that process keeps it locked
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { MAX_GPUS = 16, MAX_HOLDS = 8192 };

struct device { char uuid[96], name[96]; long mib; int id; };
enum { PLAIN, MPS, MANAGED }; /* Kinds of hold. No list of processes has the last. */
struct hold { unsigned pid; int gpu; long mib; int withheld, mps, linger, alive; };

static inline double uptime(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

/* Sleeps for a moment, and gives the seconds since the last call. A longer gap was a freeze, and does not count. */
static inline double time_worked(double *since) {
    usleep(2000);
    double now = uptime(), passed = now - *since;
    *since = now;
    return passed < 0.01 ? passed : 0.002;
}

static inline const char *state_path(const char *name) {
    static char path[4096];
    const char *folder = getenv("GPULAB_DIR");
    snprintf(path, sizeof path, "%s/%s", folder ? folder : "/var/lib/gpulab", name);
    return path;
}

static inline int fault_is(const char *word) {
    char found[64] = "";
    FILE *file = fopen(state_path("fault"), "r");
    if (!file) return 0;
    int same = fscanf(file, "%63s", found) == 1 && !strcmp(found, word);
    fclose(file);
    return same;
}

static inline int has_trait(const struct device *device, const char *word) {
    char found[64];
    int id, has = 0;
    FILE *file = fopen(state_path("traits"), "r");
    while (file && fscanf(file, "%d %63s", &id, found) == 2) has |= id == device->id && !strcmp(found, word);
    if (file) fclose(file);
    return has;
}

static inline int read_devices(struct device *all) {
    int n = 0;
    FILE *file = fopen(state_path("devices"), "r");
    if (!file) return 0;
    while (n < MAX_GPUS && fscanf(file, "%95s %ld %95[^\n]", all[n].uuid, &all[n].mib, all[n].name) == 3)
        all[n].id = n, n++;
    fclose(file);
    return n;
}

/* The live holds, and the dead ones whose memory has yet to return. */
static inline int read_holds(struct hold *all) {
    int n = 0;
    DIR *folder = opendir(state_path("holds"));
    if (!folder) return 0;
    for (struct dirent *entry; (entry = readdir(folder));) {
        int fd = entry->d_name[0] == '.' ? -1 : openat(dirfd(folder), entry->d_name, O_RDONLY);
        struct stat info;
        if (fd < 0 || fstat(fd, &info)) continue;
        struct hold hold = {.alive = flock(fd, LOCK_SH | LOCK_NB) != 0};
        FILE *file = fdopen(fd, "r");
        while (n < MAX_HOLDS && fscanf(file, "%u %d %ld %d %d %d", &hold.pid, &hold.gpu, &hold.mib, &hold.withheld,
                                       &hold.mps, &hold.linger) == 6) {
            if (hold.alive && hold.linger) futimens(fd, NULL); /* The file's time is when it was last seen alive. */
            if (hold.alive || (hold.linger && time(NULL) - info.st_mtime <= hold.linger)) all[n++] = hold;
        }
        fclose(file);
    }
    closedir(folder);
    return n;
}
