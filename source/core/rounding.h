/* Stochastic rounding of weights under 32 bits. A value goes to each of its two neighbours with the chance
 * that makes it their mean, so steps far below a weight's precision add up. */
#ifndef XMEM_CORE_ROUNDING_H
#define XMEM_CORE_ROUNDING_H

#include <math.h>

#include "tensor/scalar.h"

PORTABLE bool scalar_is_narrow(XDType scalar) {
    return scalar_is_float(scalar) && scalar < XM_F32;
}

/* ---- the random bits ---- */

/* A seed that owes nothing to the one before, or to its neighbours in `number`. The mixing is SplitMix64's.
 */
PORTABLE uint64_t next_seed(uint64_t seed, uint64_t number) {
    uint64_t bits = seed + (number + 1) * UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

/* Random bits, best at the top, for the step of one weight. The counter is the seed plus the weight's place.
 * Tensors that take a step in a call each have the same counters, so the operands are mixed in: nothing else
 * tells them apart and also outlasts a save. The mixing is MurmurHash3's, as Philox costs more than a step.
 */
PORTABLE uint32_t step_noise(uint32_t counter, float weight, float gradient) {
    uint32_t turned = float_bits(gradient) >> 16 | float_bits(gradient) << 16;
    uint32_t bits = counter * 0x9e3779b9U ^ float_bits(weight) ^ turned;
    bits = (bits ^ bits >> 16) * 0x85ebca6bU;
    return (bits ^ bits >> 13) * 0xc2b2ae35U;
}

/* ---- rounding ---- */

/* The numbers that a narrow type holds. */
typedef struct {
    unsigned kept_bits; /* of an f32, from the top */
    float least_normal; /* 0 where its subnormals are f32's */
    float greatest;
} Precision;

PORTABLE Precision precision_of(XDType scalar) {
    const Precision bf16 = {16, 0, 0x1.fep127F};
    const Precision f16 = {19, 0x1p-14F, 65504};
    const Precision e5m2 = {11, 0x1p-14F, 57344};
    const Precision e4m3 = {12, 0x1p-6F, 448};
    return scalar == XM_BF16 ? bf16 : scalar == XM_F16 ? f16 : scalar == XM_F8_E5M2 ? e5m2 : e4m3;
}

/* Gives a number that the type holds. NaN and whatever lies past the greatest are left for the store to
 * round, so that chance makes no infinity. Subnormals are as far apart as the least normal numbers, and are
 * rounded among those. */
PORTABLE float round_stochastically(Precision precision, float value, uint32_t noise) {
    float magnitude = fabsf(value);
    float lift = magnitude < precision.least_normal ? precision.least_normal : 0;
    uint32_t raised = float_bits(magnitude + lift) + (noise >> precision.kept_bits);
    float rounded = float_from_bits(raised & ~(UINT32_MAX >> precision.kept_bits)) - lift;
    return magnitude < precision.greatest ? copysignf(rounded, value) : value;
}

#endif
