/* Sorting on a GPU: short rows in tiles, and few of many by a sieve. */
#include "core/cuda/pack.cuh"
#include "core/sort/cuda/radix.h"
#include "core/sort/cuda/tile.cuh"

#define SORTING_PARAMETER const __grid_constant__ Sorting sorting

constexpr int LONGEST_COUNTED_ROW = 64; /* up to here, comparing all pairs beats the passes */
constexpr int BLOCKS_AT_ONCE = 3;       /* on a multiprocessor, which bounds the registers */
constexpr int LOADS = 8;                /* that a thread has under way */

/* The keys of the elements first, first + step and so on, of those before `end`. The choice of width comes
 * first, so that no load waits for another. */
template <typename Word, int COUNT>
static __device__ void read_keys(const Sorting &sorting, int64_t first, int step, int64_t end,
                                 Word (&keys)[COUNT]) {
    int left = static_cast<int>(lesser(end - first, COUNT * step));
    auto read = [&](auto *elements) {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            keys[i] = i * step < left ? static_cast<Word>(elements[first + i * step]) : 0;
    };
    if (sorting.form.word == XM_U32)
        read(reinterpret_cast<const uint32_t *>(sorting.source));
    else if (sorting.form.word == XM_U16)
        read(reinterpret_cast<const uint16_t *>(sorting.source));
    else if (sorting.form.word == XM_U8)
        read(reinterpret_cast<const uint8_t *>(sorting.source));
    else
        read(reinterpret_cast<const Word *>(sorting.source));
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        keys[i] = static_cast<Word>(key_of_bits(&sorting.form, keys[i]));
}

/* Calls take(i, key) for `count` elements from `start` on, which the block shares out. */
template <typename Word, typename Take>
static __device__ void for_each_key(const Sorting &sorting, int64_t start, int64_t count, Take take) {
#pragma unroll 1
    for (int64_t first = threadIdx.x; first < count; first += LOADS * BLOCK) {
        Word keys[LOADS];
        read_keys(sorting, start + first, BLOCK, start + count, keys);
#pragma unroll
        for (int i = 0; i < LOADS; i++)
            if (first + i * BLOCK < count)
                take(first + i * BLOCK, keys[i]);
    }
}

/* ---- rows that fit a tile ---- */

/* An element's rank is the number of lesser keys in its row, and of equal ones before it. */
template <typename Word>
static __global__ void count_ranks_kernel(SORTING_PARAMETER, Divisor length, int together) {
    await_earlier_kernels();
    __shared__ Word keys[LOADS * BLOCK];
    for (int64_t top = int64_t{blockIdx.x} * together; top < sorting.plan.rows;
         top += int64_t{gridDim.x} * together) {
        unsigned count = static_cast<unsigned>(lesser(together, sorting.plan.rows - top)) * length.value;
        for_each_key<Word>(sorting, top * length.value, count, [&](int64_t i, Word key) { keys[i] = key; });
        __syncthreads();
#pragma unroll 1
        for (unsigned i = threadIdx.x; i < count; i += BLOCK) {
            unsigned row = length.quotient(i);
            unsigned place = i - row * length.value;
            const Word *others = keys + row * length.value;
            Word key = keys[i];
            unsigned rank = 0;
#pragma unroll 8
            for (unsigned other = 0; other < length.value; other++)
                rank += others[other] < key || (others[other] == key && other < place);
            if (rank < sorting.plan.k)
                set_result(&sorting, top + row, rank, key, place);
        }
        __syncthreads();
    }
}

template <typename Word>
static __global__ void __launch_bounds__(BLOCK, BLOCKS_AT_ONCE)
    sort_tiles_kernel(SORTING_PARAMETER, Divisor length, int together) {
    await_earlier_kernels();
    __shared__ Tile<Word> tile;
    constexpr int ROW_SHIFT = Tile<Word>::ROW_SHIFT;
    for (int64_t top = int64_t{blockIdx.x} * together; top < sorting.plan.rows;
         top += int64_t{gridDim.x} * together) {
        unsigned count = static_cast<unsigned>(lesser(together, sorting.plan.rows - top)) * length.value;
        for_each_key<Word>(sorting, top * length.value, count, [&](int64_t i, Word key) {
            unsigned row = length.quotient(static_cast<unsigned>(i));
            tile.item[i] = {key, row << ROW_SHIFT | (static_cast<unsigned>(i) - row * length.value)};
        });
        __syncthreads();
        tile.sort(count, sorting.key_bits, count > length.value);
#pragma unroll 1
        for (unsigned i = threadIdx.x; i < count; i += BLOCK) {
            Item<Word> item = tile.item[i];
            unsigned row = static_cast<unsigned>(item.place) >> ROW_SHIFT;
            unsigned rank = i - row * length.value;
            if (rank < sorting.plan.k)
                set_result(&sorting, top + row, rank, item.key, item.place % (1U << ROW_SHIFT));
        }
        __syncthreads();
    }
}

/* Rows share a block only as far as that leaves enough blocks to fill the GPU. */
template <typename Word> static XStatus sort_in_tiles(Queue queue, const Sorting &sorting) {
    const SortPlan &plan = sorting.plan;
    bool counts = plan.length <= LONGEST_COUNTED_ROW;
    int64_t room = (counts ? LOADS * BLOCK : Tile<Word>::CAPACITY) / plan.length;
    int together = static_cast<int>(lesser(room, parts_to_cover(plan.rows, SORTS_TO_FILL_A_GPU)));
    return launch(queue, counts ? count_ranks_kernel<Word> : sort_tiles_kernel<Word>, plan.rows, together,
                  sorting, Divisor(plan.length), together);
}

