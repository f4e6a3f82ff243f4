/* Strided copies and scatters within a GPU. */
#include "device/cuda/cuda_copy.h"
#include "device/cuda/cuda_launch.cuh"
#include "device/cuda/cuda_word.cuh"

namespace {

/* Under this, planning tiles costs more than they save. */
constexpr size_t WORTH_TILING = size_t{1} << 17;

__device__ size_t first_task() {
    return size_t{blockIdx.x} * BLOCK + threadIdx.x;
}

__device__ size_t task_step() {
    return size_t{gridDim.x} * BLOCK;
}

template <typename Work>
cudaError_t launch(void (*kernel)(Work, size_t), Work work, size_t tasks, Queue queue) {
    int64_t blocks =
        min(static_cast<int64_t>(tasks / BLOCK + 1), int64_t{32} * cuda_multiprocessors(queue.device));
    void *arguments[] = {&work, &tasks};
    return launch_early(queue, reinterpret_cast<const void *>(kernel), {blocks, 1}, arguments);
}

/* Index is 32 bits wide where that is enough, since a 64-bit division costs several times as much. */
template <typename Word, typename Index>
__global__ void copy_strided(const __grid_constant__ StridedCopy copy, size_t words) {
    await_earlier_kernels();
    for (size_t word = first_task(); word < words; word += task_step()) {
        char *to = copy.to;
        const char *from = copy.from;
        Index rest = static_cast<Index>(word);
        for (int axis = copy.rank - 1; axis >= 0; axis--) {
            Index outer = axis > 0 ? rest / static_cast<Index>(copy.dim[axis]) : 0;
            auto index = static_cast<int64_t>(rest - outer * static_cast<Index>(copy.dim[axis]));
            to += index * copy.to_stride[axis];
            from += index * copy.from_stride[axis];
            rest = outer;
        }
        *reinterpret_cast<Word *>(to) = *reinterpret_cast<const Word *>(from);
    }
}

template <typename Word> __global__ void scatter_values(Scatter scatter, size_t words) {
    await_earlier_kernels();
    size_t words_each = scatter.element_bytes / sizeof(Word);
    for (size_t word = first_task(); word < words; word += task_step()) {
        size_t element = static_cast<size_t>(scatter.keys[word / words_each]);
        reinterpret_cast<Word *>(scatter.to)[element * words_each + word % words_each] =
            reinterpret_cast<const Word *>(scatter.values)[word];
    }
}

} // namespace

cudaError_t launch_strided_copy(Queue queue, const StridedCopy *copy) {
    size_t words = strided_copy_words(copy);
    cudaError_t error = cudaSuccess;
    if (words >= WORTH_TILING && launch_tiled_copy(queue, copy, &error))
        return error;
    return with_word(copy->word, [&](auto word) {
        using Word = decltype(word);
        return launch(words <= UINT32_MAX ? copy_strided<Word, uint32_t> : copy_strided<Word, uint64_t>,
                      *copy, words, queue);
    });
}

cudaError_t launch_scatter(Queue queue, const Scatter *scatter) {
    size_t aligned_to = scatter->element_bytes | reinterpret_cast<uintptr_t>(scatter->to) |
                        reinterpret_cast<uintptr_t>(scatter->values);
    return with_word(aligned_to, [&](auto word) {
        size_t words = scatter->count * (scatter->element_bytes / sizeof word);
        return launch(scatter_values<decltype(word)>, *scatter, words, queue);
    });
}
