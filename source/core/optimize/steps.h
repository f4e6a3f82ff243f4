/* The optimizers' arithmetic, for the host and for kernels. */
#ifndef XMEM_CORE_OPTIMIZE_STEPS_H
#define XMEM_CORE_OPTIMIZE_STEPS_H

#include <float.h>
#include <math.h>

#include "core/optimize/table.h"
#include "core/rounding.h"

/* The parameters. */
enum { SGD_RATE, SGD_DECAY, SGD_MOMENTUM, SGD_NESTEROV };
enum {
    ADAMW_SHRINK,
    ADAMW_MEAN_KEPT,
    ADAMW_MEAN_TAKEN,
    ADAMW_SQUARE_KEPT,
    ADAMW_SQUARE_TAKEN,
    ADAMW_STEP_SIZE,
    ADAMW_ROOT_SCALE,
    ADAMW_EPSILON
};

/* Each step updates one number `x` of each role. An average that is fed zeros would stall among the
 * subnormals, which many CPUs are very slow to multiply, so it is cut off there. */
#define DEFINE_STEPS(w, Real, f, least_normal)                                                        \
    PORTABLE Real running_average_##w(Real average, Real kept, Real value, Real taken) {              \
        Real next = kept * average + taken * value;                                                   \
        return fabs##f(next) < (least_normal) ? 0 : next;                                             \
    }                                                                                                 \
    PORTABLE Real slope_##w(const Real x[], const Real p[]) {                                         \
        return p[SGD_DECAY] == 0 ? x[GRADIENT] : x[GRADIENT] + p[SGD_DECAY] * x[VALUE];               \
    }                                                                                                 \
    PORTABLE void rescale_##w(Real x[], const Real p[]) {                                             \
        x[VALUE] *= p[FACTOR];                                                                        \
    }                                                                                                 \
    PORTABLE void sgd_##w(Real x[], const Real p[]) {                                                 \
        x[VALUE] -= p[SGD_RATE] * slope_##w(x, p);                                                    \
    }                                                                                                 \
    PORTABLE void momentum_##w(Real x[], const Real p[]) {                                            \
        Real slope = slope_##w(x, p);                                                                 \
        x[VELOCITY] = running_average_##w(x[VELOCITY], p[SGD_MOMENTUM], slope, 1);                    \
        Real ahead = slope + p[SGD_MOMENTUM] * x[VELOCITY];                                           \
        x[VALUE] -= p[SGD_RATE] * (p[SGD_NESTEROV] != 0 ? ahead : x[VELOCITY]);                       \
    }                                                                                                 \
    PORTABLE void adamw_##w(Real x[], const Real p[]) {                                               \
        x[MEAN] = running_average_##w(x[MEAN], p[ADAMW_MEAN_KEPT], x[GRADIENT], p[ADAMW_MEAN_TAKEN]); \
        x[SQUARE] = running_average_##w(x[SQUARE], p[ADAMW_SQUARE_KEPT], x[GRADIENT] * x[GRADIENT],   \
                                        p[ADAMW_SQUARE_TAKEN]);                                       \
        Real spread = sqrt##f(x[SQUARE]) * p[ADAMW_ROOT_SCALE] + p[ADAMW_EPSILON];                    \
        x[VALUE] = x[VALUE] * p[ADAMW_SHRINK] - p[ADAMW_STEP_SIZE] * (x[MEAN] / spread);              \
    }

DEFINE_STEPS(f32, float, f, FLT_MIN)
DEFINE_STEPS(f64, double, , DBL_MIN)

/* Narrow weights are rounded stochastically, by the call's seed. Gradients that are rescaled are not. */
PORTABLE bool rounds_stochastically(int roles, XDType scalar) {
    return roles > GRADIENT && scalar_is_narrow(scalar);
}

/* The counter of step_noise for one of an entry's numbers. */
PORTABLE uint32_t noise_counter(uint64_t seed, const TableEntry *entry, int64_t index) {
    return (uint32_t)seed + (uint32_t)(entry->first_tile * TILE + index);
}

/* X(name, roles) */
#define STEPS(X) X(rescale, 1) X(sgd, 2) X(momentum, 3) X(adamw, 4)

#endif
