/* The arithmetic of the kernels, for the type Real in vectors of VECTOR_BYTES, under names made by NAMED and
 * with the attributes TARGET. A tile keeps the imaginary parts of complex numbers after all of the real ones.
 * `parts` is 2 for complex numbers and otherwise 1, and a constant once a function is inlined. */

typedef Real NAMED(Vector) __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));

/* Of a slot that is its own. Returns the exponent that it has stripped. */
TARGET static int32_t NAMED(rescale)(Real *parts, int64_t count, int32_t *slot) {
    for (int64_t first = 0; first < count && !is_large_enough(*slot); first += MOST_PARTS_WITHOUT_SLACK) {
        Real largest = 0;
        for (int64_t i = first; i < lesser(first + MOST_PARTS_WITHOUT_SLACK, count); i++) {
            Real size = (Real)fabs((double)parts[i]);
            largest = size > largest && size < INFINITY ? size : largest;
        }
        *slot = biased_exponent((double)largest) > *slot ? biased_exponent((double)largest) : *slot;
    }
    int32_t exponent = exponent_to_strip(*slot, count);
    Real factor = (Real)stripping_factor(exponent, sizeof(Real));
    for (int64_t i = 0; exponent != 0 && i < count; i++)
        parts[i] *= factor;
    return exponent;
}

TARGET static void NAMED(run_rescaling)(const KernelCall *call) {
    const Operand *tensor = &call->operand[0];
    int32_t *slots = (int32_t *)call->operand[1].data;
    slots[STRIPPED_SLOT] +=
        NAMED(rescale)((Real *)tensor->data, operand_count(tensor) * scalar_part_count(tensor->dtype),
                       &slots[(size_t)call->parameter[NETWORK_PIECES]]);
}

/* ---- forests ---- */

TARGET INLINED void NAMED(run_step)(const void *table, const TinyStep *step, Real *memory, int64_t slice,
                                    size_t parts) {
    const Real *a = memory + parts * factor_start(table, &step->a, slice);
    const Real *b = memory + parts * factor_start(table, &step->b, slice);
    const OffsetPair *elements = TABLE_PART(OffsetPair, table, step->offsets);
    const OffsetPair *terms = elements + step->elements;
    for (size_t i = 0; i < step->elements; i++) {
        Real sum[2] = {0, 0};
        for (const OffsetPair *term = terms; term < terms + step->terms; term++) {
            const Real *x = a + parts * (elements[i].a + term->a);
            const Real *y = b + parts * (elements[i].b + term->b);
            sum[0] += parts == 2 ? x[0] * y[0] - x[1] * y[1] : x[0] * y[0];
            sum[1] += parts == 2 ? x[0] * y[1] + x[1] * y[0] : 0;
        }
        for (size_t part = 0; part < parts; part++)
            memory[parts * (step->result + i) + part] = sum[part];
    }
}

TARGET static void NAMED(run_trees)(const KernelCall *call, int64_t begin, int64_t end) {
    const TinyTree *trees = (const TinyTree *)call->operand[1].data;
    Real *memory = (Real *)call->operand[0].data;
    int64_t slice = (int64_t)call->parameter[NETWORK_SLICE];
    int64_t parts = scalar_part_count(call->operand[0].dtype);
    int32_t *slots = call->operand_count > 2 ? (int32_t *)call->operand[2].data : NULL;
    int32_t stripped = 0;
    for (const TinyTree *tree = trees + begin; tree < trees + end; tree++) {
        const TinyStep *steps = TABLE_PART(TinyStep, trees, tree->steps);
        for (const TinyStep *step = steps; step < steps + tree->step_count; step++) {
            if (parts == 2)
                NAMED(run_step)(trees, step, memory, slice, 2);
            else
                NAMED(run_step)(trees, step, memory, slice, 1);
            if (slots)
                stripped +=
                    NAMED(rescale)(memory + parts * step->result, parts * step->elements, &(int32_t){0});
        }
    }
    if (slots)
        __atomic_fetch_add(&slots[STRIPPED_SLOT], stripped, __ATOMIC_RELAXED);
}

/* ---- chains ---- */

TARGET INLINED void NAMED(move_run)(Real *restrict tensor, Real *restrict real, Real *restrict imaginary,
                                    size_t count, bool loads, size_t parts) {
    for (size_t i = 0; i < count; i++) {
        if (loads)
            real[i] = tensor[parts * i];
        else
            tensor[parts * i] = real[i];
        if (parts == 2 && loads)
            imaginary[i] = tensor[2 * i + 1];
        else if (parts == 2)
            tensor[2 * i + 1] = imaginary[i];
    }
}

