/* What both back ends share of adding at indices. The places of the indices are sorted by their targets, so
 * that each target has one run of them. The sorted list is cut into chunks, and a first step sums each chunk
 * that lies within one run. Then one thread adds up a run, in its order, with those sums in the place of
 * their terms. So no thread has much to add, and the bits hang on neither the device nor the threads. */
#ifndef XMEM_CORE_INDEX_SCATTER_H
#define XMEM_CORE_INDEX_SCATTER_H

#include "core/form.h"
#include "core/index.h"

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
 * `width` elements along the last axis of the rows, `spacing` apart. */
typedef struct {
    ElementForm form;
    int64_t places, chunks, numbers;
    int chunk_bits, width;
    int64_t groups_in_line; /* along that axis */
    int64_t spacing;        /* 1, or groups_in_line so that neighbouring threads take neighbouring elements */
    int64_t groups;
} Scattering;

static inline Scattering scattering_of(const KernelCall *call, int width, bool interleaved) {
    const Operand *dst = &call->operand[0];
    Scattering scattering;
    scattering.form = element_form(dst->dtype);
    scattering.places = last_dim(&call->operand[1], 1);
    scattering.chunks = chunk_count(scattering.places);
    scattering.numbers = numbers_in_target(dst);
    scattering.chunk_bits = chunk_bits(scattering.places);
    scattering.width = width;
    scattering.groups_in_line = parts_to_cover(last_dim(dst, 2), width);
    scattering.spacing = interleaved ? scattering.groups_in_line : 1;
    scattering.groups = scattering.numbers / last_dim(dst, 2) * scattering.groups_in_line;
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
    int64_t start = first * last_stride(operand, 2);
    if (line > 0)
        start += offset_over(&operand->layout, operand->layout.rank - 2, line);
    Track track = {start * parts + part, scattering->spacing * last_stride(operand, 2) * parts};
    return track;
}

PORTABLE Columns columns_of(const KernelCall *call, const Scattering *scattering, int64_t group) {
    int64_t parts = scattering->form.parts;
    int64_t length = last_dim(&call->operand[0], 2);
    int64_t part = parts > 1 ? group % parts : 0;
    int64_t first = parts > 1 ? group / parts : group;
    int64_t line = first < scattering->groups_in_line ? 0 : first / scattering->groups_in_line;
    first = (first - line * scattering->groups_in_line) * (scattering->spacing > 1 ? 1 : scattering->width);
    Columns columns = {(int)lesser(parts_to_cover(length - first, scattering->spacing), scattering->width),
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

PORTABLE bool starts_run(const KernelCall *call, int64_t rank) {
    int64_t target = target_at(call, rank);
    return target < last_dim(&call->operand[0], 1) && (rank == 0 || target_at(call, rank - 1) != target);
}

typedef struct {
    int64_t begin, end;
} Range;

/* The order of adding: the terms at some ranks, the sums of some chunks, and the terms at some more ranks. */
typedef struct {
    Range head, chunks, tail;
} Terms;

PORTABLE Terms terms_of_run(const KernelCall *call, const Scattering *scattering, int64_t begin) {
    int bits = scattering->chunk_bits;
    int64_t end = end_of_run(call, scattering->places, begin);
    Range chunks = {(begin + (INT64_C(1) << bits) - 1) >> bits, end >> bits};
    Terms with_chunks = {{begin, chunks.begin << bits}, chunks, {chunks.end << bits, end}};
    Terms without = {{begin, end}, {0, 0}, {end, end}};
    return chunks.begin < chunks.end ? with_chunks : without;
}

/* The ranks of a chunk that lies within one run; none for any other. */
PORTABLE Range ranks_to_sum(const KernelCall *call, const Scattering *scattering, int64_t chunk) {
    Range ranks = {chunk << scattering->chunk_bits, (chunk + 1) << scattering->chunk_bits};
    if (target_at(call, ranks.begin) != target_at(call, ranks.end - 1))
        ranks.end = ranks.begin;
    return ranks;
}

/* ---- where the first column lies ---- */

PORTABLE int64_t target_start(const KernelCall *call, const Scattering *scattering, Columns columns,
                              int64_t rank) {
    return columns.dst.start +
           target_at(call, rank) * last_stride(&call->operand[0], 1) * scattering->form.parts;
}

PORTABLE int64_t term_start(const KernelCall *call, const Scattering *scattering, Columns columns,
                            int64_t rank) {
    int64_t place = ((const int64_t *)call->operand[3].data)[rank];
    return columns.src.start + place * last_stride(&call->operand[1], 1) * scattering->form.parts;
}

PORTABLE uint64_t *sums_of(const KernelCall *call, const Scattering *scattering, Columns columns,
                           int64_t chunk) {
    return (uint64_t *)call->operand[3].data + scattering->places + chunk * scattering->numbers +
           columns.sums.start;
}

/* ---- totals: the bits of an f64 for floats, and a u64 for the other parts ---- */

PORTABLE uint64_t empty_total(XDType part) {
    return scalar_is_float(part) ? UINT64_C(1) << 63 : 0; /* adding -0.0 changes no float */
}

PORTABLE uint64_t load_total(XDType part, const void *array, int64_t index) {
    return scalar_is_float(part) ? double_bits(load_f64(part, array, index)) : load_u64(part, array, index);
}

PORTABLE void store_total(XDType part, void *array, int64_t index, uint64_t total) {
    if (scalar_is_float(part))
        store_f64(part, array, index, double_from_bits(total));
    else
        store_u64(part, array, index, total);
}

PORTABLE uint64_t add_totals(XDType part, uint64_t a, uint64_t b) {
    return scalar_is_float(part) ? double_bits(double_from_bits(a) + double_from_bits(b)) : a + b;
}

#endif
