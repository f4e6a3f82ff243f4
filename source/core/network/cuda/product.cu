/* A step's product of matrices. cuBLAS has it, unless it is large and in c64, or a batch of long sums with
 * few results. */
#include <atomic>
#include <cuda_pipeline_primitives.h>

#include "core/blas.h"
#include "core/network/cuda/split.cuh"

extern "C" {
#include "device/cuda/cuda_driver.h"
}

/* By its own axis and the terms. */
template <typename T> struct Factor {
    const T *data;
    int64_t length, stride, term_stride, batch_stride;
    int64_t result_stride;
};

/* The rows of the result's tiles are those of the factor that has more. */
template <typename T> struct Product {
    T *result;
    Factor<T> tall, wide;
    int64_t terms, batch, batch_stride;
    uint32_t tiles_down, tiles_across;
};

/* ---- few results: a warp for each product ---- */

constexpr int SIDE = 4, LEAST_LONG_TERMS = 64;

template <typename T> static __device__ void add_across(T &sum, int apart) {
    if constexpr (std::is_floating_point_v<T>) {
        sum += __shfl_xor_sync(WHOLE_WARP, sum, apart);
    } else {
        add_across(sum.x, apart);
        add_across(sum.y, apart);
    }
}

/* Each thread has a square of the result, and shares its terms with the others that have it too. The numbers
 * of squares down and across are powers of two. */
template <typename T> static __global__ void multiply_few(const __grid_constant__ Product<T> product) {
    await_earlier_kernels();
    const Factor<T> &tall = product.tall, &wide = product.wide;
    const int64_t batch = grid_thread() / WARP;
    if (batch >= product.batch)
        return;
    const uint32_t lane = threadIdx.x % WARP, tiles = product.tiles_down * product.tiles_across;
    const uint32_t row = lane % product.tiles_down, column = lane % tiles / product.tiles_down;
    const T *a[SIDE], *b[SIDE];
#pragma unroll
    for (uint32_t i = 0; i < SIDE; i++) {
        a[i] = tall.data + batch * tall.batch_stride +
               lesser(row + i * product.tiles_down, tall.length - 1) * tall.stride;
        b[i] = wide.data + batch * wide.batch_stride +
               lesser(column + i * product.tiles_across, wide.length - 1) * wide.stride;
    }
    T sums[SIDE][SIDE] = {};
#pragma unroll(sizeof(T) > 8 ? 1 : 4)
    for (int64_t term = lane / tiles; term < product.terms; term += WARP / tiles) {
#pragma unroll
        for (int i = 0; i < SIDE * SIDE; i++)
            multiply_add(sums[i / SIDE][i % SIDE], a[i / SIDE][term * tall.term_stride],
                         b[i % SIDE][term * wide.term_stride]);
    }
    for (uint32_t apart = tiles; apart < WARP; apart *= 2) {
#pragma unroll
        for (int i = 0; i < SIDE * SIDE; i++)
            add_across(sums[i / SIDE][i % SIDE], static_cast<int>(apart));
    }
#pragma unroll
    for (uint32_t i = 0; i < SIDE * SIDE; i++) {
        const uint32_t down = row + i / SIDE * product.tiles_down;
        const uint32_t across = column + i % SIDE * product.tiles_across;
        if (lane < tiles && down < tall.length && across < wide.length)
            product.result[batch * product.batch_stride + down * tall.result_stride +
                           across * wide.result_stride] = sums[i / SIDE][i % SIDE];
    }
}

/* ---- tensor cores ---- */

/* A block's tile of the result, and a warp's. Terms come through shared memory in slabs. */
constexpr int TALL = 128, WIDE = 64, STRIPS = 4, GROUPS = 4;
constexpr int SLAB_TERMS = 8, SLABS = 3;
constexpr int LEAST_TERMS = 16, MOST_TERMS = 1 << 30;

static_assert(TALL / (STRIPS * STRIP) * (WIDE / (GROUPS * QUAD)) * WARP == BLOCK, "the warps cover the tile");
static_assert(SLAB_TERMS * WARP == BLOCK, "the threads cover a slab's first rows");