/* ---- few of many ---- */

/* One round keeps the best k of each stretch of each row. A list that is NULL stands for the source or for
 * the results. */
template <typename Word> struct Sieve {
    const Item<Word> *from;
    Item<Word> *to;
    int64_t length, stretches;
};

/* Appends, in their order, the items of half a tile from `start` on whose keys do not pass `most`. */
template <typename Word>
static __device__ int sift(const Sorting &sorting, const Sieve<Word> &sieve, int64_t row, int64_t start,
                           int64_t end, Word most, Item<Word> *to) {
    constexpr int ROUNDS = Tile<Word>::SHARE / 2;
    __shared__ unsigned warp_counts[WARPS];
    int64_t first = start + threadIdx.x / WARP * ROUNDS * WARP + threadIdx.x % WARP;
    int64_t row_start = row * sieve.length;
    int left = static_cast<int>(lesser(end - first, ROUNDS * WARP));
    Word keys[ROUNDS];
    if (!sieve.from)
        read_keys(sorting, row_start + first, WARP, row_start + end, keys);
    else
#pragma unroll
        for (int round = 0; round < ROUNDS; round++)
            keys[round] = round * WARP < left ? sieve.from[row_start + first + round * WARP].key : 0;

    unsigned passing[ROUNDS];
    unsigned count = 0;
#pragma unroll
    for (int round = 0; round < ROUNDS; round++) {
        passing[round] = __ballot_sync(WHOLE_WARP, round * WARP < left && keys[round] <= most);
        count += __popc(passing[round]);
    }
    warp_counts[threadIdx.x / WARP] = count;
    __syncthreads();
    unsigned total = 0;
    for (unsigned warp = 0; warp < WARPS; warp++) {
        to += warp < threadIdx.x / WARP ? warp_counts[warp] : 0;
        total += warp_counts[warp];
    }
#pragma unroll
    for (int round = 0; round < ROUNDS; round++) {
        int64_t place = first + round * WARP;
        if (passing[round] >> threadIdx.x % WARP & 1)
            to[lanes_before(passing[round])] = {keys[round], sieve.from ? sieve.from[row_start + place].place
                                                                        : static_cast<Word>(place)};
        to += __popc(passing[round]);
    }
    __syncthreads();
    return static_cast<int>(total);
}

template <typename Word>
static __global__ void __launch_bounds__(BLOCK, BLOCKS_AT_ONCE)
    sieve_kernel(SORTING_PARAMETER, Sieve<Word> sieve) {
    await_earlier_kernels();
    __shared__ Tile<Word> tile;
    constexpr int HALF = Tile<Word>::CAPACITY / 2;
    int k = static_cast<int>(sorting.plan.k);
    for (int64_t task = blockIdx.x; task < sorting.plan.rows * sieve.stretches; task += gridDim.x) {
        int64_t row = task / sieve.stretches;
        int64_t stretch = task % sieve.stretches;
        int64_t end = sieve.length * (stretch + 1) / sieve.stretches;
        Word most = ~Word{0};
        int held = 0;
        for (int64_t start = sieve.length * stretch / sieve.stretches; start < end; start += HALF) {
            held += sift(sorting, sieve, row, start, end, most, tile.item + held);
            if (held < HALF && start + HALF < end)
                continue;
            tile.sort(held, sorting.key_bits, false);
            held = k;
            if (tile.item[k - 1].key == 0) /* nothing can beat these */
                break;
            most = tile.item[k - 1].key - 1;
        }
#pragma unroll 1
        for (int rank = threadIdx.x; rank < k; rank += BLOCK) {
            if (sieve.to)
                sieve.to[task * k + rank] = tile.item[rank];
            else
                set_result(&sorting, row, rank, tile.item[rank].key, tile.item[rank].place);
        }
        __syncthreads();
    }
}

/* Every stretch is longer than k. */
template <typename Word> static XStatus sort_by_sieve(Queue queue, const Sorting &sorting) {
    const SortPlan &plan = sorting.plan;
    Item<Word> *lists[2] = {reinterpret_cast<Item<Word> *>(sorting.workspace)};
    if (plan.stretches > 1)
        lists[1] = lists[0] + plan.rows * plan.stretches * plan.k;
    Sieve<Word> sieve = {nullptr, nullptr, plan.length, plan.stretches};
    for (int round = 0;; round++) {
        sieve.to = sieve.stretches > 1 ? lists[round % 2] : nullptr;
        TRY(launch(queue, sieve_kernel<Word>, plan.rows * sieve.stretches, 1, sorting, sieve));
        if (!sieve.to)
            return XM_OK;
        sieve.from = sieve.to;
        sieve.length = sieve.stretches * plan.k;
        sieve.stretches = parts_to_cover(sieve.length, shortest_sieved(plan.wide, plan.k));
    }
}

template <typename Word> static XStatus sort(Queue queue, const Sorting &sorting) {
    if (sorting.plan.method == SORT_IN_TILES)
        return sort_in_tiles<Word>(queue, sorting);
    return sorting.plan.method == SORT_BY_SIEVE ? sort_by_sieve<Word>(queue, sorting)
                                                : sort_in_passes(queue, sorting);
}

XStatus cuda_sort(Queue queue, const KernelCall *call) {
    Sorting sorting = sorting_of(call);
    return sorting.plan.wide ? sort<uint64_t>(queue, sorting) : sort<uint32_t>(queue, sorting);
}
