// What HIP programs need, without ROCm's device libraries.
#pragma once

#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

#define KERNEL __attribute__((global))
#define OK(call)                                                                                                       \
    do {                                                                                                               \
        hipError_t status = (call);                                                                                    \
        if (status != hipSuccess)                                                                                      \
            fprintf(stderr, "%s gave %d\n", #call, status), exit(1);                                                   \
    } while (0)
