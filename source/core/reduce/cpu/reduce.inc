/* The loops over terms of the type Real, whose bits fit Bits. reduce.c includes them once for each wide
 * float, and NAMED tells the copies apart. */

/* ---- across rows ---- */

VECTORIZED static void NAMED(add_steps)(const Reduction *how, Tally *restrict tally, Steps steps) {
    double sign = key_sign(how);
    for (int64_t i = 0; how->kind == REDUCE_VARIANCE && steps.first == 0 && i < steps.lanes; i++)
        tally->real[i] = ((const Real *)steps.numbers)[i];
    for (int64_t step = steps.first; step < steps.end; step++) {
        const Real *term = (const Real *)steps.numbers + (step - steps.first) * steps.apart;
        if (how->kind == REDUCE_SUM)
            for (int64_t i = 0; i < steps.lanes; i++)
                tally->real[i] += term[i];
        else if (how->kind == REDUCE_VARIANCE)
            for (int64_t i = 0; i < steps.lanes; i++)
                add_to_variance(tally, i, term[i], 1 / (double)(step + 1));
        else if (how->kind == REDUCE_EXTREME)
            for (int64_t i = 0; i < steps.lanes; i++)
                add_to_extreme(tally, i, term[i] * sign);
        else
            for (int64_t i = 0; i < steps.lanes; i++)
                add_to_place(tally, i, term[i] * sign, step);
    }
}

/* ---- along a row ---- */

/* The sum of (term - origin - mean), or of its square. */
INLINED double NAMED(sum_distances)(const Real *terms, int64_t count, double origin, double mean,
                                    bool squared) {
    double sums[SUMS] = {0};
    int64_t done = 0;
    for (; done + SUMS <= count; done += SUMS) {
#pragma GCC unroll 1
        for (int i = 0; i < SUMS; i++) {
            double distance = terms[done + i] - origin - mean;
            sums[i] += squared ? distance * distance : distance;
        }
    }
    double rest = 0;
    for (; done < count; done++) {
        double distance = terms[done] - origin - mean;
        rest += squared ? distance * distance : distance;
    }
    return add_up(sums) + rest;
}

/* Floats have the order of their bits once those of a negative one's magnitude are flipped, and a compiler
 * may take the greatest of integers in any order. */
INLINED Bits NAMED(flip_negative)(Bits bits) {
    return bits < 0 ? bits ^ MAGNITUDE : bits;
}

INLINED Real NAMED(best_key)(const Real *terms, int64_t count, Real sign) {
    union {
        Real real;
        Bits bits;
    } key = {-INFINITY};
    Bits best = NAMED(flip_negative)(key.bits);
    Bits any_nan = 0;
    for (int64_t i = 0; i < count; i++) {
        key.real = terms[i] * sign;
        Bits ordered = NAMED(flip_negative)(key.bits);
        best = ordered > best ? ordered : best;
        any_nan |= -(Bits)(isnan(key.real) != 0);
    }
    key.bits = NAMED(flip_negative)(best);
    return any_nan ? NAN : key.real;
}

/* Adds terms that stay in the cache, and follow those of the partial in their row from the place `first`. */
VECTORIZED static void NAMED(add_array)(const Reduction *how, Partial *partial, const Real *terms,
                                        int64_t count, int64_t first) {
    if (how->kind == REDUCE_SUM) {
        partial->value.real += NAMED(sum_distances)(terms, count, 0, 0, false);
    } else if (how->kind == REDUCE_VARIANCE) {
        double mean = NAMED(sum_distances)(terms, count, terms[0], 0, false) / (double)count;
        *partial = merge_variances(
            *partial,
            (Partial){{terms[0]}, count, mean, NAMED(sum_distances)(terms, count, terms[0], mean, true)});
    } else {
        Real sign = (Real)key_sign(how);
        Real key = NAMED(best_key)(terms, count, sign);
        if (!KEY_BEATS(key, partial->value.real))
            return;
        int64_t place = 0;
        while (how->kind == REDUCE_PLACE && place < count - 1 && KEY_BEATS(key, terms[place] * sign))
            place++;
        *partial = (Partial){{key}, first + place};
    }
}

#undef Real
#undef Bits
#undef MAGNITUDE
#undef NAMED
