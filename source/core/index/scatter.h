/* What both back ends share of adding at indices. The places of the indices are sorted by their targets, so
 * that each target has one run of them. The sorted list is cut into chunks, and a first step sums each chunk
 * that lies within one run. Then one thread adds up a run, in its order, with those sums in the place of
 * their terms. So no thread has much to add, and the bits hang on neither the device nor the threads. */
#ifndef XMEM_CORE_INDEX_SCATTER_H
#define XMEM_CORE_INDEX_SCATTER_H

#include "core/form.h"
#include "core/index.h"

#ifdef __CUDACC__
#define SEVERAL_AT_ONCE _Pragma("unroll 4")
#define EACH_COLUMN(j, columns) \
    _Pragma("unroll") for (int j = 0; j < MOST_COLUMNS; j++) if (j < (columns).count)
#define SPECIALISED static __forceinline__ __device__
enum { MOST_COLUMNS = 4 };
#else
#define SEVERAL_AT_ONCE
#define EACH_COLUMN(j, columns) for (int j = 0; j < (columns).count; j++)
#define SPECIALISED static inline __attribute__((always_inline))
enum { MOST_COLUMNS = 1024 };
#endif

/* A chunk has 2^bits places: about half the root of their number, which evens out the two steps. */
static inline int chunk_bits(int64_t places) {
    return (int)max_size(floor_log2((size_t)places) / 2, 6) - 1;
}

static inline int64_t chunk_count(int64_t places) {
    return places >> chunk_bits(places);
}

static inline int64_t numbers_in_target(const Operand *dst) {
    return count_over(&dst->layout, dst->layout.rank - 1) * element_form(dst->dtype).parts;
}

/* The real numbers of a target are its columns. A thread takes a group of them: the same part of up to
 * MOST_COLUMNS elements along the last axis of the rows, `spacing` apart. */
typedef struct {
    ElementForm form;
    int64_t places, chunks, numbers;
    int chunk_bits;
    int64_t groups_in_line; /* along that axis */
    int64_t spacing;        /* 1, or groups_in_line so that neighbouring threads take neighbouring elements */
    int64_t groups;
} Scattering;

static inline Scattering scattering_of(const KernelCall *call, bool interleaved) {
    const Operand *dst = &call->operand[0];
    int64_t places = last_dim(&call->operand[1], 1);
    int64_t in_line = parts_to_cover(last_dim(dst, 2), MOST_COLUMNS);
    Scattering scattering = {element_form(dst->dtype),  places,
                             chunk_count(places),       numbers_in_target(dst),
                             chunk_bits(places),        in_line,
                             interleaved ? in_line : 1, numbers_in_target(dst) / last_dim(dst, 2) * in_line};
    return scattering;
}

/* Where a group's first column lies, and the step to the next, in real numbers. */
typedef struct {
    int64_t start, step;
} Track;

typedef struct {
    int count;
    Track dst, src, sums;
} Columns;

PORTABLE Track track_in(const Operand *operand, const Scattering *scattering, int64_t line, int64_t first,
                        int64_t part) {
    int64_t parts = scattering->form.parts;
    int64_t start =
        offset_over(&operand->layout, operand->layout.rank - 2, line) + first * last_stride(operand, 2);
    Track track = {start * parts + part, scattering->spacing * last_stride(operand, 2) * parts};
    return track;
}

PORTABLE Columns columns_of(const KernelCall *call, const Scattering *scattering, int64_t group) {
    int64_t parts = scattering->form.parts;
    int64_t length = last_dim(&call->operand[0], 2);
    int64_t part = parts > 1 ? group % parts : 0;
    int64_t first = parts > 1 ? group / parts : group;
    int64_t line = first < scattering->groups_in_line ? 0 : first / scattering->groups_in_line;
    first = (first - line * scattering->groups_in_line) * (scattering->spacing > 1 ? 1 : MOST_COLUMNS);
    Columns columns = {(int)lesser(parts_to_cover(length - first, scattering->spacing), MOST_COLUMNS),
                       track_in(&call->operand[0], scattering, line, first, part),
                       track_in(&call->operand[1], scattering, line, first, part),
                       {(line * length + first) * parts + part, scattering->spacing * parts}};
    return columns;
}

PORTABLE int64_t target_at(const KernelCall *call, int64_t rank) {
    const Operand *keys = &call->operand[2];
    return keys->dtype == XM_U32 ? ((const uint32_t *)keys->data)[rank] : ((const int64_t *)keys->data)[rank];
}

