/* gpu-hold [-w] [-m] [-p PID] [-l SECONDS] [-x CODE] [-g MIB [-t MIB]] [-u MIB] MIB[@GPU]...
 *
 * Holds stand-in GPU memory for as long as it lives, and prints a line once it does.
 *   -w  the driver withholds the figure        -m  it is an MPS client
 *   -p  the driver lists this PID for it       -l  its memory returns this late
 *   -x  it exits with this code on SIGTERM     -u  it also has this much managed memory, which its figure leaves out
 *   -g  its last hold, or its managed memory, grows by this much a second, but not while it is frozen
 *   -t  the growth ends at this size, and it prints a second line
 */
#include "state.h"
#include <signal.h>

static int exit_code;

static void leave(int signal_number) {
    (void)signal_number;
    _exit(exit_code);
}

/* Of one width and in place, so that the last line can be written again. */
static int write_line(int fd, off_t at, const struct hold *hold) {
    char text[128];
    int length = sprintf(text, "%u %d %9ld %d %d %d\n", hold->pid, hold->gpu, hold->mib, hold->withheld, hold->mps,
                         hold->linger);
    if (pwrite(fd, text, length, at) != length) abort();
    return length;
}

int main(int argc, char **argv) {
    struct hold hold = {.pid = getpid()};
    long managed = 0, growth = 0, top = 999999999;
    for (int option; (option = getopt(argc, argv, "wmp:l:x:g:t:u:")) != -1;) {
        if (option == 'w') hold.withheld = 1;
        else if (option == 'm') hold.mps = MPS;
        else if (option == 'p') hold.pid = atoi(optarg);
        else if (option == 'l') hold.linger = atoi(optarg);
        else if (option == 'g') growth = atol(optarg);
        else if (option == 't') top = atol(optarg);
        else if (option == 'u') managed = atol(optarg);
        else if (option == 'x') exit_code = atoi(optarg), signal(SIGTERM, leave);
        else return 2;
    }
    open(state_path("dev/nvidia-uvm"), O_RDONLY); /* As every CUDA program does. */
    /* Under a hidden name until it is whole and locked. */
    char *hidden = strdup(state_path("holds/.XXXXXX")), *shown = strdup(hidden);
    int fd = mkstemp(hidden);
    if (fd < 0 || flock(fd, LOCK_EX) || fchmod(fd, 0644)) return perror(hidden), 1;
    off_t last = 0, end = 0;
    for (int i = optind; i < argc; i++) {
        hold.gpu = 0;
        if (sscanf(argv[i], "%ld@%d", &hold.mib, &hold.gpu) < 1) return 2;
        last = end, end += write_line(fd, end, &hold);
    }
    if (managed) hold.mib = managed, hold.withheld = 0, hold.mps = MANAGED, write_line(fd, last = end, &hold);
    strcpy(shown, hidden);
    strrchr(shown, '/')[1] = 'h';
    if (rename(hidden, shown)) return perror(shown), 1;
    dprintf(1, "holding\n");
    for (double size = hold.mib, since = uptime(); growth && hold.mib < top; write_line(fd, last, &hold)) {
        size += growth * time_worked(&since);
        hold.mib = size < top ? size : top;
    }
    if (growth) dprintf(1, "loaded\n");
    for (;;) pause();
}
