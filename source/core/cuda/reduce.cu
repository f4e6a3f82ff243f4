/* Kernels that sum many terms: sums and cross-entropy. Threads combine their shares in a fixed tree. */
#include "core/cuda/grid.cuh"
#include "core/cuda/mistake.cuh"

struct Plus {
    template <typename T> __device__ T operator()(T a, T b) const {
        return a + b;
    }
};

struct Greater {
    template <typename T> __device__ T operator()(T a, T b) const {
        return a > b ? a : b;
    }
};

/* A block is split into teams of `size` threads, a power of two, whose members lie `gap` threads apart. */
struct Teams {
    int size, gap;

    __device__ int member() const {
        return static_cast<int>(threadIdx.x) / gap % size;
    }
    __device__ int team() const {
        return static_cast<int>(gap == 1 ? threadIdx.x / size : threadIdx.x % gap);
    }
};

/* Gives each thread the combination of its team's values. The whole block calls it together. */
template <typename T, typename Combine>
static __device__ T combine_team(Teams teams, T value, Combine combine) {
    __shared__ T shares[BLOCK];
    int self = static_cast<int>(threadIdx.x);
    shares[self] = value;
    __syncthreads();
    for (int half = teams.size / 2; half > 0; half /= 2) {
        if (teams.member() < half)
            shares[self] = combine(shares[self], shares[self + half * teams.gap]);
        __syncthreads();
    }
    T combined = shares[self - teams.member() * teams.gap];
    __syncthreads();
    return combined;
}

/* ---- sums ---- */

/* A team makes each sum, in f64. */
static __global__ void sum_kernel(CALL_PARAMETER, Teams teams) {
    const Operand &sums = call.operand[0];
    const Operand &terms = call.operand[1];
    const Operand &across = call.operand[2];
    int64_t sum_count = operand_count(&sums);
    int64_t term_count = operand_count(&across);
    int64_t in_a_block = BLOCK / teams.size;
    for (int64_t first = blockIdx.x * in_a_block; first < sum_count; first += gridDim.x * in_a_block) {
        int64_t index = first + teams.team();
        double total = 0;
        if (index < sum_count) {
            int64_t offset = operand_offset(&terms, index);
            for (int64_t term = teams.member(); term < term_count; term += teams.size)
                total += load<double>(terms, offset + operand_offset(&across, term));
        }
        total = combine_team(teams, total, Plus());
        if (index < sum_count && teams.member() == 0)
            store(sums, operand_offset(&sums, index), total);
    }
}

/* Neighbouring threads read neighbouring memory: they take the same term of several sums where those lie side
 * by side, and otherwise several terms of one sum. */
XStatus cuda_sum(Queue queue, const KernelCall *call) {
    bool side_by_side = last_stride(&call->operand[1], 1) == 1;
    int64_t useful = lesser(operand_count(&call->operand[2]), side_by_side ? WARP : BLOCK);
    int size = 1 << floor_log2(static_cast<size_t>(useful));
    Teams teams = {size, side_by_side ? BLOCK / size : 1};
    return launch(queue, sum_kernel, operand_count(&call->operand[0]), BLOCK / size, *call, teams);
}

/* ---- cross-entropy ---- */

/* One row of the logits, surveyed by a whole block. */
template <typename Wide> struct Row {
    const Operand &logits;
    int64_t offset, classes;
    uint64_t label; /* a negative one is very large */
    Wide most;      /* the greatest logit */
    Wide total;     /* of exp(logit - most) */

    __device__ Row(const KernelCall &call, int64_t index) : logits(call.operand[1]) {
        offset = offset_over(&logits.layout, logits.layout.rank - 1, index);
        classes = last_dim(&logits, 1);
        label = index_at(&call.operand[2], index);
        if (!is_labelled() && threadIdx.x == 0)
            leave_mistake(call, index_mistake(&call, &call.operand[2], index, classes));

        Teams block = {BLOCK, 1};
        most = -INFINITY;
        for (int64_t column = threadIdx.x; column < classes; column += BLOCK)
            most = Greater()(logit(column), most);
        most = combine_team(block, most, Greater());
        total = 0;
        for (int64_t column = threadIdx.x; column < classes; column += BLOCK)
            total += exp(logit(column) - most);
        total = combine_team(block, total, Plus());
    }

    __device__ Wide logit(int64_t column) const {
        return load<Wide>(logits, offset + column * last_stride(&logits, 1));
    }

    __device__ bool is_labelled() const {
        return label < static_cast<uint64_t>(classes);
    }
};

template <typename Wide> static __global__ void loss_kernel(CALL_PARAMETER, int64_t rows) {
    for (int64_t index = blockIdx.x; index < rows; index += gridDim.x) {
        Row<Wide> row(call, index);
        Wide loss = NAN;
        if (row.is_labelled())
            loss = row.most - row.logit(static_cast<int64_t>(row.label)) + log(row.total);
        if (threadIdx.x == 0)
            store(call.operand[0], index, loss);
    }
}

template <typename Wide> static __global__ void gradient_kernel(CALL_PARAMETER, int64_t rows) {
    const Operand &gradient = call.operand[3];
    for (int64_t index = blockIdx.x; index < rows; index += gridDim.x) {
        Row<Wide> row(call, index);
        Wide scale = NAN;
        if (row.is_labelled())
            scale = load<Wide>(gradient, operand_offset(&gradient, index));
        for (int64_t column = threadIdx.x; column < row.classes; column += BLOCK) {
            Wide wanted = static_cast<uint64_t>(column) == row.label ? 1 : 0;
            Wide excess = exp(row.logit(column) - row.most) / row.total - wanted;
            store(call.operand[0], index * row.classes + column, scale * excess);
        }
    }
}

using RowKernel = void (*)(KernelCall, int64_t);

static XStatus over_rows(Queue queue, const KernelCall *call, RowKernel for_f32, RowKernel for_f64) {
    int64_t rows = operand_count(&call->operand[2]);
    return launch(queue, call->operand[1].dtype == XM_F64 ? for_f64 : for_f32, rows, 1, *call, rows);
}

XStatus cuda_cross_entropy(Queue queue, const KernelCall *call) {
    return over_rows(queue, call, loss_kernel<float>, loss_kernel<double>);
}

XStatus cuda_cross_entropy_backward(Queue queue, const KernelCall *call) {
    return over_rows(queue, call, gradient_kernel<float>, gradient_kernel<double>);
}
