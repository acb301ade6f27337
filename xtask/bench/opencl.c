// Prints the nanoseconds that one clSetKernelArg takes, or one launch.
#include "prelude.h"

#include "opencl.h"

int main(int count, char **words) {
    assert(count == 3);
    long total = atol(words[2]);
    int launches = !strcmp(words[1], "kernels");
    set_up(0);
    long long began = now();
    for (long index = 0; index < total; index++) {
        if (!launches) {
            clSetKernelArg(add, 0, sizeof buffer, &buffer);
            continue;
        }
        launch(add, NULL);
        if (index % 100 == 99)
            OK(clFinish(queue));
    }
    printf("%f\n", (double)(now() - began) / (double)total);
}
