/* A step's product of matrices. cuBLAS has it, unless it is a batch of long sums with few results, which that
 * would pad to its tiles. Then a warp takes each. */
#include "core/cuda/warp.cuh"
#include "core/network/cuda/numbers.cuh"

/* By its own axis and the terms. */
template <typename T> struct Factor {
    const T *data;
    int64_t length, stride, term_stride, batch_stride;
    int64_t result_stride;
};

template <typename T> struct Product {
    T *result;
    Factor<T> left, right;
    int64_t terms, batch, batch_stride;
    uint32_t squares_down, squares_across;
};

constexpr int SIDE = 4, LEAST_TERMS = 64;
constexpr int LEAST_WARPS = 4; /* for each multiprocessor */

/* Each thread has a square of the result, and shares its terms with the others that have it too. The numbers
 * of squares down and across are powers of two. */
template <typename T> static __global__ void multiply_few(const __grid_constant__ Product<T> product) {
    await_earlier_kernels();
    const Factor<T> &left = product.left, &right = product.right;
    const int64_t batch = grid_thread() / WARP;
    if (batch >= product.batch)
        return;
    const uint32_t lane = threadIdx.x % WARP, squares = product.squares_down * product.squares_across;
    const uint32_t row = lane % product.squares_down, column = lane % squares / product.squares_down;
    const T *a[SIDE], *b[SIDE];
#pragma unroll
    for (uint32_t i = 0; i < SIDE; i++) {
        a[i] = left.data + batch * left.batch_stride +
               lesser(row + i * product.squares_down, left.length - 1) * left.stride;
        b[i] = right.data + batch * right.batch_stride +
               lesser(column + i * product.squares_across, right.length - 1) * right.stride;
    }
    T sums[SIDE][SIDE] = {};
#pragma unroll(sizeof(T) > 8 ? 1 : 4)
    for (int64_t term = lane / squares; term < product.terms; term += WARP / squares) {
#pragma unroll
        for (int i = 0; i < SIDE * SIDE; i++)
            multiply_add(sums[i / SIDE][i % SIDE], a[i / SIDE][term * left.term_stride],
                         b[i % SIDE][term * right.term_stride]);
    }
    for (uint32_t apart = squares; apart < WARP; apart *= 2) {
#pragma unroll
        for (int i = 0; i < SIDE * SIDE; i++) {
            T &sum = sums[i / SIDE][i % SIDE];
            sum = plus(sum, from_lane_across(sum, static_cast<int>(apart)));
        }
    }
#pragma unroll
    for (uint32_t i = 0; i < SIDE * SIDE; i++) {
        const uint32_t down = row + i / SIDE * product.squares_down;
        const uint32_t across = column + i % SIDE * product.squares_across;
        if (lane < squares && down < left.length && across < right.length)
            product.result[batch * product.batch_stride + down * left.result_stride +
                           across * right.result_stride] = sums[i / SIDE][i % SIDE];
    }
}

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

static uint32_t count_squares(int64_t length) {
    uint32_t squares = 1;
    while (squares * SIDE < length && squares <= WARP)
        squares *= 2;
    return squares;
}

XStatus cuda_step_product(Queue queue, const KernelCall *call) {
    const Operand *result = &call->operand[0];
    const int64_t batch = count_over(&result->layout, result->layout.rank - 2);
    const int64_t terms = last_dim(&call->operand[1], 1);
    const uint32_t down = count_squares(last_dim(result, 2)), across = count_squares(last_dim(result, 1));
    if (result->layout.rank > 3 || down * across > WARP || terms < LEAST_TERMS ||
        batch < int64_t{LEAST_WARPS} * cuda_multiprocessors(queue.device))
        return cuda_product(queue, call);
    return for_dtype(result->dtype, [&](auto zero) {
        using T = decltype(zero);
        const Product<T> product = {reinterpret_cast<T *>(result->data),
                                    factor_of<T>(&call->operand[1], 2, result),
                                    factor_of<T>(&call->operand[2], 1, result),
                                    terms,
                                    batch,
                                    batch_stride(result),
                                    down,
                                    across};
        return launch_grid(queue, multiply_few<T>, {divided_up(batch, BLOCK / WARP), 1}, product);
    });
}
