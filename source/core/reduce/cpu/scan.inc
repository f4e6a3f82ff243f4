/* The programs of scan.c for numbers of the type Wide, which add up in the type Sum. NAMED tells the copies
 * apart. */

static Sum *NAMED(of_stretch)(const Band *band, int operand, int64_t row, int64_t stretch) {
    return (Sum *)band->line[operand].data + band_offset(band, operand, row, stretch);
}

VECTORIZED static void NAMED(sum_stretch)(const Band *band) {
    RunBuffer buffer;
    Sum sums[RUN] = {0};
    EACH_STEP(band, step, lanes) {
        const Wide *x = step_open(band, SOURCE, step, &buffer);
        for (int64_t i = 0; i < lanes; i++)
            sums[i] += x[i];
    }
    for (int64_t i = band->rows; i < band->lanes; i++)
        sums[0] += sums[i];
    for (int64_t row = 0; row < band->rows; row++)
        *NAMED(of_stretch)(band, RESULT, row, band->stretch) = sums[row];
}

/* Gives the last of the sums, which follow `sum`. The conversions have loops of their own, which vectorize.
 */
INLINED Sum NAMED(scan_array)(Wide *restrict y, const Wide *x, int64_t count, Sum sum) {
    Sum sums[RUN];
    for (int64_t i = 0; i < count; i++)
        sums[i] = x[i];
    for (int64_t i = 0; i < count; i++)
        sums[i] = sum += sums[i];
    for (int64_t i = 0; i < count; i++)
        y[i] = (Wide)sums[i];
    return sum;
}

VECTORIZED static void NAMED(scan_stretch)(const Band *band) {
    RunBuffer buffer[2];
    Sum sums[RUN];
    for (int64_t row = 0; row < band->rows; row++)
        sums[row] = band->stretch > 0 ? *NAMED(of_stretch)(band, CARRIES, row, band->stretch - 1) : 0;
    EACH_STEP(band, step, lanes) {
        const Wide *x = step_open(band, SOURCE, step, &buffer[SOURCE]);
        Wide *restrict y = step_open(band, RESULT, step, &buffer[RESULT]);
        if (band->is_along)
            sums[0] = NAMED(scan_array)(y, x, lanes, sums[0]);
        else
            for (int64_t i = 0; i < lanes; i++)
                y[i] = (Wide)(sums[i] += x[i]);
        step_close(band, step, &buffer[RESULT]);
    }
}

#undef Wide
#undef Sum
#undef NAMED
