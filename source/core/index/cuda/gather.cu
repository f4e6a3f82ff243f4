/* Gathering from indices. The result is row-major, and is made of pieces that are contiguous in the source
 * too: single elements, or whole rows such as those of an embedding. */
#include "core/cuda/deferred_error.cuh"
#include "core/form.h"
#include "core/index/cuda/word.cuh"
#include "core/index/gather.h"

constexpr int WORDS_A_THREAD = 4;

/* The result as pieces [outer, places, inner]. The outer and the inner axes are the source's first
 * `row_axes`. The threads of a piece take its words in turns. */
struct Extent {
    int64_t pieces, places, inner;
    int row_axes, word;
    int64_t element_bytes, words, threads;
    int64_t part_start, part_words; /* in words */
};

template <bool IS_PART> static __global__ void gather_kernel(CALL_PARAMETER, Extent extent) {
    await_earlier_kernels();
    const KernelCall &call = descriptor;
    const Operand &source = call.operand[1];
    const Operand &indices = call.operand[2];
    int64_t length = last_dim(&source, 1);
    for (int64_t i = grid_thread(); i < extent.pieces * extent.threads; i += grid_threads()) {
        int64_t piece = extent.threads > 1 ? i / extent.threads : i;
        int64_t stretch = extent.inner > 1 ? piece / extent.inner : piece;
        int64_t outer = stretch < extent.places ? 0 : stretch / extent.places;
        int64_t place = stretch - outer * extent.places;
        uint64_t target = index_target(&indices, place, length);
        if (target >= static_cast<uint64_t>(length)) {
            defer_error(call, index_error(&call, &indices, place, length));
            continue;
        }
        int64_t offset =
            offset_over(&source.layout, extent.row_axes, piece + (outer - stretch) * extent.inner) +
            static_cast<int64_t>(target) * last_stride(&source, 1);
        int64_t from = offset * extent.element_bytes;
        int64_t first = i - piece * extent.threads;
        int64_t end = extent.words;
        if (IS_PART) {
            int64_t start = from / extent.word - extent.part_start;
            from = start * extent.word;
            first += start < 0 ? -start : 0;
            end = lesser(end, extent.part_words - start);
        }
        copy_words<WORDS_A_THREAD>(extent.word, call.operand[0].data + piece * extent.words * extent.word,
                                   source.data + from, first, extent.threads, end);
    }
}

/* Even without rows, the indices are checked. */
static __global__ void check_kernel(CALL_PARAMETER) {
    await_earlier_kernels();
    const KernelCall &call = descriptor;
    int64_t length = last_dim(&call.operand[1], 1);
    for (int64_t place = grid_thread(); place < last_dim(&call.operand[0], 1); place += grid_threads())
        if (index_target(&call.operand[2], place, length) >= static_cast<uint64_t>(length))
            defer_error(call, index_error(&call, &call.operand[2], place, length));
}

XStatus cuda_gather(Queue queue, const KernelCall *call) {
    const Operand *result = &call->operand[0];
    const Operand *source = &call->operand[1];
    if (operand_count(result) == 0)
        return launch(queue, check_kernel, last_dim(result, 1), BLOCK, *call);
    bool takes_rows = last_stride(result, 2) == 1 && last_stride(source, 2) == 1 &&
                      last_stride(result, 1) % last_dim(result, 2) == 0;
    int64_t piece = takes_rows ? last_dim(result, 2) : 1;

    Extent extent;
    extent.row_axes = result->layout.rank - (takes_rows ? 2 : 1);
    extent.places = last_dim(result, 1);
    extent.pieces = operand_count(result) / piece;
    extent.inner = last_stride(result, 1) / piece;
    extent.element_bytes = static_cast<int64_t>(xm_dtype_size(result->dtype));

    int64_t steps = piece | last_stride(source, 1);
    for (int axis = 0; axis < extent.row_axes; axis++)
        steps |= source->layout.stride[axis];
    extent.word = widest_word(result, source, (steps & -steps) * extent.element_bytes);
    extent.words = piece * extent.element_bytes / extent.word;
    extent.threads = parts_to_cover(extent.words, WORDS_A_THREAD);
    extent.part_start = static_cast<int64_t>(call->parameter[PART_START]) / extent.word;
    extent.part_words = static_cast<int64_t>(call->parameter[PART_BYTES]) / extent.word;
    return launch(queue, extent.part_words > 0 ? gather_kernel<true> : gather_kernel<false>,
                  extent.pieces * extent.threads, BLOCK, *call, extent);
}

/* ---- along an axis, where each element has its own index ---- */

static __global__ void take_along_kernel(CALL_PARAMETER_OF(3), int word, int64_t bytes) {
    await_earlier_kernels();
    const KernelCall &call = descriptor;
    const Operand &x = call.operand[1];
    const Operand &indices = call.operand[2];
    int64_t length = last_dim(&x, 1);
    for (int64_t place = grid_thread(), count = operand_count(&indices); place < count;
         place += grid_threads()) {
        uint64_t target = index_target(&indices, place, length);
        if (target >= static_cast<uint64_t>(length)) {
            defer_error(call, index_error(&call, &indices, place, length));
            continue;
        }
        int64_t row = offset_over(&x.layout, x.layout.rank - 1, place);
        const char *from = x.data + (row + static_cast<int64_t>(target) * last_stride(&x, 1)) * bytes;
        for (int64_t done = 0; done < bytes; done += word)
            copy_words<1>(word, call.operand[0].data + place * bytes + done, from + done, 0, 1, 1);
    }
}

XStatus cuda_take_along(Queue queue, const KernelCall *call) {
    const Operand *result = &call->operand[0];
    auto bytes = static_cast<int64_t>(xm_dtype_size(result->dtype));
    return launch(queue, take_along_kernel, operand_count(result), BLOCK, *call,
                  widest_word(result, &call->operand[1], bytes), bytes);
}
