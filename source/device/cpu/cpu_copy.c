/* Strided copies, scatters and fills on the host. */
#include <string.h>

#include "base/workers.h"
#include "device/cpu/cpu.h"

static const size_t WORTH_TILING = 16384; /* words */
static const size_t LONG_ROW = 256;       /* bytes */

/* The size is a constant at each call, which turns the memcpy into one move. */
static inline void copy_words(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                              int64_t count, size_t word) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_stride, from + i * from_stride, word);
}

static void copy_row(const StridedCopy *copy, char *to, const char *from, int64_t count) {
    int64_t to_stride = copy->to_stride[copy->rank - 1];
    int64_t from_stride = copy->from_stride[copy->rank - 1];
    if (to_stride == from_stride && to_stride == (int64_t)copy->word)
        memcpy(to, from, (size_t)count * copy->word);
    else if (copy->word == 1)
        copy_words(to, to_stride, from, from_stride, count, 1);
    else if (copy->word == 2)
        copy_words(to, to_stride, from, from_stride, count, 2);
    else if (copy->word == 4)
        copy_words(to, to_stride, from, from_stride, count, 4);
    else if (copy->word == 8)
        copy_words(to, to_stride, from, from_stride, count, 8);
    else
        copy_words(to, to_stride, from, from_stride, count, 16);
}

/* Copies the words numbered from begin to end, counting the last axis fastest. */
static void copy_range(void *context, size_t begin, size_t end) {
    const StridedCopy *copy = context;
    int last = copy->rank - 1;
    int64_t index[XM_MAX_RANK + 1] = {0};
    int64_t to = 0;
    int64_t from = 0;
    int64_t rest = (int64_t)begin;
    for (int axis = last; rest > 0; rest /= copy->dim[axis--]) {
        index[axis] = rest % copy->dim[axis];
        to += index[axis] * copy->to_stride[axis];
        from += index[axis] * copy->from_stride[axis];
    }
    for (size_t left = end - begin; left > 0;) {
        int64_t step = (int64_t)min_size(left, (size_t)(copy->dim[last] - index[last]));
        copy_row(copy, copy->to + to, copy->from + from, step);
        left -= (size_t)step;
        for (int axis = last; axis >= 0; axis--, step = 1) {
            index[axis] += step;
            to += step * copy->to_stride[axis];
            from += step * copy->from_stride[axis];
            if (index[axis] < copy->dim[axis])
                break;
            to -= index[axis] * copy->to_stride[axis];
            from -= index[axis] * copy->from_stride[axis];
            index[axis] = 0;
        }
    }
}

/* Whether going along the destination uses up the lines of the source that it touches. */
static bool has_long_rows(const StridedCopy *copy) {
    int last = copy->rank - 1;
    for (int axis = 0; axis < last; axis++)
        if (copy->from_stride[axis] > 0 && copy->from_stride[axis] < copy->from_stride[last])
            return false;
    return (size_t)copy->dim[last] * copy->word >= LONG_ROW;
}

XStatus cpu_copy_strided(Queue queue, const StridedCopy *copy) {
    (void)queue;
    size_t words = strided_copy_words(copy);
    if (words < WORTH_TILING || has_long_rows(copy) || !cpu_copy_tiled(copy))
        workers_for(words, workers_copy_grain(words * copy->word) / copy->word, copy_range, (void *)copy);
    return XM_OK;
}

static void scatter_range(void *context, size_t begin, size_t end) {
    const Scatter *scatter = context;
    size_t size = scatter->element_bytes;
    for (size_t i = begin; i < end; i++)
        memcpy(scatter->to + (size_t)scatter->keys[i] * size, scatter->values + i * size, size);
}

XStatus cpu_scatter(Queue queue, const Scatter *scatter) {
    enum { ENTRIES_A_TASK = 8192 };
    (void)queue;
    workers_for(scatter->count, ENTRIES_A_TASK, scatter_range, (void *)scatter);
    return XM_OK;
}

typedef struct {
    char *memory;
    unsigned char value;
} Fill;

static void fill_range(void *context, size_t begin, size_t end) {
    const Fill *fill = context;
    memset(fill->memory + begin, fill->value, end - begin);
}

XStatus cpu_fill(Queue queue, void *memory, unsigned char value, size_t bytes) {
    (void)queue;
    workers_for(bytes, 2 * MIB, fill_range, &(Fill){memory, value});
    return XM_OK;
}

XStatus cpu_slide(Queue queue, Piece piece) {
    (void)queue;
    memmove(piece.to, piece.from, piece.bytes);
    return XM_OK;
}
