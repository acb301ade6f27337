// Stands in for NVIDIA's management library: three GPUs, of which the job may not use the second.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { SUCCESS, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NO_PERMISSION = 4, GPU_IS_LOST = 15 };
typedef unsigned long long Wide;

int nvmlInit_v2(void) {
    const char *status = getenv("NVML_STATUS");
    return status ? atoi(status) : SUCCESS;
}

int nvmlShutdown(void) { return SUCCESS; }

int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 3, SUCCESS; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *gpu) {
    return *gpu = index, index == 1 ? NO_PERMISSION : SUCCESS;
}

int nvmlDeviceGetName(long gpu, char *name, unsigned size) { return snprintf(name, size, "Card %ld", gpu), SUCCESS; }

int nvmlDeviceGetUUID(long gpu, char *uuid, unsigned size) {
    return snprintf(uuid, size, "GPU-0123abcd-0000-0000-0000-00000000000%ld", gpu), SUCCESS;
}

int nvmlDeviceGetUtilizationRates(long gpu, unsigned rates[2]) { return rates[0] = 90 + gpu, rates[1] = 40, SUCCESS; }

int nvmlDeviceGetPowerUsage(long gpu, unsigned *milliwatts) {
    return *milliwatts = 250500, gpu ? NOT_SUPPORTED : SUCCESS;
}

// The first GPU draws 250 W, and the third 100 W.
int nvmlDeviceGetTotalEnergyConsumption(long gpu, Wide *millijoules) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    Wide microseconds = now.tv_sec * 1000000ULL + now.tv_nsec / 1000;
    return *millijoules = 5000000000000 + microseconds * (gpu ? 100 : 250) / 1000, SUCCESS;
}

// The third GPU answers only four times.
int nvmlDeviceGetTemperature(long gpu, int sensor, unsigned *degrees) {
    static int answers;
    return *degrees = 60 + sensor, gpu && ++answers > 4 ? GPU_IS_LOST : SUCCESS;
}

struct Memory {
    unsigned version;
    Wide total, reserved, free, used;
};

int nvmlDeviceGetMemoryInfo_v2(long gpu, struct Memory *memory) {
    if (memory->version != (sizeof *memory | 2 << 24))
        return INVALID_ARGUMENT;
    *memory = (struct Memory){memory->version, 80ULL << 30, 1ULL << 30, 73ULL << 30, 6ULL << 30};
    return SUCCESS;
}

int nvmlDeviceGetClockInfo(long gpu, int clock, unsigned *megahertz) { return *megahertz = 1000 + clock, SUCCESS; }

// The cap outlives a process, so it is kept in a file.
int nvmlDeviceGetPowerManagementLimit(long gpu, unsigned *milliwatts) {
    FILE *file = fopen("cap", "r");
    *milliwatts = 700000;
    if (file && fscanf(file, "%u", milliwatts))
        fclose(file);
    return SUCCESS;
}

int nvmlDeviceGetPowerManagementLimitConstraints(long gpu, unsigned *least, unsigned *most) {
    return *least = 200000, *most = 700000, SUCCESS;
}

int nvmlDeviceSetPowerManagementLimit(long gpu, unsigned milliwatts) {
    if (gpu)
        return NO_PERMISSION;
    if (milliwatts < 200000 || milliwatts > 700000)
        return INVALID_ARGUMENT;
    FILE *file = fopen("cap", "w");
    if (!file)
        return INVALID_ARGUMENT;
    fprintf(file, "%u\n", milliwatts);
    return fclose(file), SUCCESS;
}
