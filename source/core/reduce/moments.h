/* What layer norm needs to know of a row, on every back end:
 *
 *     (x * unit - rough_mean - rest) * scale
 *
 * is standardized. One pass finds the rough mean, and a second the rest, by which it was off, and the spread:
 * the variance plus epsilon. The unit is 1 if those two are sound.
 *
 * Otherwise the row is surveyed again with care. Its unit is then the power of two that brings its largest
 * magnitude, or else the root of epsilon, near 1. Its rough mean takes in the rest once more, which makes it
 * exact for a row of equal numbers. Such a row has only epsilon for a spread, which may vanish in that unit,
 * and so it goes back to the unit 1.
 *
 * RMS norm does not centre its rows: the rough mean and the rest are 0, and all else is the same. */
#ifndef XMEM_CORE_REDUCE_MOMENTS_H
#define XMEM_CORE_REDUCE_MOMENTS_H

#include <float.h>

#include "core/kernel.h"

/* That no square has overflowed or vanished, with room for a gradient as one more factor, and that the rest
 * does not drown the distances. */
PORTABLE bool moments_are_sound_f32(float rest, float spread) {
    return (spread > 0x1p-64F) & (spread < 0x1p64F) & (rest * rest <= spread);
}

PORTABLE bool moments_are_sound_f64(double rest, double spread) {
    return (spread > 0x1p-512) & (spread < 0x1p512) & (rest * rest <= spread);
}

/* Both a unit and its inverse are normal numbers. */
PORTABLE float unit_for_f32(float largest) {
    return ldexpf(1, -ilogbf(fminf(fmaxf(largest, FLT_MIN), 1 / FLT_MIN)));
}

PORTABLE double unit_for_f64(double largest) {
    return ldexp(1.0, -ilogb(fmin(fmax(largest, DBL_MIN), 1 / DBL_MIN)));
}

#endif
