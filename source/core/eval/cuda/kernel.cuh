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

#define COUNT_STAGED(k, bytes, way) +(way == STAGED)
constexpr int STAGED_INPUTS = 0 INPUTS(COUNT_STAGED);
constexpr int SECOND = RANK > 1; /* the other axis of a tile */
constexpr int THREADS_ACROSS = TILE_PACKS > 0 ? TILE_PACKS : THREADS;
constexpr int TILE_WIDTH = THREADS_ACROSS * PACK, TILE_HEIGHT = THREADS / THREADS_ACROSS * ROWS;

struct Place {
    uint32_t index[RANK];
    bool is_own; /* if not, it stands in for one past the end, and is only read */
};

/* The axes run from the fastest one. Strides count bytes. */
struct Arguments {
    const Array<char *, OPERANDS> &data;
    const Array<int64_t[RANK], OPERANDS> &strides;
    const Array<ComplexF64, NUMBERS> &numbers;
    const Array<Division, RANK> &lengths; /* in packs on the first axis, or in tiles on the first two */
    Extent extent;
};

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

/* Of a pack, or of one element, in the block's tile. */
static __device__ __forceinline__ Place place_in_tile(const Arguments &arguments, uint32_t row,
                                                      uint32_t column, uint32_t width) {
    Place place = place_of(blockIdx.x, arguments.lengths);
    column += place.index[0] * TILE_WIDTH;
    row += place.index[SECOND] * TILE_HEIGHT;
    place.index[0] = min(column, arguments.extent.columns - width);
    place.index[SECOND] = min(row, arguments.extent.rows - 1);
    place.is_own = column < arguments.extent.columns && row < arguments.extent.rows;
    return place;
}

/* In a tile they are neighbours along its second axis. Otherwise they lie a block apart among all packs. */
static __device__ __forceinline__ Place place_of_row(const Arguments &arguments, int row) {
    if constexpr (TILE_PACKS > 0)
        return place_in_tile(arguments, threadIdx.x / THREADS_ACROSS * ROWS + row,
                             threadIdx.x % THREADS_ACROSS * PACK, PACK);
    uint32_t packs = arguments.extent.columns / PACK * arguments.extent.rows;
    uint32_t pack = (blockIdx.x * ROWS + row) * THREADS + threadIdx.x;
    Place place = place_of(row == 0 ? pack : min(pack, packs - 1), arguments.lengths);
    place.index[0] *= PACK;
    place.is_own = pack < packs;
    return place;
}

/* ---- an operand's elements in a thread's registers ---- */

template <int BYTES> struct Bits { Array<uint32_t, BYTES / 4> words; };
template <> struct Bits<2> { uint16_t word; };
template <> struct Bits<1> { uint8_t word; };
template <int BYTES> struct alignas(BYTES < 16 ? BYTES : 16) Access : Bits<BYTES> {};

/* From the tile's elements in the order of its columns to each thread's own. Operands of one size take turns
 * in one stage. */
template <typename Unit, int N> static __device__ __forceinline__ void turn_tile(Unit (&unit)[N]) {
    __shared__ Unit stage[TILE_WIDTH][TILE_HEIGHT + 1];
#pragma unroll
    for (uint32_t i = 0, n = threadIdx.x; i < N; i++, n += THREADS)
        stage[n / TILE_HEIGHT][n % TILE_HEIGHT] = unit[i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < N; i++)
        unit[i] = stage[threadIdx.x % THREADS_ACROSS * PACK + i % PACK]
                       [threadIdx.x / THREADS_ACROSS * ROWS + i / PACK];
    if (STAGED_INPUTS > 1)
        __syncthreads();
}

template <int K, int BYTES, Way WAY, int HEIGHT, int WIDTH> struct Held {
    static constexpr int IN_A_ROW = WAY == STRIDED || WAY == STAGED ? WIDTH : 1; /* accesses */
    using Unit = Access<WAY == ALONG ? BYTES * WIDTH : BYTES>;
    Unit unit[HEIGHT * IN_A_ROW];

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
#pragma unroll
        for (uint32_t i = 0, n = threadIdx.x; i < HEIGHT * IN_A_ROW; i++, n += THREADS)
            unit[i] =
                WAY == STAGED
                    ? *address(arguments, place_in_tile(arguments, n % TILE_HEIGHT, n / TILE_HEIGHT, 1), 0)
                    : *address(arguments, rows[i / IN_A_ROW], i % IN_A_ROW);
    }

    __device__ void turn() {
        if constexpr (WAY == STAGED)
            turn_tile(unit);
    }

    /* A result has one access a row. */
    __device__ void store(const Arguments &arguments, const Place (&rows)[HEIGHT]) const {
#pragma unroll
        for (int row = 0; row < HEIGHT; row++)
            if (rows[row].is_own)
                *address(arguments, rows[row], 0) = unit[row];
    }

    __device__ void *element(int row, int column) {
        Unit &own = unit[row * IN_A_ROW + column % IN_A_ROW];
        return reinterpret_cast<char *>(&own) + (WAY == ALONG ? BYTES * column : 0);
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
#define TURN(k, bytes, way) held##k.turn();
#define DELIVER(k, bytes, way) held##k.store(arguments, rows);
    RESULTS(DECLARE)
    INPUTS(DECLARE)
    INPUTS(FETCH)
    INPUTS(TURN)
    if (!rows[0].is_own)
        return;
#pragma unroll
    for (int row = 0; row < HEIGHT; row++) {
#pragma unroll
        for (int column = 0; column < WIDTH; column++) {
            STEPS
        }
    }
    RESULTS(DELIVER)
}

extern "C" __global__ void __launch_bounds__(THREADS)
    formula_kernel(const __grid_constant__ Array<char *, OPERANDS> data,
                   const __grid_constant__ Array<int64_t[RANK], OPERANDS> strides,
                   const __grid_constant__ Array<ComplexF64, NUMBERS> numbers,
                   const __grid_constant__ Array<Division, RANK> lengths, Extent extent) {
    await_earlier_kernels();
    const Arguments arguments = {data, strides, numbers, lengths, extent};
    Place rows[ROWS];
#pragma unroll
    for (int row = 0; row < ROWS; row++)
        rows[row] = place_of_row(arguments, row);
    if (rows[0].is_own || STAGED_INPUTS > 0) /* a stage takes all threads */
        evaluate<ROWS, PACK>(arguments, rows);

    /* Only a vector may end with part of a pack. */
    if constexpr (RANK == 1 && PACK > 1)
        if (blockIdx.x == 0 && threadIdx.x < extent.columns % PACK)
            evaluate<1, 1>(arguments, {{{extent.columns / PACK * PACK + threadIdx.x}, true}});
}
