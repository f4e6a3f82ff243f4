/* Prints the nanoseconds of a small addition on the host, for compute/elementwise.py. */
#include "common/fail.h"
#include "common/small_add.h"
#include "common/timing.h"

int main(void) {
    printf("%.1f\n", 1e9 * median_seconds(time_small_add, made(xm_pool(XM_CPU)), 0.2));
    return 0;
}
