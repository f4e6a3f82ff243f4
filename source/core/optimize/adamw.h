/* The arithmetic of KERNEL_ADAMW, whose operands are real, with equal dimensions and rank 1 or more. */
#ifndef XMEM_CORE_OPTIMIZE_ADAMW_H
#define XMEM_CORE_OPTIMIZE_ADAMW_H

#include <float.h>
#include <math.h>

#include "base/portable.h"

/* The operands; those before the gradient are written. */
enum { WEIGHT, MEAN, SQUARE, GRADIENT, ROLES };

/* The parameters. */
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

/* adamw_f32 and adamw_f64 update one element `x` of each operand. An average that is fed zeros would stall
 * among the subnormals, which many CPUs are very slow to multiply, so it is cut off there. */
#define DEFINE_ADAMW(w, Wide, f, least_normal)                                                        \
    PORTABLE Wide running_average_##w(Wide average, Wide kept, Wide value, Wide taken) {              \
        Wide next = kept * average + taken * value;                                                   \
        return fabs##f(next) < (least_normal) ? 0 : next;                                             \
    }                                                                                                 \
    PORTABLE void adamw_##w(Wide x[ROLES], const Wide p[]) {                                          \
        x[MEAN] = running_average_##w(x[MEAN], p[ADAMW_MEAN_KEPT], x[GRADIENT], p[ADAMW_MEAN_TAKEN]); \
        x[SQUARE] = running_average_##w(x[SQUARE], p[ADAMW_SQUARE_KEPT], x[GRADIENT] * x[GRADIENT],   \
                                        p[ADAMW_SQUARE_TAKEN]);                                       \
        Wide spread = sqrt##f(x[SQUARE]) * p[ADAMW_ROOT_SCALE] + p[ADAMW_EPSILON];                    \
        x[WEIGHT] = x[WEIGHT] * p[ADAMW_SHRINK] - p[ADAMW_STEP_SIZE] * (x[MEAN] / spread);            \
    }

DEFINE_ADAMW(f32, float, f, FLT_MIN)
DEFINE_ADAMW(f64, double, , DBL_MIN)

#endif