/* A tile's runs lie too far apart for the processor to see what comes next, so it is told. */
TARGET INLINED void NAMED(move_tile)(const Chain *chain, Real *tensor, Real *tile, bool loads, size_t parts) {
    const TileMove *move = loads ? &chain->load : &chain->store;
    const OffsetPair *inner = TABLE_PART(OffsetPair, chain, move->inner);
    const OffsetPair *outer = TABLE_PART(OffsetPair, chain, move->outer);
    const size_t count = move->inner_count;
    const size_t run = move->run;
    const size_t plane = chain->tile_size;
    for (size_t o = 0; o < move->outer_count; o++) {
        const Real *ahead = tensor + parts * outer[lesser((int64_t)o + 1, move->outer_count - 1)].a;
        for (size_t i = 0; i < count; i += CACHE_LINE / (parts * sizeof(Real)))
            __builtin_prefetch(ahead + parts * inner[i].a);
        Real *there = tensor + parts * outer[o].a;
        Real *here = tile + outer[o].b;
        if (run >= LEAST_LANES)
            for (size_t i = 0; i < count; i += run)
                NAMED(move_run)
        (there + parts * inner[i].a, here + inner[i].b, here + inner[i].b + plane, run, loads, parts);
        else for (size_t i = 0; i < count; i++) NAMED(move_run)(there + parts * inner[i].a, here + inner[i].b,
                                                                here + inner[i].b + plane, 1, loads, parts);
    }
}

/* One vector of lanes times the task's columns. The second of a pair is the imaginary part, or for real
 * numbers another vector of lanes; it lies `apart` elements after the first. */
TARGET INLINED void NAMED(multiply)(const TileStage *stage, const TileTask *task, const Real *from,
                                    const Real *factor, Real *to, size_t apart, size_t parts) {
    typedef NAMED(Vector) Vector;
    Vector sum[TASK_SIDE][2] = {0};
    for (uint32_t term = 0; term < stage->terms; term++, from += stage->term_stride) {
        Vector first = *(const Vector *)from;
        Vector second = *(const Vector *)(from + apart);
        UNROLLED (int column = 0; column < TASK_SIDE; column++, factor += parts) {
            sum[column][0] += first * factor[0];
            sum[column][1] += second * factor[0];
            if (parts == 2) {
                sum[column][0] -= second * factor[1];
                sum[column][1] += first * factor[1];
            }
        }
    }
    /* Columns that the task lacks repeat its last, with the same values. */
    UNROLLED (int column = 0; column < TASK_SIDE; column++) {
        *(Vector *)(to + task->column[column]) = sum[column][0];
        *(Vector *)(to + task->column[column] + apart) = sum[column][1];
    }
}

/* Where the lanes are no whole number of vectors, the last vector overlaps the one before it. */
TARGET INLINED void NAMED(run_stage)(const Chain *chain, const TileStage *shared, const Real *from,
                                     const Real *staged, Real *to, size_t parts) {
    const size_t width = VECTOR_BYTES / sizeof(Real);
    const size_t last = chain->lanes - width;
    const size_t plane = chain->tile_size;
    const TileStage stage = *shared;
    for (uint32_t i = 0; i < stage.task_count; i++) {
        const TileTask task = TABLE_PART(TileTask, chain, stage.tasks)[i];
        for (size_t row = 0; row < task.rows; row++) {
            for (size_t next = 0; next < last + width; next += 2 * width / parts) {
                size_t lane = min_size(next, last);
                size_t apart = parts == 2 ? plane : min_size(width, last - lane);
                NAMED(multiply)
                (&stage, &task, from + task.from[row] + lane, staged + parts * task.factor,
                 to + task.row[row] + lane, apart, parts);
            }
        }
    }
}

TARGET INLINED void NAMED(run_tiles_of)(const KernelCall *call, int64_t begin, int64_t end, size_t parts) {
    const Chain *chain = (const Chain *)call->operand[CHAIN_TABLE].data;
    Real *tile = thread_scratch();
    Real *other = tile + parts * chain->tile_size;
    Real *staged = other + parts * chain->tile_size;
    stage_factors(call, (char *)staged, parts * sizeof(Real));
    for (int64_t number = begin; number < end; number++) {
        OffsetPair start = tile_start(chain, (uint32_t)number);
        NAMED(move_tile)(chain, (Real *)call->operand[CHAIN_STEM].data + parts * start.a, tile, true, parts);
        for (uint32_t i = 0; i < chain->stage_count; i++) {
            Real *written = other;
            NAMED(run_stage)(chain, &chain->stage[i], tile, staged, written, parts);
            other = tile;
            tile = written;
        }
        NAMED(move_tile)
        (chain, (Real *)call->operand[CHAIN_RESULT].data + parts * start.b, tile, false, parts);
    }
}

TARGET static void NAMED(run_tiles)(const KernelCall *call, int64_t begin, int64_t end) {
    if (scalar_is_complex(call->operand[CHAIN_RESULT].dtype))
        NAMED(run_tiles_of)(call, begin, end, 2);
    else
        NAMED(run_tiles_of)(call, begin, end, 1);
}

#undef Real
#undef NAMED
