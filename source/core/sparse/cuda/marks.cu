/* Setting, counting and collecting marks. */
#include "core/sparse/collect.h"
#include "core/sparse/cuda/search.cuh"

static_assert(TILE_WORDS == WARP, "a warp takes a tile, and each lane one of its words");

namespace {

/* ---- setting ---- */

constexpr int UNDER_WAY = 8; /* items of each thread */

/* Each ballot is half a word. */
template <typename Test> __device__ void mark_items(const Marks &marks, Test is_marked) {
    int lane = threadIdx.x % WARP;
    int64_t first_half = grid_thread() / WARP * UNDER_WAY;
    bool marked[UNDER_WAY];
#pragma unroll
    for (int i = 0; i < UNDER_WAY; i++)
        marked[i] = is_marked(lesser((first_half + i) * WARP + lane, marks.item_count - 1));
    unsigned own = 0;
#pragma unroll
    for (int i = 0; i < UNDER_WAY; i++) {
        unsigned half =
            __ballot_sync(WHOLE_WARP, marked[i] && (first_half + i) * WARP + lane < marks.item_count);
        own = lane == i ? half : own;
    }
    if (lane < UNDER_WAY && first_half + lane < 2 * marks.word_count)
        reinterpret_cast<unsigned *>(marks.words)[first_half + lane] = own;
}

template <typename Word> __device__ void mark_words(const Marks &marks, const char *data, uint64_t bits) {
    mark_items(marks, [&](int64_t item) { return (reinterpret_cast<const Word *>(data)[item] & bits) != 0; });
}

__global__ void nonzero_words_kernel(Marks marks, const char *data, XDType word, uint64_t bits) {
    await_earlier_kernels();
    if (word == XM_U32)
        mark_words<uint32_t>(marks, data, bits);
    else if (word == XM_U64)
        mark_words<uint64_t>(marks, data, bits);
    else if (word == XM_U16)
        mark_words<uint16_t>(marks, data, bits);
    else
        mark_words<uint8_t>(marks, data, bits);
}

__device__ __noinline__ bool is_nonzero(const Operand &tensor, ElementForm form, int64_t item) {
    return makes_entry(form, tensor.data, item_offset(&tensor, item));
}

__global__ void nonzero_kernel(CALL_PARAMETER_OF(2), ElementForm form) {
    await_earlier_kernels();
    const KernelCall &call = descriptor;
    mark_items(marks_of(&call), [&](int64_t item) { return is_nonzero(call.operand[1], form, item); });
}

template <typename Key> __global__ void runs_kernel(Marks marks, const Key *keys) {
    await_earlier_kernels();
    mark_items(marks, [&](int64_t item) { return (keys[item] != keys[item - (item > 0)]) | (item == 0); });
}

Grid marking_grid(const Marks &marks) {
    return {parts_to_cover(marks.word_count * WORD_MARKS, BLOCK * UNDER_WAY), 1};
}

/* ---- counting ---- */

/* The sum over this lane and those before it. */
template <typename T> __device__ T running_sum(T term) {
    for (int distance = 1; distance < WARP; distance *= 2) {
        T earlier = __shfl_up_sync(WHOLE_WARP, term, distance);
        term += threadIdx.x % WARP >= distance ? earlier : 0;
    }
    return term;
}

__device__ uint64_t own_word(const Marks &marks) {
    return grid_thread() < marks.word_count ? marks.words[grid_thread()] : 0;
}

Grid word_grid(const Marks &marks) {
    return {parts_to_cover(marks.word_count, BLOCK), 1};
}

__global__ void tile_counts_kernel(Marks marks) {
    await_earlier_kernels();
    int count = running_sum(count_bits(own_word(marks)));
    if (threadIdx.x % WARP == WARP - 1 && grid_thread() / WARP < marks.tile_count)
        marks.before_tile[grid_thread() / WARP] = count;
}

/* One block turns each count into the sum of those before it. Each warp takes a stretch of them. */
__global__ void running_total_kernel(Marks marks) {
    await_earlier_kernels();
    __shared__ int64_t stretch_totals[WARP];
    int lane = threadIdx.x % WARP;
    int warp = threadIdx.x / WARP;
    int64_t stretch = parts_to_cover(marks.tile_count, WARP);
    int64_t end = lesser((warp + 1) * stretch, marks.tile_count);
    int64_t sum = 0;
    for (int64_t tile = warp * stretch + lane; tile < end; tile += WARP)
        sum += marks.before_tile[tile];
    sum = running_sum(sum);
    if (lane == WARP - 1)
        stretch_totals[warp] = sum;
    __syncthreads();

    sum = __shfl_sync(WHOLE_WARP, running_sum(stretch_totals[lane]) - stretch_totals[lane], warp);
    for (int64_t first = warp * stretch; first < end; first += WARP) {
        int count = first + lane < end ? static_cast<int>(marks.before_tile[first + lane]) : 0;
        int through = running_sum(count);
        if (first + lane < end)
            marks.before_tile[first + lane] = sum + through - count;
        sum += __shfl_sync(WHOLE_WARP, through, WARP - 1);
    }
    if (threadIdx.x == WARP * WARP - 1)
        *marks.total = sum;
}

/* ---- collecting ---- */

/* The place of the bit that has so many set ones below it. */
__device__ int place_of_bit(uint64_t word, int below) {
    int place = 0;
    for (int half = WORD_MARKS / 2; half > 0; half /= 2) {
        int lower = count_bits(word >> place & ((uint64_t{1} << half) - 1));
        if (lower <= below) {
            below -= lower;
            place += half;
        }
    }
    return place;
}

/* Neighbouring lanes take neighbouring ranks, however thinly the marks lie. The warps of a row of the grid
 * take turns at a tile. */
template <typename Step> __device__ void for_each_mark(const Marks &marks, Step step) {
    uint64_t word = own_word(marks);
    int through = running_sum(count_bits(word));
    int before = through - count_bits(word);
    int count = __shfl_sync(WHOLE_WARP, through, WARP - 1);
    int64_t tile = grid_thread() / WARP;
    for (int first = blockIdx.y * WARP; first < count; first += gridDim.y * WARP) {
        int rank = first + threadIdx.x % WARP;
        int holder = last_lane_within(before, rank);
        int place = place_of_bit(__shfl_sync(WHOLE_WARP, word, holder),
                                 rank - __shfl_sync(WHOLE_WARP, before, holder));
        if (rank < count)
            step(tile * TILE_MARKS + holder * WORD_MARKS + place, marks.before_tile[tile] + rank);
    }
}

Grid collecting_grid(const KernelCall *call) {
    constexpr int64_t RANKS_OF_A_WARP = 4 * WARP;
    Marks marks = marks_of(call);
    return {word_grid(marks).columns,
            parts_to_cover(call->operand[1].entries, marks.tile_count * RANKS_OF_A_WARP)};
}

} // namespace

