/* The product of a strip with panels, by tiles of sums that stay in registers. Beside what vectors.inc needs:
 *
 * STRIP(name)                      The name for this instance.
 * STRIP(multiply_add)(sums, a, b)  For its kind of word.
 * TILE_ROWS                        Of a tile three vectors wide. A strip has twice as many. */

INLINED void STRIP(add_term)(Floats *tile, const StripProduct *product, const float *strip,
                             const float *panels, int rows, int vectors) {
    Floats columns[3];
    UNROLLED (int vector = 0; vector < vectors; vector++)
        columns[vector] = *(const Floats *)(panels + vector * product->panel_step);
    UNROLLED (int i = 0; i < rows * vectors; i++)
        tile[i] = STRIP(multiply_add)(tile[i], columns[i % vectors],
                                      splat(strip[i / vectors * (int64_t)STRIP_LEAD]));
}

/* Counting prefetches takes ports from the multiplications, so the terms after the last go without. */
INLINED void STRIP(multiply_tile)(StripProduct *product, int64_t top, int64_t panel, int rows, int vectors) {
    const float *strip = product->strip + top * STRIP_LEAD;
    const float *end = strip + product->depth;
    const float *panels = product->panels + panel * product->panel_step;
    Prefetch *urgent = most_urgent(product);
    Prefetch prefetch = *urgent;
    Floats tile[3 * TILE_ROWS];
    UNROLLED (int i = 0; i < rows * vectors; i++)
        tile[i] = (Floats){0};
    for (; strip < end && prefetch.lines_left > 0; strip++, panels += LANES) {
        STRIP(add_term)(tile, product, strip, panels, rows, vectors);
        prefetch_step(&prefetch);
    }
    *urgent = prefetch;
    for (; strip < end; strip++, panels += LANES)
        STRIP(add_term)(tile, product, strip, panels, rows, vectors);

    const Sums sums = {product->sums.at + top * product->sums.lead + panel * LANES, product->sums.lead};
    const bool adds = product->adds;
    UNROLLED (int i = 0; i < rows * vectors; i++) {
        Floats *sum = (Floats *)(sums.at + i / vectors * sums.lead) + i % vectors;
        if (adds)
            tile[i] += *sum;
        *sum = tile[i];
    }
}

/* A lone panel takes all rows at once, to have enough sums under way. */
TARGET static void STRIP(multiply)(StripProduct *product) {
    const int64_t count = product->panel_count;
    if (count == 1) {
        STRIP(multiply_tile)(product, 0, 0, 2 * TILE_ROWS, 1);
        return;
    }
    for (int64_t top = 0; top < product->rows; top += TILE_ROWS) {
        int64_t panel = 0;
        for (; count - panel == 3 || count - panel > 4; panel += 3)
            STRIP(multiply_tile)(product, top, panel, TILE_ROWS, 3);
        for (; panel < count; panel += 2)
            STRIP(multiply_tile)(product, top, panel, TILE_ROWS, 2);
    }
}

#undef STRIP
