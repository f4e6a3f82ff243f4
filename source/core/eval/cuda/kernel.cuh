/* The kernel of a fused formula, which only NVRTC compiles. source.c defines ahead of it:
 *
 * RANK, PACK, ROWS, THREADS, TILE_PACKS As in form.h.
 * OPERANDS, NUMBERS                     How many there are.
 * RESULTS(X), INPUTS(X)                 X(place, bytes, way) for each.
 * IS_SHORT                              If even the long formulas are to be inlined.
 * STEPS                                 The statements for one element.
 *
 * A thread takes a few packs of neighbouring elements, its rows. It starts the loads of all before it
 * computes. */
#include "core/cuda/divisor.h"
#include "core/eval/cuda/way.h"
#include "core/map/arithmetic.h"
#include "device/cuda/cuda_early.cuh"

template <typename T, int N> struct Array { T at[N > 0 ? N : 1]; };

/* The axes run from the fastest one. Strides count bytes. */
struct Arguments {
    const Array<char *, OPERANDS> &data;
    const Array<int64_t[RANK], OPERANDS> &strides;
    const Array<ComplexF64, NUMBERS> &numbers;
};

struct Place {
    uint32_t index[RANK];
    bool is_own; /* if not, it stands in for one past the end, and is only read */
};

/* ---- an operand's elements in a thread's registers ---- */

template <int BYTES> struct Bits { Array<uint32_t, BYTES / 4> words; };
template <> struct Bits<2> { uint16_t word; };
template <> struct Bits<1> { uint8_t word; };
template <int BYTES> struct alignas(BYTES < 16 ? BYTES : 16) Access : Bits<BYTES> {};

template <int K, int BYTES, Way WAY, int HEIGHT, int WIDTH> struct Held {
    static constexpr bool IS_ACROSS = WAY == ACROSS && HEIGHT > 1;
    static constexpr int ACCESSES = IS_ACROSS ? WIDTH : WAY == STRIDED ? HEIGHT * WIDTH : HEIGHT;
    static constexpr int IN_AN_ACCESS = IS_ACROSS ? HEIGHT : WAY == ALONG ? WIDTH : 1;
    using Unit = Access<BYTES * IN_AN_ACCESS>;
    Unit unit[ACCESSES];

    static __device__ Unit *address(const Arguments &arguments, const Place &place, int column) {
        const int64_t *stride = arguments.strides.at[K];
        int64_t step = WAY == ALONG ? BYTES : WAY == REPEATED ? 0 : stride[0];
        char *start = arguments.data.at[K] + place.index[0] * step;
#pragma unroll
        for (int axis = 1; axis < RANK; axis++)
            start += place.index[axis] * stride[axis];
        return reinterpret_cast<Unit *>(start + column * step);
    }

    __device__ void load(const Arguments &arguments, const Place (&rows)[HEIGHT]) {
        constexpr int IN_A_ROW = IS_ACROSS || WAY == STRIDED ? WIDTH : 1;
#pragma unroll
        for (int i = 0; i < ACCESSES; i++)
            unit[i] = *address(arguments, rows[i / IN_A_ROW], i % IN_A_ROW);
    }

    /* A result has one access a row. */
    __device__ void store(const Arguments &arguments, const Place (&rows)[HEIGHT]) const {
#pragma unroll
        for (int row = 0; row < HEIGHT; row++)
            if (rows[row].is_own)
                *address(arguments, rows[row], 0) = unit[row];
    }

    __device__ void *element(int row, int column) {
        Unit &own = unit[IS_ACROSS ? column : WAY == STRIDED ? row * WIDTH + column : row];
        return reinterpret_cast<char *>(&own) + BYTES * (IS_ACROSS ? row : WAY == ALONG ? column : 0);
    }
};

/* ---- the steps ---- */

#define LOAD(w, k, scalar) widen_##w(scalar, held##k.element(row, column), 0)
#define STORE(w, k, scalar, value) narrow_##w(scalar, held##k.element(row, column), 0, value)
#define NUMBER(w, i) widen_##w(DTYPE_##w, &arguments.numbers.at[i], 0)
#define CAST(w, scalar, from_w, value)             \
    [](auto from) {                                \
        Access<sizeof(ComplexF64)> stored;         \
        narrow_##from_w(scalar, &stored, 0, from); \
        return widen_##w(scalar, &stored, 0);      \
    }(value)

