/* Reducing the rows of a sparse matrix, for both back ends. A team of threads takes each real number of the
 * result: a GPU's block, or one thread of the host. Floats are summed in f64. */
#ifndef XMEM_CORE_SPARSE_FOLD_H
#define XMEM_CORE_SPARSE_FOLD_H

#include "core/sort/sorting.h"
#include "core/sparse/entries.h"

typedef enum { ROW_SUM, ROW_VARIANCE, ROW_EXTREME, ROW_PLACE, ROW_NORM_1, ROW_NORM_2, ROW_NORM_MAX } RowFold;

/* The parameters. A sum of floats and a variance are divided. */
enum { ROW_FOLD, ROW_LEAST, ROW_DIVISOR };

/* ---- teams ---- */

typedef enum { ADD_REALS, ADD_WHOLES, TAKE_LEAST } Combining;

#ifdef __CUDA_ARCH__
#define EACH_OWN(entry, row) \
    for (int64_t entry = (row)->begin + threadIdx.x; entry < (row)->end; entry += blockDim.x)
#define IS_LEADER (threadIdx.x == 0)

static inline __device__ uint64_t across_warp(Combining how, uint64_t own) {
    for (int distance = warpSize / 2; distance > 0; distance /= 2) {
        uint64_t other = __shfl_xor_sync(~0U, own, distance);
        own = how == ADD_REALS    ? double_bits(double_from_bits(own) + double_from_bits(other))
              : how == ADD_WHOLES ? own + other
                                  : min(own, other);
    }
    return own;
}

/* Every member gets what all have, combined. */
static inline __device__ uint64_t across_team(Combining how, uint64_t own) {
    __shared__ uint64_t of_warps[32];
    own = across_warp(how, own);
    if (blockDim.x == warpSize)
        return own;
    unsigned lane = threadIdx.x % warpSize;
    __syncthreads();
    if (lane == 0)
        of_warps[threadIdx.x / warpSize] = own;
    __syncthreads();
    return across_warp(how, lane < blockDim.x / warpSize ? of_warps[lane]
                            : how == TAKE_LEAST          ? UINT64_MAX
                                                         : 0);
}
#else
#define EACH_OWN(entry, row) for (int64_t entry = (row)->begin; (entry) < (row)->end; (entry)++)
#define IS_LEADER true
#define across_team(how, own) (own)
#endif

/* ---- a row ---- */

typedef struct {
    RowFold fold;
    ElementForm form;
    XDType result_part;
    KeyForm order; /* in which the extreme comes first */
} Folding;

static inline Folding folding_of(const KernelCall *call) {
    ElementForm form = element_form(call->operand[1].dtype);
    Folding folding = {(RowFold)call->parameter[ROW_FOLD], form, element_form(call->operand[0].dtype).part,
                       key_form(form.part, call->parameter[ROW_LEAST] == 0, true)};
    return folding;
}

/* One part of each of its entries. */
typedef struct {
    const Operand *matrix;
    ElementForm form;
    int64_t first_key, begin, end, part;
} PartRow;

PORTABLE uint64_t whole_in(const PartRow *row, XDType dtype, int64_t entry) {
    return load_u64(dtype, row->matrix->data, entry * row->form.parts + row->part);
}

PORTABLE double real_in(const PartRow *row, int64_t entry) {
    XDType dtype = row->form.part;
    if (scalar_is_float(dtype))
        return load_f64(dtype, row->matrix->data, entry * row->form.parts + row->part);
    return dtype == XM_U64 ? (double)whole_in(row, dtype, entry)
                           : (double)(int64_t)whole_in(row, dtype, entry);
}

PORTABLE uint64_t sum_of_wholes(const PartRow *row) {
    uint64_t sum = 0;
    EACH_OWN(entry, row)
    sum += whole_in(row, row->form.part, entry);
    return across_team(ADD_WHOLES, sum);
}

/* By their bits, NaN is greater than any magnitude. */
PORTABLE double greatest_magnitude_in(const PartRow *row) {
    uint64_t least = UINT64_MAX;
    EACH_OWN(entry, row) {
        uint64_t inverse = ~double_bits(fabs(real_in(row, entry)));
        least = inverse < least ? inverse : least;
    }
    return double_from_bits(~across_team(TAKE_LEAST, least));
}

