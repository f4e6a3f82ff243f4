/* The range of a network's numbers. */
#ifndef CONTRACT_RANGE_H
#define CONTRACT_RANGE_H

#include "jet.h"

/* Infinite if any is NaN. */
double largest_magnitude(const double *numbers, size_t count);

/* Brings each tensor's largest part near 1 by a power of two, and returns the exponent that all have lost. */
int64_t strip_exponents(Jet *jet);

/* About how many doublings may lie between the elements of a tensor with so many of the labels, because some
 * indices of those are weighted far less than others. The exponents have been stripped. Infinite without the
 * memory to tell. */
double weights_spread(const Jet *jet, size_t labels);

#endif
