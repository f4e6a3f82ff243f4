/* One stage of a reduction, as its kernels see it. blockIdx.y counts the stretches. */
#ifndef XMEM_CORE_REDUCE_CUDA_STAGE_CUH
#define XMEM_CORE_REDUCE_CUDA_STAGE_CUH

#include "core/reduce/cuda/tally.cuh"
#include "core/reduce/cuda/teams.cuh"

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

    /* As partial_deliver, for terms of the type T. It refuses a sum or variance that is not finite. */
    template <typename T, typename Tally>
    __device__ bool deliver(const Tally &tally, int64_t offset, typename Tally::State state) const {
        if constexpr (CAN_OVERFLOW<Tally>)
            if (!isfinite(tally.total(state)))
                return false;
        if (how.writes_partials)
            store<T, Tally>(offset, tally.partial(state, first_place()));
        else if constexpr (Tally::KIND == REDUCE_PLACE)
            reinterpret_cast<int64_t *>(results)[offset] = state.place;
        else
            store_result<T>(offset, tally.result(state));
        return true;
    }

    /* For such a stretch. One thread takes it again in f64, shrunk if its terms are f64 already. Kernels
     * leave this until their end, where it costs them no registers. */
    template <typename T, typename Tally>
    __device__ void deliver_with_care(int64_t offset, const T *term) const {
        constexpr double UNIT = sizeof(T) == sizeof(double) ? SHRINK : 1;
        std::conditional_t<Tally::KIND == REDUCE_SUM, SumTally<double>, VarianceTally<double>> tally(how);
        auto state = tally.start(widen(how.scalar, *term) * UNIT);
#pragma unroll 1
        for (int left = terms_in_stretch(); left > 0 && !isnan(tally.total(state));
             left--, term += term_stride)
            tally.add(state, widen(how.scalar, *term) * UNIT, 0);
        if (how.writes_partials) {
            Partial partial = tally.partial(state, 0);
            partial.number = UNIT == 1 ? partial.number : ~partial.number;
            store<T, Tally>(offset, partial);
        } else {
            double result = tally.result(state) * (1 / UNIT) * (Tally::KIND == REDUCE_SUM ? 1 : 1 / UNIT);
            store_result<T>(offset, static_cast<Wide<T>>(result));
        }
    }

  private:
    template <typename T> __device__ void store_result(int64_t offset, Wide<T> result) const {
        if (sizeof(T) < sizeof(Wide<T>) && how.stays_wide)
            reinterpret_cast<Wide<T> *>(results)[offset] = result;
        else
            reinterpret_cast<T *>(results)[offset] = narrow<T>(how.scalar, result);
    }

    template <typename T, typename Tally> __device__ void store(int64_t offset, Partial partial) const {
        partial_store(Tally::KIND, sizeof(T) == sizeof(double) ? XM_F64 : XM_F32, results,
                      offset + blockIdx.y * stretch_stride, partial);
    }
};

#endif