XStatus cuda_mark_nonzero(Queue queue, const KernelCall *call) {
    const Operand *tensor = &call->operand[1];
    ElementForm form = element_form(tensor->dtype);
    Marks marks = marks_of(call);
    uint64_t bits = nonzero_bits(tensor);
    return bits ? launch_grid(queue, nonzero_words_kernel, marking_grid(marks), marks, tensor->data,
                              form.word, bits)
                : launch_grid(queue, nonzero_kernel, marking_grid(marks), *call, form);
}

XStatus cuda_mark_runs(Queue queue, const KernelCall *call) {
    const Operand &keys = call->operand[1];
    Marks marks = marks_of(call);
    return keys.dtype == XM_U32 ? launch_grid(queue, runs_kernel<uint32_t>, marking_grid(marks), marks,
                                              reinterpret_cast<const uint32_t *>(keys.data))
                                : launch_grid(queue, runs_kernel<uint64_t>, marking_grid(marks), marks,
                                              reinterpret_cast<const uint64_t *>(keys.data));
}

XStatus cuda_count_marks(Queue queue, const KernelCall *call) {
    Marks marks = marks_of(call);
    TRY(launch_grid(queue, tile_counts_kernel, word_grid(marks), marks));
    return launch_grid(queue, running_total_kernel, {1, 1, WARP * WARP}, marks);
}

#define DEFINE_COLLECTING(ID, name)                                                                       \
    static __global__ void name##_kernel(CALL_PARAMETER_OF(6), Marks marks, ElementForm form) {           \
        await_earlier_kernels();                                                                          \
        const KernelCall &call = descriptor;                                                              \
        for_each_mark(marks,                                                                              \
                      [&](int64_t item, int64_t rank) { name##_step(&call, &marks, form, item, rank); }); \
    }                                                                                                     \
    XStatus cuda_##name(Queue queue, const KernelCall *call) {                                            \
        return launch_grid(queue, name##_kernel, collecting_grid(call), *call, marks_of(call),            \
                           collected_form(call));                                                         \
    }
COLLECTING_KERNELS(DEFINE_COLLECTING)