/* Most runs are short, so the search strides out before it halves. */
PORTABLE int64_t end_of_run(const KernelCall *call, int64_t places, int64_t begin) {
    int64_t target = target_at(call, begin);
    int64_t last = begin;
    int64_t stride = 1;
    for (; last + stride < places && target_at(call, last + stride) == target; stride *= 2)
        last += stride;
    for (stride /= 2; stride > 0; stride /= 2)
        if (last + stride < places && target_at(call, last + stride) == target)
            last += stride;
    return last + 1;
}

/* In what follows, `part` is the form's. Where it is a constant, the loops are compiled for it alone. */
SPECIALISED void add_terms(const KernelCall *call, const Scattering *scattering, XDType part, Columns columns,
                           int64_t begin, int64_t end, Number *__restrict totals) {
    const char *values = call->operand[1].data;
    const int64_t *places = (const int64_t *)call->operand[3].data;
    int64_t stride = last_stride(&call->operand[1], 1) * scattering->form.parts;
    SEVERAL_AT_ONCE
    for (int64_t rank = begin; rank < end; rank++) {
        int64_t start = columns.src.start + places[rank] * stride;
        EACH_COLUMN(j, columns) {
            if (lane_is_float(part))
                totals[j].f64 += load_f64(part, values, start + j * columns.src.step);
            else
                totals[j].u64 += load_u64(part, values, start + j * columns.src.step);
        }
    }
}

PORTABLE Number *sums_of(const KernelCall *call, const Scattering *scattering, Columns columns,
                         int64_t chunk) {
    return (Number *)call->operand[3].data + scattering->places + chunk * scattering->numbers +
           columns.sums.start;
}

SPECIALISED void sum_chunk(const KernelCall *call, const Scattering *scattering, XDType part, int64_t chunk,
                           int64_t group) {
    int64_t begin = chunk << scattering->chunk_bits;
    int64_t end = (chunk + 1) << scattering->chunk_bits;
    if (target_at(call, begin) != target_at(call, end - 1))
        return;
    Columns columns = columns_of(call, scattering, group);
    Number totals[MOST_COLUMNS];
    EACH_COLUMN(j, columns) {
        totals[j].u64 = lane_is_float(part) ? UINT64_C(1) << 63 : 0; /* adding -0.0 changes no float */
    }
    add_terms(call, scattering, part, columns, begin, end, totals);
    Number *sums = sums_of(call, scattering, columns, chunk);
    EACH_COLUMN(j, columns) {
        sums[j * columns.sums.step].u64 = totals[j].u64;
    }
}

SPECIALISED void add_sums(const KernelCall *call, const Scattering *scattering, XDType part, Columns columns,
                          int64_t first_chunk, int64_t end_chunk, Number *__restrict totals) {
    SEVERAL_AT_ONCE
    for (int64_t chunk = first_chunk; chunk < end_chunk; chunk++) {
        const Number *sums = sums_of(call, scattering, columns, chunk);
        EACH_COLUMN(j, columns) {
            if (lane_is_float(part))
                totals[j].f64 += sums[j * columns.sums.step].f64;
            else
                totals[j].u64 += sums[j * columns.sums.step].u64;
        }
    }
}

/* Adds the run that begins at a rank in the sorted list, if one does. */
SPECIALISED void add_run(const KernelCall *call, const Scattering *scattering, XDType part, int64_t begin,
                         int64_t group) {
    const Operand *dst = &call->operand[0];
    int64_t target = target_at(call, begin);
    if ((begin > 0 && target_at(call, begin - 1) == target) || target == last_dim(dst, 1))
        return;
    Columns columns = columns_of(call, scattering, group);
    int64_t start = columns.dst.start + target * last_stride(dst, 1) * scattering->form.parts;
    Number totals[MOST_COLUMNS];
    EACH_COLUMN(j, columns) {
        if (lane_is_float(part))
            totals[j].f64 = load_f64(part, dst->data, start + j * columns.dst.step);
        else
            totals[j].u64 = load_u64(part, dst->data, start + j * columns.dst.step);
    }
    int bits = scattering->chunk_bits;
    int64_t end = end_of_run(call, scattering->places, begin);
    int64_t first_chunk = (begin + (INT64_C(1) << bits) - 1) >> bits;
    if (first_chunk < end >> bits) {
        add_terms(call, scattering, part, columns, begin, first_chunk << bits, totals);
        add_sums(call, scattering, part, columns, first_chunk, end >> bits, totals);
        begin = end >> bits << bits;
    }
    add_terms(call, scattering, part, columns, begin, end, totals);
    EACH_COLUMN(j, columns) {
        if (lane_is_float(part))
            store_f64(part, dst->data, start + j * columns.dst.step, totals[j].f64);
        else
            store_u64(part, dst->data, start + j * columns.dst.step, totals[j].u64);
    }
}

#endif
