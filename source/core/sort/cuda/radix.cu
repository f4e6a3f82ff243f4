#include <cub/device/device_radix_sort.cuh> /* first, since the standard streams have a `fail` too */

#include "core/cuda/pack.cuh"
#include "core/sort/cuda/radix.h"

namespace {

constexpr int SHARE = 4; /* of the elements, for each thread */

/* Rows are sorted together, and then by their number, which stands in a place above its own bits. */
struct Batch {
    int64_t top_row, rows, count;
    int place_bits;
    Divisor length; /* if there are several rows */

    __device__ int64_t row_of(int64_t i) const {
        return rows > 1 ? length.quotient(static_cast<uint32_t>(i)) : 0;
    }
};

/* A thread's i-th element. The last one stands in for those beyond it, so that no load waits for a test. */
__device__ int64_t element(const Batch &batch, int i) {
    return lesser((int64_t{blockIdx.x} * SHARE + i) * BLOCK + threadIdx.x, batch.count - 1);
}

template <typename Key, typename Place>
__global__ void make_items_kernel(const __grid_constant__ Sorting sorting, Batch batch, Key *keys,
                                  Place *places) {
    await_earlier_kernels();
    int64_t length = sorting.plan.length;
    uint64_t bits[SHARE];
#pragma unroll
    for (int i = 0; i < SHARE; i++)
        bits[i] = load_u64(sorting.form.word, sorting.source, batch.top_row * length + element(batch, i));
#pragma unroll
    for (int i = 0; i < SHARE; i++) {
        int64_t at = element(batch, i);
        int64_t row = batch.row_of(at);
        keys[at] = static_cast<Key>(key_of_bits(&sorting.form, bits[i]));
        places[at] = static_cast<Place>(row << batch.place_bits | (at - row * length));
    }
}

template <typename Key, typename Place>
__global__ void set_results_kernel(const __grid_constant__ Sorting sorting, Batch batch, const Key *keys,
                                   const Place *places) {
    await_earlier_kernels();
    Key key[SHARE];
    int64_t place[SHARE];
#pragma unroll
    for (int i = 0; i < SHARE; i++) {
        key[i] = keys[element(batch, i)];
        place[i] = static_cast<int64_t>(places[element(batch, i)]);
    }
#pragma unroll
    for (int i = 0; i < SHARE; i++) {
        int64_t row = place[i] >> batch.place_bits;
        int64_t rank = element(batch, i) - row * sorting.plan.length;
        if (rank < sorting.plan.k)
            set_result(&sorting, batch.top_row + row, rank, key[i], place[i] - (row << batch.place_bits));
    }
}

int bits_to_count(int64_t count) {
    return floor_log2(static_cast<size_t>(count - 1)) + 1;
}

/* Two lists of `count` words, from `*next` on. */
template <typename Word> cub::DoubleBuffer<Word> take_lists(char **next, int64_t count) {
    Word *first = reinterpret_cast<Word *>(*next);
    *next += 2 * count * sizeof(Word);
    return {first, first + count};
}

template <typename Key, typename Place> XStatus sort_batch(Queue queue, const Sorting &sorting, Batch batch) {
    char *next = sorting.workspace + counts_bytes(&sorting.plan);
    auto keys = take_lists<Key>(&next, batch.count);
    auto places = take_lists<Place>(&next, batch.count);
    auto sort = [&](auto &by, auto &with, int first_bit, int bits) {
        auto room = static_cast<size_t>(counts_bytes(&sorting.plan));
        return cuda_check(cub::DeviceRadixSort::SortPairs(
                              sorting.workspace, room, by, with, static_cast<Place>(batch.count), first_bit,
                              first_bit + bits, static_cast<cudaStream_t>(queue.handle)),
                          "CUB's radix sort");
    };
    Grid grid = {parts_to_cover(batch.count, SHARE * BLOCK), 1};
    TRY(launch_grid(queue, make_items_kernel<Key, Place>, grid, sorting, batch, keys.Current(),
                    places.Current()));
    TRY(sort(keys, places, 0, sorting.key_bits));
    if constexpr (std::is_same_v<Key, Place>)
        if (batch.rows > 1)
            TRY(sort(places, keys, batch.place_bits, bits_to_count(batch.rows)));
    return launch_grid(queue, set_results_kernel<Key, Place>, grid, sorting, batch, keys.Current(),
                       places.Current());
}

} // namespace

/* Each pair of types takes seconds to compile, so places that become keys have the keys' type. */
XStatus sort_in_passes(Queue queue, const Sorting &sorting) {
    const SortPlan &plan = sorting.plan;
    for (int64_t top = 0; top < plan.rows; top += plan.rows_at_once) {
        int64_t rows = lesser(plan.rows_at_once, plan.rows - top);
        Batch batch = {top, rows, rows * plan.length, bits_to_count(plan.length),
                       Divisor(rows > 1 ? plan.length : 1)};
        auto sort = !plan.wide                               ? sort_batch<uint32_t, uint32_t>
                    : rows == 1 && plan.length <= UINT32_MAX ? sort_batch<uint64_t, uint32_t>
                                                             : sort_batch<uint64_t, uint64_t>;
        TRY(sort(queue, sorting, batch));
    }
    return XM_OK;
}
