#ifndef BENCH_BOUND_H
#define BENCH_BOUND_H

#include "pass.h"

/* No schedule that keeps within the budget fetches fewer bytes in a pass. It is what Belady's rule fetches if
 * copies take no time, and any part of a tensor can leave. */
double fewest_bytes_fetched(const Pass *pass, size_t budget);

#endif