/* The padding puts a quad's terms in different banks. */
template <int ROWS> using Slab = float2[SLAB_TERMS][ROWS + QUAD];

/* A thread's share of a factor's slabs. Neighbouring threads read neighbours, along whichever axis has them.
 */
template <int ROWS> struct Loader {
    const float2 *next;
    int row, term, rows;

    __device__ Loader(const Factor<float2> &factor, const float2 *start, int64_t rows_left)
        : rows(static_cast<int>(lesser(rows_left, ROWS))) {
        const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
        row = factor.stride == 1 ? lane : warp * QUAD + lane / QUAD % QUAD;
        term = factor.stride == 1 ? warp : lane % QUAD + lane / (QUAD * QUAD) * QUAD;
        next = start + row * factor.stride + term * factor.term_stride;
    }

    __device__ void load(const Factor<float2> &factor, Slab<ROWS> &slab, int terms_left) {
#pragma unroll
        for (int down = 0; down < ROWS; down += WARP) {
            if (term >= terms_left)
                slab[term][row + down] = {};
            else if (row + down < rows)
                __pipeline_memcpy_async(&slab[term][row + down], next + down * factor.stride, sizeof(float2));
        }
        next += SLAB_TERMS * factor.term_stride;
    }
};

static __global__ void __launch_bounds__(BLOCK, 2)
    multiply_split(const __grid_constant__ Product<float2> product) {
    await_earlier_kernels();
    __shared__ Slab<TALL> tall_slabs[SLABS];
    __shared__ Slab<WIDE> wide_slabs[SLABS];
    const Factor<float2> &tall = product.tall, &wide = product.wide;
    const int64_t batch = blockIdx.x / product.tiles_across / product.tiles_down;
    const int64_t top = int64_t{TALL} * (blockIdx.x / product.tiles_across % product.tiles_down);
    const int64_t left = int64_t{WIDE} * (blockIdx.x % product.tiles_across);
    const float2 *const a = tall.data + batch * tall.batch_stride + top * tall.stride;
    const float2 *const b = wide.data + batch * wide.batch_stride + left * wide.stride;
    Loader<TALL> tall_loader(tall, a, tall.length - top);
    Loader<WIDE> wide_loader(wide, b, wide.length - left);
    const int row = threadIdx.x / WARP % (TALL / (STRIPS * STRIP)) * STRIPS * STRIP + own_quad();
    const int column = threadIdx.x / WARP / (TALL / (STRIPS * STRIP)) * GROUPS * QUAD;

    SplitSums<STRIPS, GROUPS> sums;
    const int terms = static_cast<int>(product.terms);
    for (int first = -(SLABS - 1) * SLAB_TERMS, loaded = 0; first < terms; first += SLAB_TERMS) {
        __pipeline_wait_prior(SLABS - 2);
        __syncthreads();
        const int terms_left = terms - first - (SLABS - 1) * SLAB_TERMS;
        if (terms_left > 0) {
            tall_loader.load(tall, tall_slabs[loaded], terms_left);
            wide_loader.load(wide, wide_slabs[loaded], terms_left);
        }
        __pipeline_commit();
        loaded = loaded == SLABS - 1 ? 0 : loaded + 1;
        if (first < 0)
            continue;
#pragma unroll
        for (int step = 0; step < SLAB_TERMS; step += QUAD) {
            const float2 *rows = &tall_slabs[loaded][step + place_in_quad()][row];
            const float2 *columns = &wide_slabs[loaded][step + place_in_quad()][column + given_column()];
            sums.add_terms([&](int strip, int half) { return rows[strip * STRIP + half * STRIP / 2]; },
                           [&](int group) { return columns[group * QUAD]; });
        }
    }

    float2 *const result =
        product.result + batch * product.batch_stride + top * tall.result_stride + left * wide.result_stride;
    const auto row_of = [&](int strip, int half) { return row + strip * STRIP + half * STRIP / 2; };
    const auto column_of = [&](int group) {
        return column + group * QUAD + static_cast<int>(place_in_quad());
    };
    sums.finish(
        [&](int strip, int group, int half) {
            return row_of(strip, half) < tall_loader.rows && column_of(group) < wide_loader.rows;
        },
        [&](int strip, int group, int half, float2 sum) {
            result[row_of(strip, half) * tall.result_stride + column_of(group) * wide.result_stride] = sum;
        },
        [&](int strip, int group, int half) {
            return plain_sum(a + row_of(strip, half) * tall.stride, tall.term_stride,
                             b + column_of(group) * wide.stride, wide.term_stride, terms);
        });
}

