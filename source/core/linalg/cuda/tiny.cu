/* A block takes a tile of the result, and holds all the terms that it needs at once. */
#include "core/linalg/cuda/tiny.h"

#include "core/blas.h"
#include "core/cuda/grid.cuh"

namespace {

constexpr int TILE = TINY_TILE;
static_assert(TILE * TILE == BLOCK, "a thread has one element of the tile");

/* Lines of a matrix: the rows of c and of a, and the columns of b. */
struct Lines {
    char *data;
    int64_t apart, along; /* the strides between lines and within one */
    int count;
    XDType dtype;
};

template <typename Real> struct Product {
    Lines c, a, b;
    const char *bias; /* of c's dtype, or NULL */
    int terms;
    Real alpha, beta;
};

template <typename Real> __device__ Real number_at(XDType dtype, const char *data, int64_t index) {
    if constexpr (sizeof(Real) == sizeof(double))
        return reinterpret_cast<const double *>(data)[index];
    else
        return load_f32(dtype, data, index);
}

/* The odd length of a strip's lines keeps them in different banks. */
template <typename Real> using Strip = Real[TILE][TINY_MOST_TERMS + 1];

/* Neighbouring threads read neighbouring numbers, whichever way the matrix lies. */
template <typename Real> __device__ void load_strip(Strip<Real> &strip, Lines lines, int first, int terms) {
    int fast = threadIdx.x % TILE;
    int slow = threadIdx.x / TILE;
    int line = lines.along == 1 ? slow : fast;
    if (first + line >= lines.count)
        return;
#pragma unroll 4
    for (int term = lines.along == 1 ? fast : slow; term < terms; term += TILE)
        strip[line][term] =
            number_at<Real>(lines.dtype, lines.data, (first + line) * lines.apart + term * lines.along);
}

template <typename Real> __global__ void __launch_bounds__(BLOCK) product_kernel(Product<Real> product) {
    await_earlier_kernels();
    __shared__ Strip<Real> rows, columns;
    int tiles_across = (product.b.count - 1) / TILE + 1;
    int top = static_cast<int>(blockIdx.x) / tiles_across * TILE;
    int left = static_cast<int>(blockIdx.x) % tiles_across * TILE;
    load_strip<Real>(rows, product.a, top, product.terms);
    load_strip<Real>(columns, product.b, left, product.terms);
    __syncthreads();

    int row = threadIdx.x / TILE;
    int column = threadIdx.x % TILE;
    if (top + row >= product.a.count || left + column >= product.b.count)
        return;
    Real sum = 0;
    for (int term = 0; term < product.terms; term++)
        sum += rows[row][term] * columns[column][term];
    sum *= product.alpha;

    Lines c = product.c;
    int64_t at = (top + row) * c.apart + (left + column) * c.along;
    if (product.beta != 0)
        sum += product.beta * number_at<Real>(c.dtype, c.data, at);
    if (product.bias)
        sum += number_at<Real>(c.dtype, product.bias, left + column);
    if constexpr (sizeof(Real) == sizeof(double))
        reinterpret_cast<double *>(c.data)[at] = sum;
    else
        store_f32(c.dtype, c.data, at, sum);
}

Lines lines_of(const Operand &matrix, int axis) {
    const Layout &layout = matrix.layout;
    return {matrix.data, layout.stride[axis], layout.stride[1 - axis], static_cast<int>(layout.dim[axis]),
            matrix.dtype};
}

template <typename Real> XStatus launch_product(Queue queue, const KernelCall &call) {
    const Operand *operand = call.operand;
    Product<Real> product = {lines_of(operand[0], 0),
                             lines_of(operand[1], 0),
                             lines_of(operand[2], 1),
                             call.id == KERNEL_BIASED_PRODUCT ? operand[3].data : nullptr,
                             static_cast<int>(operand[1].layout.dim[1]),
                             static_cast<Real>(call.parameter[PRODUCT_ALPHA]),
                             static_cast<Real>(call.parameter[PRODUCT_BETA])};
    return launch(queue, product_kernel<Real>, count_tiny_tiles(&operand[0]), 1, product);
}

} // namespace

XStatus tiny_product(Queue queue, const KernelCall *call) {
    return call->operand[0].dtype == XM_F64 ? launch_product<double>(queue, *call)
                                            : launch_product<float>(queue, *call);
}
