// Computes in three regions, each with noise on top of the machine's own: `noisy PERCENT SEED NOISE`. The first region
// does that much of its usual work.
#include "prelude.h"

static double normal(void) {
    double sum = -6;
    for (int draw = 0; draw < 12; draw++)
        sum += drand48();
    return sum;
}

int main(int count, char **words) {
    assert(count == 4);
    srand48(atol(words[2]) * 2654435761);
    const char *names[] = {"solve", "assemble", "measure"};
    double value = 2;
    for (int region = 0; region < 3; region++) {
        long steps = (long)(1e5 * (region ? 100 : atof(words[1])) * (1 + atof(words[3]) * normal()));
        roctxRangePushA(names[region]);
        while (steps-- > 0)
            value = value * 0.999999 + 1e-6;
        __asm__ volatile("" : "+g"(value));
        roctxRangePop();
    }
}
