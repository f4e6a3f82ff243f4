/* To and from compressed rows. */
#include "core/cpu/kernels.h"
#include "core/sparse/verdict.h"

enum { ADDITIONS_FOR_AN_ENTRY = 4 };

/* ---- to CSR ---- */

/* A part sets the rows that begin among its entries. It goes backward and decides nothing, since the lengths
 * of rows cannot be predicted: the first entry of a row has the last word, and an empty row takes the next
 * one's. */
static void starts_part(const KernelCall *call, int64_t begin, int64_t end) {
    const Operand *matrix = &call->operand[1];
    const int64_t *keys = matrix->keys;
    int64_t *starts = (int64_t *)call->operand[0].data;
    int64_t *columns = call->operand_count > 2 ? (int64_t *)call->operand[2].data : NULL;
    const Divider width = divider_of(last_dim(matrix, 1));
    int64_t first = begin > 0 ? quotient_by(width, keys[begin - 1]) + 1 : 0;
    int64_t last = end < matrix->entries ? quotient_by(width, keys[end - 1]) : last_dim(matrix, 2);
    for (int64_t row = first; row <= last; row++)
        starts[row] = end;
    for (int64_t entry = end - 1; entry >= begin; entry--) {
        int64_t row = quotient_by(width, keys[entry]);
        if (columns)
            columns[entry] = keys[entry] - row * width.divisor;
        if (row >= first)
            starts[row] = entry;
    }
    for (int64_t row = last, least = end; row >= first; row--)
        starts[row] = least = lesser(least, starts[row]);
}

XStatus cpu_row_starts(const KernelCall *call) {
    cpu_for(call, call->operand[1].entries, ADDITIONS_FOR_AN_ENTRY, starts_part);
    return XM_OK;
}

/* ---- from CSR ---- */

/* Where `dtype` is a constant, the loops are compiled for it alone. */
#define SPECIALISED static inline __attribute__((always_inline))

SPECIALISED Rising vector_of(const Operand *vector, XDType dtype) {
    return dtype ? (Rising){vector->data, dtype, 1, last_dim(vector, 1)} : rising_vector(vector);
}

SPECIALISED void check_starts(const KernelCall *call, XDType dtype, int64_t begin, int64_t end) {
    Rising starts = vector_of(&call->operand[2], dtype);
    int64_t entries = call->operand[1].entries;
    int64_t row = begin;
    while (row < end && row_start_is_right(starts, row, entries))
        row++;
    if (row < end)
        note_fault(&call->operand[0], row);
}

/* For row starts that are right. The row of each entry is the greatest that begins at or before it, and the
 * keys hold those on the way, so that no branch hangs on the lengths of rows. */
SPECIALISED void set_keys(const KernelCall *call, XDType dtype, int64_t begin, int64_t end) {
    Rising starts = vector_of(&call->operand[2], dtype);
    Rising columns = vector_of(&call->operand[3], dtype);
    int64_t *keys = call->operand[1].keys;
    int64_t width = last_dim(&call->operand[1], 1);
    int64_t row = search_between(starts, 0, starts.count, begin + 1) - 1;
    int64_t first_key = row * width;
    int64_t before =
        first_key + (rising_at(starts, row) < begin ? lesser(rising_at(columns, begin - 1), width) : -1);
    memset(keys + begin, 0, (size_t)(end - begin) * sizeof *keys);
    for (int64_t start; (start = rising_at(starts, ++row)) < end;)
        keys[start] = row * width;
    for (int64_t entry = begin; entry < end; entry++) {
        int64_t column = rising_at(columns, entry);
        first_key = keys[entry] > first_key ? keys[entry] : first_key;
        if ((uint64_t)column >= (uint64_t)width || first_key + column <= before) {
            note_fault(&call->operand[0], starts.count + entry);
            return;
        }
        keys[entry] = before = first_key + column;
    }
}

#define DEFINE_PART(name)                                                         \
    static void name##_part(const KernelCall *call, int64_t begin, int64_t end) { \
        XDType dtype = usual_csr_dtype(call);                                     \
        if (dtype == XM_I32)                                                      \
            name(call, XM_I32, begin, end);                                       \
        else if (dtype == XM_I64)                                                 \
            name(call, XM_I64, begin, end);                                       \
        else                                                                      \
            name(call, 0, begin, end);                                            \
    }

DEFINE_PART(check_starts)
DEFINE_PART(set_keys)

XStatus cpu_csr_keys(const KernelCall *call) {
    cpu_for(call, last_dim(&call->operand[2], 1), ADDITIONS_FOR_AN_ENTRY, check_starts_part);
    if (*(const uint64_t *)call->operand[0].data == 0 && call->operand[1].entries > 0)
        cpu_for(call, call->operand[1].entries, ADDITIONS_FOR_AN_ENTRY, set_keys_part);
    return XM_OK;
}
