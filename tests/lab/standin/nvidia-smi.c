/* nvidia-smi's two CSV queries, over the stand-in NVML. Like the real tool it prints its errors on stdout. */
#include "state.h"
#include "nvml.h"

enum cell { INDEX, UUID, NAME, TOTAL, FREE, USED, MODE, MIG, RECOVERY, PID, TITLE, HELD };
struct field { int of_process; const char *name, *heading; enum cell cell; };

static const struct field FIELDS[] = {
    {0, "index", "index", INDEX}, {0, "uuid", "uuid", UUID}, {0, "gpu_uuid", "uuid", UUID},
    {0, "name", "name", NAME}, {0, "gpu_name", "name", NAME},
    {0, "memory.total", "memory.total [MiB]", TOTAL}, {0, "memory.free", "memory.free [MiB]", FREE},
    {0, "memory.used", "memory.used [MiB]", USED},
    {0, "compute_mode", "compute_mode", MODE}, {0, "mig.mode.current", "mig.mode.current", MIG},
    {0, "gpu_recovery_action", "gpu_recovery_action", RECOVERY},
    {1, "gpu_uuid", "gpu_uuid", UUID}, {1, "gpu_name", "gpu_name", NAME}, {1, "pid", "pid", PID},
    {1, "process_name", "process_name", TITLE}, {1, "name", "process_name", TITLE},
    {1, "used_memory", "used_gpu_memory [MiB]", HELD}, {1, "used_gpu_memory", "used_gpu_memory [MiB]", HELD},
};

static const struct field *chosen[32];
static int chosen_count, header = 1, units = 1;

static void refuse(const char *format, const char *word) {
    printf(format, word);
    exit(2);
}

static void choose(char *names, int of_process) {
    for (char *name; chosen_count < 32 && (name = strsep(&names, ",")); chosen_count++) {
        for (size_t i = 0; i < sizeof FIELDS / sizeof *FIELDS; i++)
            if (FIELDS[i].of_process == of_process && !strcmp(FIELDS[i].name, name)) chosen[chosen_count] = &FIELDS[i];
        if (!chosen[chosen_count] || (chosen[chosen_count]->cell == RECOVERY && fault_is("old-driver")))
            refuse("Field \"%s\" is not a valid field to query.\n\n", name);
    }
}

static void set_format(char *words) {
    int csv = 0;
    for (char *word; (word = strsep(&words, ","));) {
        if (!strcmp(word, "csv")) csv = 1;
        else if (!strcmp(word, "noheader")) header = 0;
        else if (!strcmp(word, "nounits")) units = 0;
        else refuse("\"%s\" is not a valid format option.\n", word);
    }
    if (!csv) refuse("%s\n", "\"--format=\" must include csv.");
}

static int print_size(int code, unsigned long long bytes) {
    if (!code) printf("%llu%s", bytes >> 20, units ? " MiB" : "");
    return code;
}

static int print_cell(enum cell cell, unsigned index, struct device *device, struct nvml_process *process) {
    char text[4096];
    struct nvml_memory memory = {0};
    struct nvml_field field = {.id = NVML_RECOVERY_FIELD};
    unsigned mode, pending;
    int code = NVML_SUCCESS;
    switch (cell) {
    case INDEX: printf("%u", index); return code;
    case PID: printf("%u", process->pid); return code;
    case HELD: return print_size(process->memory == NVML_WITHHELD ? NVML_NOT_SUPPORTED : code, process->memory);
    case UUID: code = nvmlDeviceGetUUID(device, text, sizeof text); break;
    case NAME: code = nvmlDeviceGetName(device, text, sizeof text); break;
    case TITLE: code = nvmlSystemGetProcessName(process->pid, text, sizeof text); break;
    case MODE:
        code = nvmlDeviceGetComputeMode(device, &mode);
        strcpy(text, mode == 2 ? "Prohibited" : mode == 3 ? "Exclusive_Process" : "Default");
        break;
    case MIG:
        code = nvmlDeviceGetMigMode(device, &mode, &pending);
        strcpy(text, mode ? "Enabled" : "Disabled");
        break;
    case RECOVERY:
        code = nvmlDeviceGetFieldValues(device, 1, &field);
        strcpy(text, field.value == 2 ? "Reboot" : field.value ? "Reset" : "None");
        break;
    default:
        code = nvmlDeviceGetMemoryInfo(device, &memory);
        return print_size(code, cell == TOTAL ? memory.total : cell == FREE ? memory.free : memory.used);
    }
    if (!code) fputs(text, stdout);
    return code;
}

static void print_row(unsigned index, struct device *device, struct nvml_process *process, int failure) {
    for (int i = 0; i < chosen_count; i++) {
        if (i) fputs(", ", stdout);
        int code = failure && chosen[i]->cell >= PID ? failure : print_cell(chosen[i]->cell, index, device, process);
        if (code) printf("[%s]", nvmlErrorString(code));
    }
    putchar('\n');
}

static void print_processes(unsigned index, struct device *device) {
    static struct nvml_process list[MAX_HOLDS];
    unsigned plain = MAX_HOLDS;
    int code = nvmlDeviceGetComputeRunningProcesses_v3(device, &plain, list);
    if (code) return print_row(index, device, NULL, code);
    unsigned clients = MAX_HOLDS - plain;
    nvmlDeviceGetMPSComputeRunningProcesses_v3(device, &clients, list + plain);
    for (unsigned i = 0; i < plain + clients; i++) print_row(index, device, &list[i], 0);
    while (plain && fault_is("flood")) for (int i = 0; i < 1000; i++) print_row(index, device, list, 0);
}

int main(int argc, char **argv) {
    int of_process = 0, formatted = 0;
    for (char **arg = argv + 1; arg < argv + argc; arg++) {
        if (!chosen_count && !strncmp(*arg, "--query-gpu=", 12)) choose(*arg + 12, 0);
        else if (!chosen_count && !strncmp(*arg, "--query-compute-apps=", 21)) choose(*arg + 21, of_process = 1);
        else if (!strncmp(*arg, "--format=", 9)) set_format(*arg + 9), formatted = 1;
        else refuse("ERROR: Option %s is not recognized. Please run 'nvidia-smi -h'.\n", *arg);
    }
    if (!chosen_count) refuse("%s\n", "This stand-in has only --query-gpu and --query-compute-apps.");
    if (!formatted) refuse("%s\n", "\"--format=\" switch is missing. Please run 'nvidia-smi -h' for help.");
    if (fault_is("silent")) return 0;
    if (fault_is("inforom")) return puts("WARNING: infoROM is corrupted at gpu 0000:34:00.0"), 14;
    if (fault_is("off-the-bus"))
        return puts("Unable to determine the device handle for GPU0000:34:00.0: Unknown Error"), 255;

    unsigned count;
    int code = nvmlInitWithFlags(0);
    if (code) return printf("Failed to initialize NVML: %s\n", nvmlErrorString(code)), code;
    if (nvmlDeviceGetCount_v2(&count) || !count) return puts("No devices were found"), 6;
    for (int i = 0; header && i < chosen_count; i++)
        printf("%s%s", chosen[i]->heading, i + 1 < chosen_count ? ", " : "\n");
    for (unsigned index = 0; index < count; index++) {
        struct device *device;
        if ((code = nvmlDeviceGetHandleByIndex_v2(index, &device)))
            printf("Unable to determine the device handle for GPU%u: 0000:34:00.0: %s\n", index, nvmlErrorString(code));
        else if (of_process) print_processes(index, device);
        else print_row(index, device, NULL, 0);
    }
    return 0;
}
