/* One stage of a reduction, and its arithmetic for any dtype, on the host and in kernels.
 *
 * A stage cuts each row of terms into stretches, and reduces each stretch. Unless that is the end, it leaves
 * partial results in workspace, as the terms of the next stage. */
#ifndef XMEM_CORE_REDUCE_REDUCTION_H
#define XMEM_CORE_REDUCE_REDUCTION_H

#include <math.h>

#include "core/kernel.h"

/* A place is that of the extreme. */
typedef enum { REDUCE_SUM, REDUCE_VARIANCE, REDUCE_EXTREME, REDUCE_PLACE } ReductionKind;

typedef struct {
    ReductionKind kind;
    XDType scalar;   /* of the first stage's terms */
    bool least;      /* the extreme is */
    bool is_whole;   /* the arithmetic is that of integers */
    bool stays_wide; /* the result of narrow floats is f32 */
    bool reads_partials, writes_partials;
    double divisor; /* of a sum of floats or of squares, at the end */
    int64_t stretch;
} Reduction;

/* It travels in the place of the call's parameters. */
static inline Reduction reduction_of(const KernelCall *call) {
    Reduction how;
    memcpy(&how, call->parameter, sizeof how);
    return how;
}

typedef union {
    double real;
    int64_t whole;
} Word;

/* What is known of some terms. An extreme is kept as a key, which is greater for the better term. A variance
 * measures from an origin, one of the terms, so that a large mean cancels before anything is rounded.
 *
 * A sum or variance of f64 that would overflow is shrunk: it is that of its terms times SHRINK, and says so
 * by the complement of its number. */
typedef struct {
    Word value;           /* the sum, the key or the origin */
    int64_t number;       /* the place, or a variance's count */
    double mean, squares; /* of the distances from the origin, and from the mean */
} Partial;

#define SHRINK 0x1p-600

/* An integer's key is its bits with these flipped, and a float's is its value times this sign. */
PORTABLE uint64_t key_flips(const Reduction *how) {
    return (how->scalar == XM_U64 ? (uint64_t)1 << 63 : 0) ^ (how->least ? UINT64_MAX : 0);
}

PORTABLE double key_sign(const Reduction *how) {
    return how->least ? -1 : 1;
}

PORTABLE bool seeks_extreme(const Reduction *how) {
    return how->kind == REDUCE_EXTREME || how->kind == REDUCE_PLACE;
}

/* Of no terms. Its place can only win where all terms have the worst key, and then the first is right. */
PORTABLE Partial partial_empty(const Reduction *how) {
    Partial empty = {{0}, 0, 0, 0};
    if (seeks_extreme(how) && how->is_whole)
        empty.value.whole = INT64_MIN;
    else if (seeks_extreme(how))
        empty.value.real = -INFINITY;
    return empty;
}

PORTABLE double integer_to_real(XDType scalar, uint64_t bits) {
    return scalar == XM_U64 ? (double)bits : (double)(int64_t)bits;
}

/* Of the one term at an offset, which has this place in its row. */
PORTABLE Partial partial_of_term(const Reduction *how, const void *terms, int64_t offset, int64_t place) {
    Partial one = {{0}, how->kind == REDUCE_VARIANCE ? 1 : place, 0, 0};
    if (scalar_is_float(how->scalar)) {
        one.value.real = load_f64(how->scalar, terms, offset) * key_sign(how);
        one.squares = one.value.real * 0; /* NaN for an infinity */
        return one;
    }
    uint64_t bits = load_u64(how->scalar, terms, offset);
    if (how->is_whole)
        one.value.whole = (int64_t)(seeks_extreme(how) ? bits ^ key_flips(how) : bits);
    else
        one.value.real = integer_to_real(how->scalar, bits);
    return one;
}

/* NaN beats all but NaN. */
#define KEY_BEATS(key, other) (!((key) <= (other)) & ((other) == (other)))

PORTABLE bool partial_beats(const Reduction *how, Partial a, Partial b) {
    return how->is_whole ? a.value.whole > b.value.whole : KEY_BEATS(a.value.real, b.value.real);
}

/* By the formula of Chan, Golub and LeVeque. */
PORTABLE Partial merge_variances(Partial a, Partial b) {
    if (a.number == 0 || b.number == 0)
        return a.number == 0 ? b : a;
    double gap = (b.value.real - a.value.real) + (b.mean - a.mean);
    double shift = gap * ((double)b.number / (double)(a.number + b.number));
    a.squares += b.squares + gap * shift * (double)a.number;
    a.mean += shift;
    a.number += b.number;
    return a;
}

