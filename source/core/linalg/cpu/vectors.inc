/* The microkernels that read the factors, for one width of vector. The file that includes this defines:
 *
 * TARGET, LANES                  The attribute that allows its instructions, and the words in a vector.
 * Floats, Bits                   Vectors of floats and of uint32_t, at any address.
 * splat(word)                    The word in each lane.
 * multiply_add(sums, a, b)       Fused or not.
 * zip_low(a, b), zip_high(a, b)  The lanes of their first or second halves, in turns.
 * load_halves(at), load_f16(at)  A vector of 16-bit numbers: as integers, and as floats.
 * copy_padded(to, from, bytes)   Less than a vector, and then zeros up to a whole one. */

#define INLINED TARGET static inline __attribute__((always_inline))

/* Calls the function with the dtype as a constant. */
#define FOR_DTYPE(dtype, function, ...)                  \
    ((dtype) == XM_F32   ? function(XM_F32, __VA_ARGS__) \
     : (dtype) == XM_F16 ? function(XM_F16, __VA_ARGS__) \
                         : function(XM_BF16, __VA_ARGS__))

INLINED int64_t bytes_of(XDType dtype) {
    return dtype == XM_F32 ? 4 : 2;
}

INLINED Floats widen(XDType dtype, const void *at) {
    if (dtype == XM_F32)
        return *(const Floats *)at;
    return dtype == XM_F16 ? load_f16(at) : (Floats)(load_halves(at) << 16);
}

/* For the end of a line, which nothing may read beyond. */
INLINED Floats widen_last(XDType dtype, const char *at, int64_t bytes) {
    Floats padded;
    copy_padded(&padded, at, bytes);
    return widen(dtype, &padded);
}

/* ---- packing ---- */

INLINED void pack_line(XDType dtype, Grid to, const char *from, int64_t bytes) {
    const int64_t step = LANES * bytes_of(dtype);
    for (; bytes >= step; bytes -= step, from += step, to.words += to.vector_step)
        *(Floats *)to.words = widen(dtype, from);
    if (bytes > 0)
        *(Floats *)to.words = widen_last(dtype, from, bytes);
}

INLINED Grid line_of(Grid grid, int64_t line) {
    grid.words += line * grid.line_step;
    return grid;
}

TARGET static void pad_lines(Grid to, int64_t lines, int64_t words) {
    for (; lines % LANES != 0; lines++)
        for (int64_t vector = 0; vector * LANES < words; vector++)
            *(Floats *)(line_of(to, lines).words + vector * to.vector_step) = (Floats){0};
}

INLINED void pack_as(XDType dtype, Grid to, Lines from, int64_t bytes) {
    for (int64_t line = 0; line < from.count; line++)
        pack_line(dtype, line_of(to, line), from.data + line * from.lead, bytes);
    pad_lines(to, from.count, divided_up(bytes, bytes_of(dtype)));
}

TARGET static void pack(Grid to, const Lines *from) {
    FOR_DTYPE(from->dtype, pack_as, to, *from, from->length * bytes_of(from->dtype));
}

/* Each round of a perfect shuffle moves one bit of the row's number to the column's, and one back. */
TARGET static void transpose(float *to, int64_t to_lead, const float *from, int64_t from_lead) {
    Floats rows[LANES];
    UNROLLED (int i = 0; i < LANES; i++)
        rows[i] = *(const Floats *)(from + i * from_lead);
    UNROLLED (int pass = 0; pass < __builtin_ctz(LANES); pass++) {
        Floats zipped[LANES];
        UNROLLED (int i = 0; i < LANES; i++)
            zipped[i] = i % 2 ? zip_high(rows[i / 2], rows[(i + LANES) / 2])
                              : zip_low(rows[i / 2], rows[(i + LANES) / 2]);
        UNROLLED (int i = 0; i < LANES; i++)
            rows[i] = zipped[i];
    }
    UNROLLED (int i = 0; i < LANES; i++)
        *(Floats *)(to + i * to_lead) = rows[i];
}

/* ---- few rows ---- */

