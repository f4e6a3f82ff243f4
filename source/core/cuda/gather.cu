/* Gathering from indices. The result is row-major, and each thread writes one word of it. */
#include "core/cuda/grid.cuh"
#include "core/cuda/mistake.cuh"

/* The result as [outer, places, inner], in which a row is an index into the outer and the inner axes. */
struct Extent {
    int64_t rows, places, inner, words_in_element;
};

template <typename Word> static __global__ void gather_kernel(CALL_PARAMETER, Extent extent) {
    const Operand &source = call.operand[1];
    const Operand &indices = call.operand[2];
    int64_t length = last_dim(&source, 1);
    for (int64_t place = grid_thread(); place < extent.places; place += grid_threads())
        if (index_target(&indices, place, length) >= static_cast<uint64_t>(length))
            leave_mistake(call, index_mistake(&call, &indices, place, length));

    Word *to = reinterpret_cast<Word *>(call.operand[0].data);
    const Word *from = reinterpret_cast<const Word *>(source.data);
    int64_t words = extent.rows * extent.places * extent.words_in_element;
    for (int64_t i = grid_thread(); i < words; i += grid_threads()) {
        int64_t element = i / extent.words_in_element;
        int64_t stretch = element / extent.inner;
        int64_t row = stretch / extent.places * extent.inner + element % extent.inner;
        uint64_t target = index_target(&indices, stretch % extent.places, length);
        if (target >= static_cast<uint64_t>(length))
            continue;
        int64_t offset = offset_over(&source.layout, source.layout.rank - 1, row) +
                         static_cast<int64_t>(target) * last_stride(&source, 1);
        to[i] = from[offset * extent.words_in_element + i % extent.words_in_element];
    }
}

XStatus cuda_gather(Queue queue, const KernelCall *call) {
    static void (*const kernels[])(KernelCall, Extent) = {gather_kernel<uint8_t>, gather_kernel<uint16_t>,
                                                          gather_kernel<uint32_t>, gather_kernel<uint64_t>,
                                                          gather_kernel<uint4>};
    const Operand *result = &call->operand[0];
    size_t element_bytes = xm_dtype_size(result->dtype);
    size_t multiples = sizeof(uint4) | element_bytes | reinterpret_cast<uintptr_t>(result->data) |
                       reinterpret_cast<uintptr_t>(call->operand[1].data);
    size_t word = multiples & -multiples;

    Extent extent;
    extent.rows = count_over(&result->layout, result->layout.rank - 1);
    extent.places = last_dim(result, 1);
    extent.inner = last_stride(result, 1);
    extent.words_in_element = static_cast<int64_t>(element_bytes / word);
    /* Even without rows, the indices are checked. */
    int64_t threads = extent.places * (extent.rows > 0 ? extent.rows * extent.words_in_element : 1);
    return launch(queue, kernels[floor_log2(word)], threads, BLOCK, *call, extent);
}
