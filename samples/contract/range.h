/* The range of a network's numbers. */
#ifndef CONTRACT_RANGE_H
#define CONTRACT_RANGE_H

#include "jet.h"

/* Infinite if any is NaN. */
double largest_magnitude(const double *numbers, size_t count);

/* Whether no element has an imaginary part. */
bool is_real(const Jet *jet);

/* The binary logarithm of about how large the value would be if no tensor favoured other indices than its
 * neighbours do. The exponents have been stripped. */
double log_expected_value(const Jet *jet);

/* Brings each tensor's largest part near 1 by a power of two, and returns the exponent that all have lost. */
int64_t strip_exponents(Jet *jet);

/* An index that is light in one tensor may be heavy in the next, as after a change of gauge. This is about
 * how many doublings below the largest the elements that count may then lie, in a tensor with so many labels.
 * The exponents have been stripped. It is infinite without the memory to tell. */
double weights_spread(const Jet *jet, size_t labels);

#endif
