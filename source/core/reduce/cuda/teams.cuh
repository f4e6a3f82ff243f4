/* How threads find their row, and share it. */
#ifndef XMEM_CORE_REDUCE_CUDA_TEAMS_CUH
#define XMEM_CORE_REDUCE_CUDA_TEAMS_CUH

#include "core/cuda/chunk.cuh"
#include "core/cuda/warp.cuh"
#include "core/reduce/operands.h"

inline int64_t greater(int64_t a, int64_t b) {
    return a > b ? a : b;
}

/* The least power of two that reaches the value, within bounds that are powers of two. */
inline int power_of_two(int64_t value, int64_t least, int64_t most) {
    int64_t power = least;
    while (power < value && power < most)
        power *= 2;
    return static_cast<int>(power);
}

/* As Divisor, for numbers under 2^63. */
struct LongDivisor {
    int64_t value;
    uint64_t factor;
    unsigned shift;

    LongDivisor() = default;
    explicit LongDivisor(int64_t divisor) : value(divisor) {
        auto positive = static_cast<uint64_t>(divisor);
        shift = positive > 1 ? floor_log2(positive - 1) + 1 : 0;
        factor = static_cast<uint64_t>(
            (static_cast<__uint128_t>((uint64_t{1} << shift) - positive) << 64) / positive + 1);
    }
    __device__ int64_t quotient(int64_t dividend) const {
        auto bits = static_cast<uint64_t>(dividend);
        return static_cast<int64_t>((__umul64hi(bits, factor) + bits) >> shift);
    }
};

/* Leads from the number of a row to its offset in the first N operands. The innermost axis comes first. */
template <int N> struct RowMap {
    int rank;
    int64_t count;
    LongDivisor dim[ROW_AXES];
    int64_t stride[ROW_AXES][N];

    /* Over the first so many axes of the operands. */
    RowMap(const KernelCall *call, int axes) : rank(axes), count(1), dim(), stride() {
        for (int axis = 0; axis < rank; axis++) {
            dim[axis] = LongDivisor(call->operand[SOURCE].layout.dim[rank - 1 - axis]);
            count *= dim[axis].value;
            for (size_t i = 0; i < min_size(N, call->operand_count); i++)
                stride[axis][i] = call->operand[i].layout.stride[rank - 1 - axis];
        }
    }

    __device__ Pack<int64_t, N> offsets(int64_t row) const {
        Pack<int64_t, N> offset;
        for (int i = 0; i < N; i++)
            offset.at[i] = 0;
        int axis = 0;
#pragma unroll 1
        for (; axis < rank - 1; axis++) {
            int64_t outer = dim[axis].quotient(row);
            for (int i = 0; i < N; i++)
                offset.at[i] += (row - outer * dim[axis].value) * stride[axis][i];
            row = outer;
        }
        for (int i = 0; i < N; i++)
            offset.at[i] += row * stride[axis][i];
        return offset;
    }
};

/* One array of each size in a kernel, however many of its steps ask for one in turn. */
template <size_t BYTES> __device__ void *shared_room() {
    __shared__ __align__(16) char room[BYTES];
    return room;
}

/* A block is split into teams of `size` threads, whose members lie `gap` threads apart. Both are powers of
 * two, and the gap is at most a warp. Neighbouring threads should read neighbouring memory, so the gap is 1
 * for a row of adjacent numbers, and more for rows that lie side by side. */
struct Teams {
    int size, gap, in_a_block;
    int size_bits, gap_bits;

    Teams() = default;
    Teams(int members, int apart, int threads = BLOCK)
        : size(members), gap(apart), in_a_block(threads / members),
          size_bits(static_cast<int>(floor_log2(static_cast<size_t>(members)))),
          gap_bits(static_cast<int>(floor_log2(static_cast<size_t>(apart)))) {}

    __device__ int member() const {
        return static_cast<int>(threadIdx.x) >> gap_bits & (size - 1);
    }
    __device__ int team() const {
        int self = static_cast<int>(threadIdx.x);
        return (self >> (size_bits + gap_bits) << gap_bits) + (self & (gap - 1));
    }
    __device__ int leader_of(int team) const {
        return (team >> gap_bits << (size_bits + gap_bits)) + (team & (gap - 1));
    }

    /* Gives each thread the merger of its team's values, in a fixed tree. The whole block calls it together.
     * SHARES is at least the block's warps times the gap. */
    template <int SHARES, typename Value, typename Merge>
    __device__ Value combine(Value value, Merge merge) const {
        int span = size * gap;
        value = within_warp(value, span, merge);
        if (span <= WARP)
            return value;
        auto *shares = static_cast<Value *>(shared_room<SHARES * sizeof(Value)>());
        int lane = static_cast<int>(threadIdx.x % WARP);
        int warp = static_cast<int>(threadIdx.x / WARP);
        int count = span / WARP * gap; /* the shares of the teams that lie between one another */
        if (lane < gap)
            shares[warp * gap + lane] = value;
        __syncthreads();
        const Value *own = shares + (warp * gap & -count);
        value = own[lane & (count - 1)];
#pragma unroll 1
        for (int share = lane + WARP; SHARES > WARP && share < count; share += WARP)
            value = merge(value, own[share]);
        __syncthreads();
        return within_warp(value, count, merge);
    }

    template <typename Value, typename Merge>
    __device__ Value within_warp(Value value, int span, Merge merge) const {
#pragma unroll 1
        for (int distance = gap; distance < min(span, WARP); distance *= 2)
            value = merge(value, from_lane_across(value, distance));
        return value;
    }
};

#endif
