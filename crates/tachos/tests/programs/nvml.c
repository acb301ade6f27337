// Stands in for NVIDIA's management library: three GPUs, of which the job may not use the second.
#include <stdio.h>
#include <stdlib.h>

enum { SUCCESS, NOT_SUPPORTED = 3, NO_PERMISSION = 4, GPU_IS_LOST = 15 };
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

int nvmlDeviceGetTotalEnergyConsumption(long gpu, Wide *millijoules) {
    return *millijoules = 5000000000000 + gpu, SUCCESS;
}

// The third GPU answers twice.
int nvmlDeviceGetTemperature(long gpu, int sensor, unsigned *degrees) {
    static int answers;
    return *degrees = 60 + sensor, gpu && ++answers > 2 ? GPU_IS_LOST : SUCCESS;
}
