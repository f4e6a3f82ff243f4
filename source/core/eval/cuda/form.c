#include "core/eval/cuda/form.h"

#include "core/cuda/pack.h"
#include "core/eval/axes.h"
#include "core/eval/program.h"

enum {
    THREADS = 128,
    TILE_PACKS = 8,
    TILE_ROWS = 4,
    MOST_ROWS = 4,
    BYTES_UNDER_WAY = 32,
    MOST_HELD_BYTES = 384,     /* in a thread's registers */
    MOST_UNROLLED_STEPS = 1024 /* which bounds the time to compile */
};

/* Only a vector may end with part of a pack. */
static bool lies_in_packs(const Operand *operand, int64_t n) {
    int rank = operand->layout.rank;
    return packs_are_aligned(operand, n) && (rank == 1 || last_dim(operand, 1) % n == 0);
}

/* An input can be gathered through the cache, but a store should fill its sector. */
static bool results_lie_in_packs(const KernelCall *call, const Form *form) {
    for (int k = 0; k < form->results; k++)
        if (!lies_in_packs(&call->operand[k], form->pack))
            return false;
    return true;
}

static bool is_too_large(const KernelCall *call, const Form *form, size_t element_bytes) {
    int elements = form->pack * form->rows;
    return (size_t)elements * element_bytes > MOST_HELD_BYTES ||
           elements * call->program->count > MOST_UNROLLED_STEPS;
}

/* A GPU reaches the speed of its memory with wide accesses, and enough bytes under way for each thread. */
static void choose_packs(const KernelCall *call, Form *form) {
    size_t widest = 1;
    size_t all_bytes = 0;
    size_t streamed_bytes = 0;
    for (int k = 0; k < form->operands; k++) {
        const Operand *operand = &call->operand[k];
        size_t bytes = xm_dtype_size(operand->dtype);
        bool repeats = false;
        for (int axis = 0; axis < form->rank; axis++)
            repeats |= operand->layout.stride[axis] == 0;
        widest = max_size(widest, last_stride(operand, 1) == 0 ? 1 : bytes);
        all_bytes += bytes;
        streamed_bytes += k < form->results || repeats ? 0 : bytes;
    }
    form->pack = (uint8_t)(WIDEST_ACCESS / widest);
    form->rows = form->tile_packs ? TILE_ROWS : 1;
    while (form->pack > 1 && (!results_lie_in_packs(call, form) || is_too_large(call, form, all_bytes)))
        form->pack /= 2;
    if (form->tile_packs && (form->pack == 1 || form->pack * widest < WIDEST_ACCESS)) {
        form->tile_packs *= 4; /* or a row would be too short to fill its sectors */
        form->threads *= 2;
    }
    while (!form->tile_packs && form->rows < MOST_ROWS &&
           (size_t)form->rows * form->pack * max_size(streamed_bytes, 1) < BYTES_UNDER_WAY &&
           !is_too_large(call, form, all_bytes))
        form->rows *= 2;
}

static Way way_of(const Operand *operand, const Form *form, const int *axes) {
    if (last_stride(operand, 1) == 0)
        return REPEATED;
    if (lies_in_packs(operand, form->pack))
        return ALONG;
    return form->tile_packs && runs_along(operand, axes[1]) ? STAGED : STRIDED;
}

Form form_of(const KernelCall *call, int axes[XM_MAX_RANK]) {
    int rank = call->operand[0].layout.rank;
    int crossing = crossing_axis(call);
    int listed = 0;
    axes[listed++] = rank - 1;
    if (crossing >= 0)
        axes[listed++] = crossing;
    for (int axis = rank - 2; axis >= 0; axis--)
        if (axis != crossing)
            axes[listed++] = axis;

    Form form = {THREADS, .rank = (uint8_t)rank, crossing >= 0 ? TILE_PACKS : 0,
                 (uint8_t)__builtin_popcount(program_operands(call->program, STORE)),
                 (uint8_t)call->operand_count};
    choose_packs(call, &form);
    for (int k = 0; k < form.operands; k++) {
        form.dtype[k] = (uint8_t)call->operand[k].dtype;
        form.way[k] = (uint8_t)way_of(&call->operand[k], &form, axes);
    }
    return form;
}
