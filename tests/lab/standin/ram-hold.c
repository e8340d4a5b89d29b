/* ram-hold [-s] [-g MIB] MIB
 *
 * Takes this much real memory, prints a line, and keeps it. A test copies the program to give it another name.
 *   -s  it is shared memory     -g  it takes this much a second, and otherwise as fast as it can
 */
#include "state.h"
#include <sys/mman.h>

int main(int argc, char **argv) {
    int kind = MAP_PRIVATE;
    double growth = 1e9, allowed = 0, since = uptime();
    for (int option; (option = getopt(argc, argv, "sg:")) != -1;) {
        if (option == 's') kind = MAP_SHARED;
        else if (option == 'g') growth = atof(optarg);
        else return 2;
    }
    for (long taken = 0; optind < argc && taken < atol(argv[optind]); taken++) {
        while (allowed <= taken) allowed += growth * time_worked(&since);
        char *memory = mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, kind | MAP_ANONYMOUS, -1, 0);
        if (memory == MAP_FAILED) return perror("mmap"), 1;
        memset(memory, 1, 1 << 20);
    }
    dprintf(1, "holding\n");
    for (;;) pause();
}
