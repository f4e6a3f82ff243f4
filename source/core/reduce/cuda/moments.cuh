/* The surveys that moments.h describes, of any row with a `fold` as in row.cuh. */
#ifndef XMEM_CORE_REDUCE_CUDA_MOMENTS_CUH
#define XMEM_CORE_REDUCE_CUDA_MOMENTS_CUH

#include "core/reduce/moments.h"

struct Plus {
    template <typename T> __device__ T operator()(T a, T b) const {
        return a + b;
    }
};

/* Two sums that are taken in one pass. */
template <typename Real> struct Pair {
    Real first, second;
    __device__ Pair operator+(Pair other) const {
        return {first + other.first, second + other.second};
    }
};

/* In all of these, `share` is 1 over the row's length, and `centres` is the same for all threads. */
template <typename Real> struct Moments {
    Real unit = 1, rough_mean = 0, rest, scale;

    __device__ Real standardized(Real x) const {
        return (x * unit - rough_mean - rest) * scale;
    }

    /* Returns whether they are sound. */
    template <typename Row> __device__ bool survey(const Row &row, Real share, Real epsilon, bool centres) {
        if (centres)
            find_mean(row, share);
        Real spread = find_variance(row, share, centres) + epsilon;
        scale = rsqrt(spread);
        if constexpr (sizeof(Real) == sizeof(float))
            return moments_are_sound_f32(rest, spread);
        else
            return moments_are_sound_f64(rest, spread);
    }

    template <typename Row>
    __device__ void survey_with_care(const Row &row, Real share, Real root_of_epsilon, bool centres) {
        Real largest = row.fold(
            root_of_epsilon, [](Real a, Real b) { return fmax(a, b); }, [](Real x) { return fabs(x); });
        if constexpr (sizeof(Real) == sizeof(float))
            unit = unit_for_f32(largest);
        else
            unit = unit_for_f64(largest);
        if (centres) {
            find_mean(row, share);
            find_variance(row, share, centres);
            rough_mean += rest;
        }
        Real variance = find_variance(row, share, centres), root = root_of_epsilon * unit;
        if (variance == 0 && root < 1)
            *this = {1, rough_mean / unit, 0, 1 / root_of_epsilon};
        else
            scale = rsqrt(variance + root * root);
    }

  private:
    template <typename Row> __device__ void find_mean(const Row &row, Real share) {
        rough_mean = row.fold(Real{0}, Plus(), [this](Real x) { return x * unit; }) * share;
    }

    /* Finds the rest too. */
    template <typename Row> __device__ Real find_variance(const Row &row, Real share, bool centres) {
        auto [distances, squares] = row.fold(Pair<Real>{0, 0}, Plus(), [this](Real x) {
            Real distance = x * unit - rough_mean;
            return Pair<Real>{distance, distance * distance};
        });
        rest = centres ? distances * share : 0;
        Real variance = squares * share - rest * rest;
        return variance < 0 ? 0 : variance;
    }
};

#endif