/* Sums x * scale - mean, or the magnitudes or squares of that. */
PORTABLE double sum_of_reals(const PartRow *row, RowFold fold, double scale, double mean) {
    double sum = 0;
    EACH_OWN(entry, row) {
        double term = real_in(row, entry) * scale - mean;
        sum += fold == ROW_SUM ? term : fold == ROW_NORM_1 ? fabs(term) : term * term;
    }
    return double_from_bits(across_team(ADD_REALS, double_bits(sum)));
}

/* A power of two that keeps sums of f64, or their squares, in range. */
PORTABLE double scale_for(const PartRow *row, RowFold fold) {
    double greatest = row->form.part == XM_F64 ? greatest_magnitude_in(row) : 1;
    if (fold == ROW_SUM || fold == ROW_NORM_1)
        return greatest > 0x1p950 ? 0x1p-70 : 1;
    return greatest > 0x1p400 ? 0x1p-600 : greatest < 0x1p-400 ? 0x1p600 : 1;
}

PORTABLE double fold_reals(const PartRow *row, RowFold fold, double divisor) {
    if (fold == ROW_NORM_MAX)
        return greatest_magnitude_in(row);
    double scale = scale_for(row, fold);
    if (fold == ROW_NORM_2)
        return sqrt(sum_of_reals(row, fold, scale, 0)) / scale;
    if (fold != ROW_VARIANCE)
        return sum_of_reals(row, fold, scale, 0) / divisor / scale;
    int64_t terms = last_dim(row->matrix, 1);
    double mean = sum_of_reals(row, ROW_SUM, scale, 0) / (double)terms;
    double of_zeros = (double)(terms - (row->end - row->begin)) * mean * mean;
    return (sum_of_reals(row, fold, scale, mean) + of_zeros) / divisor / scale / scale;
}

/* The first column that is not stored, or else the row's length. */
PORTABLE int64_t first_gap(const PartRow *row) {
    int64_t low = 0;
    for (int64_t high = row->end - row->begin; low < high;) {
        int64_t middle = low + (high - low) / 2;
        if (row->matrix->keys[row->begin + middle] == row->first_key + middle)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The column of the first extreme element, or else its bits. */
PORTABLE uint64_t fold_extreme(const PartRow *row, const KeyForm *order, bool gives_place) {
    uint64_t own = UINT64_MAX;
    uint64_t entry_of_own = UINT64_MAX;
    EACH_OWN(entry, row) {
        uint64_t rank = key_of_bits(order, whole_in(row, order->word, entry));
        entry_of_own = rank < own || entry_of_own == UINT64_MAX ? (uint64_t)entry : entry_of_own;
        own = rank < own ? rank : own;
    }
    uint64_t best = across_team(TAKE_LEAST, own);
    int64_t entry = (int64_t)across_team(TAKE_LEAST, own == best ? entry_of_own : UINT64_MAX);
    int64_t column = entry < 0 ? INT64_MAX : row->matrix->keys[entry] - row->first_key;
    uint64_t zero = key_of_bits(order, 0);
    if (row->end - row->begin < last_dim(row->matrix, 1) &&
        (zero < best || (zero == best && first_gap(row) < column)))
        return gives_place ? (uint64_t)first_gap(row) : 0;
    return gives_place ? (uint64_t)column : whole_in(row, order->word, entry);
}

PORTABLE void fold_number(const KernelCall *call, const Folding *folding, int64_t number) {
    const Operand *matrix = &call->operand[1];
    const int64_t *starts = (const int64_t *)call->operand[2].data;
    char *results = call->operand[0].data;
    int64_t index = folding->form.parts > 1 ? number / folding->form.parts : number;
    PartRow row = {matrix,        folding->form,     index * last_dim(matrix, 1),
                   starts[index], starts[index + 1], number - index * folding->form.parts};
    RowFold fold = folding->fold;
    if (fold == ROW_EXTREME || fold == ROW_PLACE || !scalar_is_float(folding->result_part)) {
        uint64_t whole =
            fold == ROW_SUM ? sum_of_wholes(&row) : fold_extreme(&row, &folding->order, fold == ROW_PLACE);
        if (IS_LEADER)
            store_u64(fold == ROW_EXTREME ? folding->form.word : (XDType)XM_U64, results, number, whole);
    } else {
        double real = fold_reals(&row, fold, call->parameter[ROW_DIVISOR]);
        if (IS_LEADER)
            store_f64(folding->result_part, results, number, real);
    }
}

#endif