/* Of the data centres' GPUs. Code that was compiled for an older generation has no such instructions. */
bool splitting_pays(const Device *device) {
    enum Answer { UNKNOWN, YES, NO };
    static std::atomic<Answer> answers[MAX_GPUS];
    std::atomic<Answer> &answer = answers[device->ordinal];
    cudaFuncAttributes code;
    if (answer == UNKNOWN && cudaFuncGetAttributes(&code, multiply_split) == cudaSuccess) {
        const int major = driver_attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
        const int minor = driver_attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
        answer =
            code.ptxVersion >= 80 && ((major == 8 && minor == 0) || major == 9 || major == 10) ? YES : NO;
    }
    return answer == YES;
}

/* ---- choosing ---- */

static int64_t batch_stride(const Operand *matrices) {
    return matrices->layout.rank > 2 ? last_stride(matrices, 3) : 0;
}

/* `own` counts its axis from the end. */
template <typename T> static Factor<T> factor_of(const Operand *matrices, int own, const Operand *result) {
    return {reinterpret_cast<const T *>(matrices->data),
            last_dim(matrices, own),
            last_stride(matrices, own),
            last_stride(matrices, 3 - own),
            batch_stride(matrices),
            last_stride(result, own)};
}

template <typename T> static Product<T> product_of(const KernelCall *call) {
    const Operand *result = &call->operand[0];
    const Factor<T> a = factor_of<T>(&call->operand[1], 2, result),
                    b = factor_of<T>(&call->operand[2], 1, result);
    return {reinterpret_cast<T *>(result->data),
            a.length >= b.length ? a : b,
            a.length >= b.length ? b : a,
            last_dim(&call->operand[1], 1),
            count_over(&result->layout, result->layout.rank - 2),
            batch_stride(result)};
}

static uint32_t count_squares(int64_t length) {
    uint32_t squares = 1;
    while (squares * SIDE < length && squares <= WARP)
        squares *= 2;
    return squares;
}

template <typename T> static XStatus launch_product(Queue queue, const KernelCall *call) {
    Product<T> product = product_of<T>(call);
    const int multiprocessors = cuda_multiprocessors(queue.device);
    product.tiles_down = count_squares(product.tall.length);
    product.tiles_across = count_squares(product.wide.length);
    if (product.tiles_down * product.tiles_across <= WARP && product.terms >= LEAST_LONG_TERMS &&
        product.batch >= BLOCK / WARP * multiprocessors / 2)
        return launch_grid(queue, multiply_few<T>, {divided_up(product.batch, BLOCK / WARP), 1}, product);
    if constexpr (std::is_same_v<T, float2>) {
        product.tiles_down = static_cast<uint32_t>(divided_up(product.tall.length, TALL));
        product.tiles_across = static_cast<uint32_t>(divided_up(product.wide.length, WIDE));
        const int64_t tiles = product.batch * product.tiles_down * product.tiles_across;
        const bool is_busy = 3 * operand_count(&call->operand[0]) >= 2 * tiles * TALL * WIDE &&
                             4 * tiles >= 3 * multiprocessors;
        if (is_busy && product.terms >= LEAST_TERMS && product.terms <= MOST_TERMS &&
            call->parameter[PRODUCT_TF32] == 0 && splitting_pays(queue.device))
            return launch_grid(queue, multiply_split, {tiles, 1}, product);
    }
    return cuda_product(queue, call);
}

XStatus cuda_step_product(Queue queue, const KernelCall *call) {
    if (call->operand[0].layout.rank > 3)
        return cuda_product(queue, call);
    return for_dtype(call->operand[0].dtype,
                     [&](auto zero) { return launch_product<decltype(zero)>(queue, call); });
}
