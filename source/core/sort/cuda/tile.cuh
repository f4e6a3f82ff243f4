/* A tile of items in shared memory, and the one step that sorting it is made of: putting it in the order
 * of a digit. The whole block calls each function together. */
#ifndef XMEM_CORE_SORT_CUDA_TILE_CUH
#define XMEM_CORE_SORT_CUDA_TILE_CUH

#include "core/cuda/grid.cuh"
#include "core/sort/sorting.h"

constexpr int WARPS = BLOCK / WARP;
static_assert(BLOCK == DIGITS, "each digit has a thread");

template <typename Word> struct alignas(2 * sizeof(Word)) Item { Word key, place; };

static inline __device__ unsigned lanes_before(unsigned lanes) {
    return __popc(lanes & ((1U << threadIdx.x % WARP) - 1));
}

/* The sum of the values of the warp's threads up to this one. */
static inline __device__ unsigned warp_running_sum(unsigned value) {
    for (int distance = 1; distance < WARP; distance *= 2) {
        unsigned earlier = __shfl_up_sync(WHOLE_WARP, value, distance);
        value += threadIdx.x % WARP >= distance ? earlier : 0;
    }
    return value;
}

/* The sum of the values of the block's earlier threads. A barrier must come between two calls. */
static inline __device__ unsigned sum_before(unsigned value) {
    __shared__ unsigned warp_sums[WARPS];
    unsigned sum = warp_running_sum(value);
    if (threadIdx.x % WARP == WARP - 1)
        warp_sums[threadIdx.x / WARP] = sum;
    __syncthreads();
    for (unsigned warp = 0; warp < WARPS - 1; warp++)
        sum += warp < threadIdx.x / WARP ? warp_sums[warp] : 0;
    return sum - value;
}

/* The lanes that have the same digit. The instruction for this takes a turn for each distinct one. */
static inline __device__ unsigned lanes_with(unsigned digit) {
    unsigned others = 0;
#pragma unroll
    for (int bit = 0; bit < DIGIT_BITS; bit++) {
        unsigned differing;
        asm volatile("{ .reg .pred set; and.b32 %0, %1, %2; setp.ne.u32 set, %0, 0;"
                     "  vote.sync.ballot.b32 %0, set, 0xffffffff; @set not.b32 %0, %0; }"
                     : "=r"(differing)
                     : "r"(digit), "r"(1U << bit));
        others |= differing;
    }
    return ~others;
}

template <typename Word> struct Tile {
    static constexpr int CAPACITY = SORT_TILE_BYTES / sizeof(Item<Word>);
    static constexpr int SHARE = CAPACITY / BLOCK;

    Item<Word> item[CAPACITY];
    uint16_t places[WARPS][DIGITS];

    /* Puts `count` items in the stable order of a byte of their key or place. Each warp takes a stretch of
     * them, in rounds. The stretches are filled up with items of all ones, which end up after the others. */
    __device__ void deal(int count, bool by_place, int shift) {
        int rounds = (count + BLOCK - 1) / BLOCK;
        int first = threadIdx.x / WARP * rounds * WARP + threadIdx.x % WARP;
        uint16_t *own_places = places[threadIdx.x / WARP];
        Item<Word> own[SHARE];
        unsigned rank[SHARE];
        auto digit_of = [=](Item<Word> of) {
            return static_cast<unsigned>((by_place ? of.place : of.key) >> shift) % DIGITS;
        };
#pragma unroll
        for (int round = 0; round < SHARE; round++) {
            int i = first + round * WARP;
            own[round] = round < rounds && i < count ? item[i] : Item<Word>{~Word{0}, ~Word{0}};
        }
        for (int digit = threadIdx.x % WARP; digit < DIGITS; digit += WARP)
            own_places[digit] = 0;
        __syncwarp();
#pragma unroll
        for (int round = 0; round < SHARE; round++) {
            if (round == rounds)
                break;
            unsigned digit = digit_of(own[round]);
            unsigned peers = lanes_with(digit);
            rank[round] = own_places[digit] + lanes_before(peers);
            __syncwarp();
            if (peers >> threadIdx.x % WARP == 1)
                own_places[digit] = static_cast<uint16_t>(rank[round] + 1);
            __syncwarp();
        }
        __syncthreads();
        place_buckets();
#pragma unroll
        for (int round = 0; round < SHARE; round++)
            if (round < rounds)
                item[own_places[digit_of(own[round])] + rank[round]] = own[round];
        __syncthreads();
    }

    /* Sorts the tile's items by their keys, and then by their rows if `by_row` is set. A barrier comes
     * before it. */
    __device__ void sort(int count, int key_bits, bool by_row) {
#pragma unroll 1
        for (int shift = 0; shift < key_bits + (by_row ? DIGIT_BITS : 0); shift += DIGIT_BITS)
            deal(count, shift >= key_bits, shift >= key_bits ? ROW_SHIFT : shift);
    }

    /* Where several rows share a tile, each item's place holds the number of its row from this bit on. */
    static constexpr int ROW_SHIFT = 16;

  private:
    /* Turns each warp's counts into the places where its items go. */
    __device__ void place_buckets() {
        unsigned in_bucket = 0;
        for (int warp = 0; warp < WARPS; warp++)
            in_bucket += places[warp][threadIdx.x];
        unsigned place = sum_before(in_bucket);
        for (int warp = 0; warp < WARPS; warp++) {
            unsigned count = places[warp][threadIdx.x];
            places[warp][threadIdx.x] = static_cast<uint16_t>(place);
            place += count;
        }
        __syncthreads();
    }
};

#endif