template <int HEIGHT, int WIDTH>
static __device__ __forceinline__ void evaluate(const Arguments &arguments, const Place (&rows)[HEIGHT]) {
#define DECLARE(k, bytes, way) Held<k, bytes, way, HEIGHT, WIDTH> held##k;
#define FETCH(k, bytes, way) held##k.load(arguments, rows);
#define DELIVER(k, bytes, way) held##k.store(arguments, rows);
    RESULTS(DECLARE)
    INPUTS(DECLARE)
    INPUTS(FETCH)
#pragma unroll
    for (int row = 0; row < HEIGHT; row++) {
#pragma unroll
        for (int column = 0; column < WIDTH; column++) {
            STEPS
        }
    }
    RESULTS(DELIVER)
}

/* ---- a thread's rows ---- */

static __device__ __forceinline__ Place place_of(uint32_t number, const Array<Division, RANK> &lengths) {
    Place place;
#pragma unroll
    for (int axis = 0; axis < RANK - 1; axis++) {
        uint32_t further = quotient_of(number, lengths.at[axis]);
        place.index[axis] = number - further * lengths.at[axis].value;
        number = further;
    }
    place.index[RANK - 1] = number;
    return place;
}

/* Its rows lie a block apart among all packs. The lengths count packs on the first axis. */
static __device__ __forceinline__ bool find_packs(Place (&rows)[ROWS], const Array<Division, RANK> &lengths,
                                                  uint32_t packs) {
    uint32_t first = blockIdx.x * (ROWS * THREADS) + threadIdx.x;
#pragma unroll
    for (int row = 0; row < ROWS; row++) {
        rows[row] = place_of(row == 0 ? first : min(first + row * THREADS, packs - 1), lengths);
        rows[row].index[0] *= PACK;
        rows[row].is_own = first + row * THREADS < packs;
    }
    return first < packs;
}

/* Its rows are neighbours along the second axis. A warp has a few such groups, so it takes whole sectors in
 * both directions. The lengths count tiles on the first two axes. */
template <int WIDTH>
static __device__ __forceinline__ bool find_in_tile(Place (&rows)[ROWS], const Array<Division, RANK> &lengths,
                                                    Extent extent) {
    constexpr int SECOND = RANK > 1;
    constexpr int WARP_WIDTH = WIDTH < 16 ? WIDTH : 16;
    uint32_t warp = threadIdx.x / 32;
    uint32_t x = warp % (WIDTH / WARP_WIDTH) * WARP_WIDTH + threadIdx.x % WARP_WIDTH;
    uint32_t y = warp / (WIDTH / WARP_WIDTH) * (32 / WARP_WIDTH) + threadIdx.x % 32 / WARP_WIDTH;
    Place first = place_of(blockIdx.x, lengths);
    first.index[0] = (first.index[0] * WIDTH + x) * PACK;
    first.index[SECOND] = (first.index[SECOND] * (THREADS / WIDTH) + y) * ROWS;
#pragma unroll
    for (int row = 0; row < ROWS; row++) {
        rows[row] = first;
        rows[row].index[SECOND] = min(first.index[SECOND] + row, extent.rows - 1);
        rows[row].is_own = first.index[SECOND] + row < extent.rows;
    }
    return first.index[0] < extent.columns && rows[0].is_own;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    formula_kernel(const __grid_constant__ Array<char *, OPERANDS> data,
                   const __grid_constant__ Array<int64_t[RANK], OPERANDS> strides,
                   const __grid_constant__ Array<ComplexF64, NUMBERS> numbers,
                   const __grid_constant__ Array<Division, RANK> lengths, Extent extent) {
    await_earlier_kernels();
    const Arguments arguments = {data, strides, numbers};
    Place rows[ROWS];
    if (TILE_PACKS > 0 ? find_in_tile < TILE_PACKS ? TILE_PACKS : 1 > (rows, lengths, extent)
                       : find_packs(rows, lengths, extent.columns / PACK * extent.rows))
        evaluate<ROWS, PACK>(arguments, rows);

    /* Only a vector may end with part of a pack. */
    if constexpr (RANK == 1 && PACK > 1)
        if (blockIdx.x == 0 && threadIdx.x < extent.columns % PACK)
            evaluate<1, 1>(arguments, {{{extent.columns / PACK * PACK + threadIdx.x}, true}});
}