/* For sums and variances of floats. */

PORTABLE double partial_total(const Reduction *how, Partial partial) {
    return how->kind == REDUCE_VARIANCE ? partial.squares : partial.value.real;
}

PORTABLE Partial merge_totals(const Reduction *how, Partial a, Partial b) {
    if (how->kind == REDUCE_VARIANCE)
        return merge_variances(a, b);
    a.value.real += b.value.real;
    return a;
}

/* What a shrunk one holds, without its mark. */
PORTABLE Partial in_shrunk_terms(Partial partial) {
    if (partial.number < 0) {
        partial.number = ~partial.number;
    } else {
        partial.value.real *= SHRINK;
        partial.mean *= SHRINK;
        partial.squares = partial.squares * SHRINK * SHRINK;
    }
    return partial;
}

PORTABLE Partial partial_merge(const Reduction *how, Partial a, Partial b) {
    if (seeks_extreme(how))
        return partial_beats(how, b, a) || (!partial_beats(how, a, b) && b.number < a.number) ? b : a;
    if (how->is_whole) {
        a.value.whole = (int64_t)((uint64_t)a.value.whole + (uint64_t)b.value.whole);
        return a;
    }
    Partial merged = merge_totals(how, a, b);
    if (how->scalar != XM_F64 || (a.number >= 0 && b.number >= 0 && isfinite(partial_total(how, merged))))
        return merged;
    merged = merge_totals(how, in_shrunk_terms(a), in_shrunk_terms(b));
    merged.number = ~merged.number;
    return merged;
}

/* Workspace holds only the words that the reduction needs. */
PORTABLE int partial_words(ReductionKind kind, XDType scalar) {
    if (kind == REDUCE_VARIANCE)
        return 4;
    return kind == REDUCE_PLACE || (kind == REDUCE_SUM && scalar == XM_F64) ? 2 : 1;
}

PORTABLE Partial partial_load(ReductionKind kind, XDType scalar, const void *partials, int64_t offset) {
    const Word *word = (const Word *)partials + offset * partial_words(kind, scalar);
    Partial partial = {word[0], partial_words(kind, scalar) > 1 ? word[1].whole : 0, 0, 0};
    if (kind == REDUCE_VARIANCE) {
        partial.mean = word[2].real;
        partial.squares = word[3].real;
    }
    return partial;
}

PORTABLE void partial_store(ReductionKind kind, XDType scalar, void *partials, int64_t offset,
                            Partial partial) {
    Word *word = (Word *)partials + offset * partial_words(kind, scalar);
    word[0] = partial.value;
    if (partial_words(kind, scalar) > 1)
        word[1].whole = partial.number;
    if (kind == REDUCE_VARIANCE) {
        word[2].real = partial.mean;
        word[3].real = partial.squares;
    }
}

/* The dtype of a result's components. */
PORTABLE XDType reduced_scalar(const Reduction *how) {
    if (how->kind == REDUCE_PLACE)
        return XM_I64;
    if (how->kind == REDUCE_EXTREME || scalar_is_float(how->scalar))
        return how->stays_wide ? (XDType)XM_F32 : how->scalar;
    if (!how->is_whole)
        return XM_F64;
    return how->scalar == XM_BOOL || scalar_is_signed_integer(how->scalar) ? XM_I64 : XM_U64;
}

/* The result of a reduction in floats. */
PORTABLE double partial_result(const Reduction *how, Partial partial) {
    double result = partial_total(how, partial) * key_sign(how);
    if (how->divisor != 1)
        result /= how->divisor;
    if (partial.number >= 0)
        return result;
    return how->kind == REDUCE_VARIANCE ? result / SHRINK / SHRINK : result / SHRINK;
}

/* Writes what the stage makes of a whole stretch. */
PORTABLE void partial_deliver(const Reduction *how, void *results, int64_t offset, Partial partial) {
    uint64_t bits = (uint64_t)partial.value.whole;
    if (how->writes_partials)
        partial_store(how->kind, how->scalar, results, offset, partial);
    else if (how->kind == REDUCE_PLACE)
        store_u64(XM_I64, results, offset, (uint64_t)partial.number);
    else if (how->is_whole)
        store_u64(reduced_scalar(how), results, offset, seeks_extreme(how) ? bits ^ key_flips(how) : bits);
    else
        store_f64(reduced_scalar(how), results, offset, partial_result(how, partial));
}

#endif
