/* gpu-hold [-w] [-m] [-p PID] [-l SECONDS] [-x CODE] [-g MIB] [-u MIB] MIB[@GPU]...
 *
 * Holds stand-in GPU memory for as long as it lives, and prints a line once it does.
 *   -w  the driver withholds the figure        -m  it is an MPS client
 *   -p  the driver lists this PID for it       -l  its memory returns this late
 *   -x  it exits with this code on SIGTERM   -g  its last hold grows by this much a second
 *   -u  it also has this much managed memory, which its figure leaves out
 */
#include "state.h"
#include <signal.h>

static int exit_code;

static void leave(int signal_number) {
    (void)signal_number;
    _exit(exit_code);
}

int main(int argc, char **argv) {
    struct hold hold = {.pid = getpid()};
    long managed = 0;
    for (int option; (option = getopt(argc, argv, "wmp:l:x:g:u:")) != -1;) {
        if (option == 'w') hold.withheld = 1;
        else if (option == 'm') hold.mps = MPS;
        else if (option == 'p') hold.pid = atoi(optarg);
        else if (option == 'l') hold.linger = atoi(optarg);
        else if (option == 'g') hold.growth = atol(optarg);
        else if (option == 'u') managed = atol(optarg);
        else if (option == 'x') exit_code = atoi(optarg), signal(SIGTERM, leave);
        else return 2;
    }
    /* Under a hidden name until it is whole and locked. */
    char *hidden = strdup(state_path("holds/.XXXXXX")), *shown = strdup(hidden);
    int fd = mkstemp(hidden);
    if (fd < 0 || flock(fd, LOCK_EX) || fchmod(fd, 0644)) return perror(hidden), 1;
    for (int i = optind; i < argc; i++) {
        hold.gpu = 0;
        if (sscanf(argv[i], "%ld@%d", &hold.mib, &hold.gpu) < 1) return 2;
        dprintf(fd, "%u %d %ld %d %d %d %ld %f\n", hold.pid, hold.gpu, hold.mib, hold.withheld, hold.mps, hold.linger,
                i == argc - 1 ? hold.growth : 0, uptime());
    }
    if (managed) dprintf(fd, "%u %d %ld 0 %d %d 0 0\n", hold.pid, hold.gpu, managed, MANAGED, hold.linger);
    strcpy(shown, hidden);
    strrchr(shown, '/')[1] = 'h';
    if (rename(hidden, shown)) return perror(shown), 1;
    dprintf(1, "holding\n");
    for (;;) pause();
}
