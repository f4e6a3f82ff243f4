/* The reductions of floats in their wide type W, for the first stage. Each keeps a thread's State, which
 * starts from the stretch's first term, takes terms in the order of their places, and means what a Partial
 * does.
 */
#ifndef XMEM_CORE_REDUCE_CUDA_TALLY_CUH
#define XMEM_CORE_REDUCE_CUDA_TALLY_CUH

#include "core/reduce/reduction.h"

/* Those that can have a `total`. */
template <typename Tally>
constexpr bool CAN_OVERFLOW = Tally::KIND == REDUCE_SUM || Tally::KIND == REDUCE_VARIANCE;

template <typename W> struct SumTally {
    static constexpr ReductionKind KIND = REDUCE_SUM;
    using State = W;
    W divisor;

    __device__ explicit SumTally(const Reduction &how) : divisor(static_cast<W>(how.divisor)) {}

    __device__ State start(W) const {
        return 0;
    }
    __device__ void add(State &sum, W term, int) const {
        sum += term;
    }
    __device__ State operator()(State a, State b) const {
        return a + b;
    }
    __device__ W total(State sum) const {
        return sum;
    }
    __device__ Partial partial(State sum, int64_t) const {
        return {{sum}};
    }
    __device__ W result(State sum) const {
        return divisor == 1 ? sum : sum / divisor;
    }
};

/* Of a count, to about a rounding, without the cost of a division. */
template <typename W> __device__ W reciprocal(W count) {
    float rough;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(rough) : "f"(static_cast<float>(count)));
    W inverse = rough;
    for (int step = 0; step < (sizeof(W) > sizeof(float) ? 2 : 0); step++)
        inverse += inverse * (1 - count * inverse);
    return inverse;
}

/* By Welford's updates. The states that are merged have one origin. */
template <typename W> struct VarianceTally {
    static constexpr ReductionKind KIND = REDUCE_VARIANCE;
    struct State {
        W origin, count, mean, squares;
    };
    W divisor;

    __device__ explicit VarianceTally(const Reduction &how) : divisor(static_cast<W>(how.divisor)) {}

    __device__ State start(W first) const {
        return {first, 0, 0, 0};
    }
    __device__ void add(State &state, W term, int) const {
        W distance = term - state.origin;
        W gap = distance - state.mean;
        state.mean += gap * reciprocal(++state.count);
        state.squares += gap * (distance - state.mean);
    }
    __device__ State operator()(State a, State b) const {
        W count = a.count + b.count;
        W gap = b.mean - a.mean;
        W shift = gap * (b.count * reciprocal(max(count, W{1})));
        return {a.origin, count, a.mean + shift, a.squares + b.squares + gap * (shift * a.count)};
    }
    __device__ W total(State state) const {
        return state.squares;
    }
    __device__ Partial partial(State state, int64_t) const {
        return {{state.origin}, static_cast<int>(state.count), state.mean, state.squares};
    }
    __device__ W result(State state) const {
        return state.squares / divisor;
    }
};

template <typename W> struct ExtremeTally {
    static constexpr ReductionKind KIND = REDUCE_EXTREME;
    using State = W;
    W sign;

    __device__ explicit ExtremeTally(const Reduction &how) : sign(how.least ? -1 : 1) {}

    __device__ State start(W) const {
        return -INFINITY;
    }
    __device__ void add(State &key, W term, int) const {
        key = (*this)(key, term * sign);
    }
    __device__ State operator()(State a, State b) const {
#if __CUDA_ARCH__ >= 800
        if constexpr (sizeof(W) == sizeof(float)) {
            asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
            return a;
        }
#endif
        return KEY_BEATS(b, a) ? b : a;
    }
    __device__ Partial partial(State key, int64_t) const {
        return {{key}};
    }
    __device__ W result(State key) const {
        return key * sign;
    }
};

template <typename W> struct PlaceTally {
    static constexpr ReductionKind KIND = REDUCE_PLACE;
    struct State {
        W key;
        int place; /* in the stretch */
    };
    W sign;

    __device__ explicit PlaceTally(const Reduction &how) : sign(how.least ? -1 : 1) {}

    __device__ State start(W) const {
        return {-INFINITY, 0};
    }
    __device__ void add(State &best, W term, int place) const {
        W key = term * sign;
        bool beats = KEY_BEATS(key, best.key);
        best = {beats ? key : best.key, beats ? place : best.place};
    }
    __device__ State operator()(State a, State b) const {
        bool beats = KEY_BEATS(b.key, a.key) | (!KEY_BEATS(a.key, b.key) & (b.place < a.place));
        return {beats ? b.key : a.key, beats ? b.place : a.place};
    }
    __device__ Partial partial(State best, int64_t first_place) const {
        return {{best.key}, first_place + best.place};
    }
};

#endif
