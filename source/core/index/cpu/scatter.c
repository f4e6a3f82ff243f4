/* Adding at indices, as scatter.h describes. */
#include "core/index/scatter.h"
#include "core/cpu/kernels.h"
#include "core/cpu/vector.h"
#include "core/index/cpu/targets.h"

XStatus cpu_find_targets(const KernelCall *call) {
    const Operand *indices = &call->operand[1];
    uint64_t length = call->seed;
    int64_t count = operand_count(indices);
    int64_t first_wrong = count;
    uint64_t targets[RUN];
    for (int64_t place = 0, read = 0; place < count; place += read) {
        read = read_targets(indices, place, count, (int64_t)length, targets);
        for (int64_t i = 0; i < read; i++) {
            if (targets[i] >= length) {
                targets[i] = length;
                first_wrong = lesser(first_wrong, place + i);
            }
        }
        run_narrow((Run){&call->operand[0], place, read}, targets);
    }
    return first_wrong < count
               ? cpu_defer_error(call, index_error(call, indices, first_wrong, (int64_t)length))
               : XM_OK;
}

enum { WIDTH = 1024 };

/* Where `part` is a constant, the loops are compiled for it alone. */
#define SPECIALISED static inline __attribute__((always_inline))

SPECIALISED void add_terms(const KernelCall *call, const Scattering *scattering, XDType part, Columns columns,
                           Range ranks, uint64_t *restrict totals) {
    const char *values = call->operand[1].data;
    for (int64_t rank = ranks.begin; rank < ranks.end; rank++) {
        int64_t start = term_start(call, scattering, columns, rank);
        for (int j = 0; j < columns.count; j++)
            totals[j] = add_totals(part, totals[j], load_total(part, values, start + j * columns.src.step));
    }
}

SPECIALISED void sum_chunk(const KernelCall *call, const Scattering *scattering, XDType part, int64_t chunk,
                           int64_t group) {
    Range ranks = ranks_to_sum(call, scattering, chunk);
    if (ranks.begin == ranks.end)
        return;
    Columns columns = columns_of(call, scattering, group);
    uint64_t totals[WIDTH];
    for (int j = 0; j < columns.count; j++)
        totals[j] = empty_total(part);
    add_terms(call, scattering, part, columns, ranks, totals);
    uint64_t *sums = sums_of(call, scattering, columns, chunk);
    for (int j = 0; j < columns.count; j++)
        sums[j * columns.sums.step] = totals[j];
}

SPECIALISED void add_run(const KernelCall *call, const Scattering *scattering, XDType part, int64_t rank,
                         int64_t group) {
    if (!starts_run(call, rank))
        return;
    Columns columns = columns_of(call, scattering, group);
    Terms terms = terms_of_run(call, scattering, rank);
    char *dst = call->operand[0].data;
    int64_t start = target_start(call, scattering, columns, rank);
    uint64_t totals[WIDTH];
    for (int j = 0; j < columns.count; j++)
        totals[j] = load_total(part, dst, start + j * columns.dst.step);
    add_terms(call, scattering, part, columns, terms.head, totals);
    for (int64_t chunk = terms.chunks.begin; chunk < terms.chunks.end; chunk++) {
        const uint64_t *sums = sums_of(call, scattering, columns, chunk);
        for (int j = 0; j < columns.count; j++)
            totals[j] = add_totals(part, totals[j], sums[j * columns.sums.step]);
    }
    add_terms(call, scattering, part, columns, terms.tail, totals);
    for (int j = 0; j < columns.count; j++)
        store_total(part, dst, start + j * columns.dst.step, totals[j]);
}

/* The tasks of both steps run through all chunks or ranks for one group of columns after another. */
VECTORIZED static void chunks_part(const KernelCall *call, int64_t begin, int64_t end) {
    const Scattering scattering = scattering_of(call, WIDTH, false);
    for (int64_t task = begin; task < end; task++) {
        if (scattering.form.part == XM_F32)
            sum_chunk(call, &scattering, XM_F32, task % scattering.chunks, task / scattering.chunks);
        else
            sum_chunk(call, &scattering, scattering.form.part, task % scattering.chunks,
                      task / scattering.chunks);
    }
}

VECTORIZED static void runs_part(const KernelCall *call, int64_t begin, int64_t end) {
    const Scattering scattering = scattering_of(call, WIDTH, false);
    for (int64_t task = begin; task < end;) {
        int64_t rank = task % scattering.places;
        if (scattering.form.part == XM_F32)
            add_run(call, &scattering, XM_F32, rank, task / scattering.places);
        else
            add_run(call, &scattering, scattering.form.part, rank, task / scattering.places);
        task += end_of_run(call, scattering.places, rank) - rank;
    }
}

XStatus cpu_scatter_add(const KernelCall *call) {
    Scattering scattering = scattering_of(call, WIDTH, false);
    int64_t cost = 4 + scattering.numbers / scattering.groups;
    if (scattering.chunks > 0)
        cpu_for(call, scattering.chunks * scattering.groups, cost << scattering.chunk_bits, chunks_part);
    cpu_for(call, scattering.places * scattering.groups, cost, runs_part);
    return XM_OK;
}
