/* One stage of a reduction, as its kernels see it. blockIdx.y counts the stretches. */
#ifndef XMEM_CORE_REDUCE_CUDA_STAGE_CUH
#define XMEM_CORE_REDUCE_CUDA_STAGE_CUH

#include "core/reduce/cuda/teams.cuh"
#include "core/reduce/reduction.h"

constexpr int UNDER_WAY = 4; /* loads that a thread starts before it uses the first */

struct Stage {
    Reduction how;
    RowMap<2> rows;
    char *results;
    const char *terms;
    int64_t length, term_stride, stretch_stride;
    Teams teams;

    int rows_in_a_tile; /* for tile_kernel */

    /* For across_kernel, whose `rows` lack their innermost axis: the columns. */
    int64_t columns, column_stride[2];
    LongDivisor bundles;
    bool in_chunks;

    __device__ int64_t team_in_grid() const {
        return static_cast<int64_t>(blockIdx.x) * teams.in_a_block + teams.team();
    }
    __device__ int64_t first_place() const {
        return blockIdx.y * how.stretch;
    }
    __device__ int terms_in_stretch() const {
        return static_cast<int>(lesser(how.stretch, length - first_place()));
    }
    template <typename T> __device__ const T *stretch_at(int64_t offset) const {
        return reinterpret_cast<const T *>(terms) + offset + first_place() * term_stride;
    }

    /* As partial_deliver, for terms of the type T. */
    template <typename T, typename Tally>
    __device__ void deliver(const Tally &tally, int64_t offset, typename Tally::State state) const {
        if (how.writes_partials)
            partial_store(Tally::KIND, results, offset + blockIdx.y * stretch_stride,
                          tally.partial(state, first_place()));
        else if constexpr (Tally::KIND == REDUCE_PLACE)
            reinterpret_cast<int64_t *>(results)[offset] = state.place;
        else
            reinterpret_cast<T *>(results)[offset] = narrow<T>(how.lane, tally.result(state));
    }
};

#endif
