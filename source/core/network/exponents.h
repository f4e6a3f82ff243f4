/* Keeping the tensors on the way near 1, by powers of two, which change no digit. The exponents lie in slots
 * of i32 that begin as zeros: one for each rescaling, and one for the sum of all that has been stripped. */
#ifndef XMEM_CORE_NETWORK_EXPONENTS_H
#define XMEM_CORE_NETWORK_EXPONENTS_H

#include "core/kernel.h"

enum { STRIPPED_SLOT };

/* A slot has the biased exponent of the largest finite part that has been seen, if that is not 0. */
enum { NO_EXPONENT, EXPONENT_BIAS = 2048 };

/* As frexp has it. With factors just below 1, a circuit's state neither grows nor shrinks much. */
PORTABLE int32_t biased_exponent(double largest) {
    return largest > 0 ? ilogb(largest) + 1 + EXPONENT_BIAS : NO_EXPONENT;
}

/* A large tensor is left as it is within so many doublings of 1. So whoever searches it may stop at a part
 * that is large enough, and usually reads next to nothing. A small one may be one of many factors in a chain.
 */
enum { SLACK = 32, MOST_PARTS_WITHOUT_SLACK = 1 << 15 };

PORTABLE bool is_large_enough(int32_t slot) {
    return slot >= EXPONENT_BIAS - SLACK;
}

/* The exponent to strip from a tensor of so many real and imaginary parts. */
PORTABLE int32_t exponent_to_strip(int32_t slot, int64_t parts) {
    bool is_near = parts > MOST_PARTS_WITHOUT_SLACK && is_large_enough(slot) && slot <= EXPONENT_BIAS + SLACK;
    return slot == NO_EXPONENT || is_near ? 0 : slot - EXPONENT_BIAS;
}

/* NaN for a tensor that has come so near to underflow that it may have lost digits. */
PORTABLE double stripping_factor(int32_t exponent, size_t part_bytes) {
    return exponent < (part_bytes == sizeof(float) ? -100 : -960) ? (double)NAN : ldexp(1.0, -exponent);
}

#endif