/* Memory sets the pace here. So many lines are read side by side, and those further on are asked for. */
enum { LINES_AT_ONCE = 4, LINES_AHEAD = 8 };

INLINED void prefetch_below(const char *at, int64_t lead) {
    uintptr_t address = (uintptr_t)at + (uintptr_t)(LINES_AHEAD * lead); /* it may lie beyond the factor */
    __builtin_prefetch((const void *)address);                           // NOLINT(performance-no-int-to-ptr)
}

INLINED float sum_of_lanes(Floats lanes) {
    UNROLLED (int pass = 0; pass < __builtin_ctz(LANES); pass++)
        lanes = zip_low(lanes, lanes) + zip_high(lanes, lanes);
    return lanes[0];
}

/* sums[l] += the dot product of the row with line l. */
INLINED void add_dots(XDType dtype, float *sums, const float *row, Lines lines) {
    Floats dots[LINES_AT_ONCE] = {0};
    int64_t done = 0;
    for (; done + LANES <= lines.length; done += LANES) {
        UNROLLED (int line = 0; line < lines.count; line++) {
            const char *at = lines.data + line * lines.lead + done * bytes_of(dtype);
            prefetch_below(at, lines.lead);
            dots[line] = multiply_add(dots[line], *(const Floats *)(row + done), widen(dtype, at));
        }
    }
    UNROLLED (int line = 0; line < lines.count; line++) {
        const char *at = lines.data + line * lines.lead + done * bytes_of(dtype);
        if (done < lines.length)
            dots[line] = multiply_add(dots[line], *(const Floats *)(row + done),
                                      widen_last(dtype, at, (lines.length - done) * bytes_of(dtype)));
        sums[line] += sum_of_lanes(dots[line]);
    }
}

/* sums += row[l] times line l. */
INLINED void add_multiples(XDType dtype, float *sums, const float *row, Lines lines) {
    Floats factors[LINES_AT_ONCE];
    UNROLLED (int line = 0; line < lines.count; line++)
        factors[line] = splat(row[line]);
    int64_t done = 0;
    for (; done + LANES <= lines.length; done += LANES) {
        Floats sum = {0};
        UNROLLED (int line = 0; line < lines.count; line++) {
            const char *at = lines.data + line * lines.lead + done * bytes_of(dtype);
            prefetch_below(at, lines.lead);
            sum = multiply_add(sum, factors[line], widen(dtype, at));
        }
        *(Floats *)(sums + done) += sum;
    }
    if (done < lines.length) {
        Floats sum = {0};
        for (int line = 0; line < lines.count; line++) {
            const char *at = lines.data + line * lines.lead + done * bytes_of(dtype);
            sum = multiply_add(sum, splat(row[line]),
                               widen_last(dtype, at, (lines.length - done) * bytes_of(dtype)));
        }
        *(Floats *)(sums + done) += sum;
    }
}

/* The lines come from memory for the first row, and from the cache for the others. */
INLINED void multiply_lines(XDType dtype, Sums sums, FewRows rows, Lines lines, int64_t first, int count) {
    lines.data += first * lines.lead;
    lines.count = count;
    for (int64_t row = 0; row < rows.count; row++) {
        if (lines.along_terms)
            add_dots(dtype, sums.at + row * sums.lead + first, rows.at + row * rows.lead, lines);
        else
            add_multiples(dtype, sums.at + row * sums.lead, rows.at + row * rows.lead + first, lines);
    }
}

INLINED void multiply_few_as(XDType dtype, Sums sums, FewRows rows, Lines lines) {
    int64_t line = 0;
    for (; line + LINES_AT_ONCE <= lines.count; line += LINES_AT_ONCE)
        multiply_lines(dtype, sums, rows, lines, line, LINES_AT_ONCE);
    for (; line < lines.count; line++)
        multiply_lines(dtype, sums, rows, lines, line, 1);
}

TARGET static void multiply_few(Sums sums, FewRows rows, const Lines *factor) {
    FOR_DTYPE(factor->dtype, multiply_few_as, sums, rows, *factor);
}
