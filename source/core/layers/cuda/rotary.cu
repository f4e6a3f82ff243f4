/* A thread turns the pairs in two chunks of a row, or where the rows are not whole chunks, a single pair. */
#include "core/layers/rotary.h"
#include "core/reduce/cuda/teams.cuh"
#include "xmem/layers.h"

/* The fused steps are spelled out, so that both kernels round alike. */
template <typename Real> __device__ void turn(Real &a, Real &b, Real cosine, Real sine) {
    Real first = fma(a, cosine, -(b * sine));
    b = fma(b, cosine, a * sine);
    a = first;
}

/* ---- any operands ---- */

template <typename Real> static __global__ void pair_kernel(CALL_PARAMETER_OF(ROTARY_OPERANDS)) {
    await_earlier_kernels();
    const KernelCall &call = descriptor;
    const Operand &result = call.operand[ROTATED], &x = call.operand[UNROTATED];
    const Operand &cosines = call.operand[COSINES], &sines = call.operand[SINES];
    bool are_neighbours = call.parameter[ROTARY_PAIRING] == XM_PAIRS;
    auto sense = static_cast<Real>(call.parameter[ROTARY_SENSE]);
    int64_t pairs = last_dim(&cosines, 1), count = operand_count(&cosines);
    for (int64_t i = grid_thread(); i < count; i += grid_threads()) {
        int64_t row = i / pairs, pair = i - row * pairs;
        int64_t first = are_neighbours ? 2 * pair : pair, apart = are_neighbours ? 1 : pairs;
        auto place = [=](const Operand &operand, int64_t column) {
            return offset_over(&operand.layout, operand.layout.rank - 1, row) +
                   column * last_stride(&operand, 1);
        };
        int64_t from = place(x, first), to = place(result, first);
        Real a = load<Real>(x, from), b = load<Real>(x, from + apart * last_stride(&x, 1));
        turn(a, b, load<Real>(cosines, place(cosines, pair)), sense * load<Real>(sines, place(sines, pair)));
        store(result, to, a);
        store(result, to + apart * last_stride(&result, 1), b);
    }
}

/* ---- whole chunks ---- */

struct RotaryPlan {
    RowMap<ROTARY_OPERANDS> rows;
    LongDivisor threads_in_a_row;
    int64_t pairs; /* in a row */
    char *data[ROTARY_OPERANDS];
    XDType dtype;
    bool has_f32_tables, are_neighbours;
    float sense;
};

template <typename T> __device__ Numbers<T> load_table(const RotaryPlan &plan, int operand, int64_t place) {
    if (std::is_same_v<T, float> || plan.has_f32_tables)
        return load_wide<T>(reinterpret_cast<const float *>(plan.data[operand]) + place);
    const T *from = reinterpret_cast<const T *>(plan.data[operand]) + place;
    return widen_chunk<T>(plan.dtype, __ldca(reinterpret_cast<const Chunk *>(from)));
}

template <typename T>
static __global__ void __launch_bounds__(BLOCK) chunk_kernel(const __grid_constant__ RotaryPlan plan) {
    await_earlier_kernels();
    constexpr int N = IN_A_CHUNK<T>;
    int64_t row = plan.threads_in_a_row.quotient(grid_thread());
    if (row >= plan.rows.count)
        return;
    int64_t pair = (grid_thread() - row * plan.threads_in_a_row.value) * N;
    int64_t first = plan.are_neighbours ? 2 * pair : pair, apart = plan.are_neighbours ? N : plan.pairs;
    Pack<int64_t, ROTARY_OPERANDS> offset = plan.rows.offsets(row);
    const T *from = reinterpret_cast<const T *>(plan.data[UNROTATED]) + offset.at[UNROTATED] + first;
    Chunk loaded[] = {*reinterpret_cast<const Chunk *>(from), *reinterpret_cast<const Chunk *>(from + apart)};
    Numbers<T> cosines = load_table<T>(plan, COSINES, offset.at[COSINES] + pair);
    Numbers<T> sines = load_table<T>(plan, SINES, offset.at[SINES] + pair);
    Numbers<T> x[] = {widen_chunk<T>(plan.dtype, loaded[0]), widen_chunk<T>(plan.dtype, loaded[1])};
    if (plan.are_neighbours) {
#pragma unroll
        for (int i = 0; i < N; i++)
            turn(x[2 * i / N].at[2 * i % N], x[2 * i / N].at[2 * i % N + 1], cosines.at[i],
                 plan.sense * sines.at[i]);
    } else {
#pragma unroll
        for (int i = 0; i < N; i++)
            turn(x[0].at[i], x[1].at[i], cosines.at[i], plan.sense * sines.at[i]);
    }
    T *to = reinterpret_cast<T *>(plan.data[ROTATED]) + offset.at[ROTATED] + first;
    *reinterpret_cast<Chunk *>(to) = narrow_chunk<T>(plan.dtype, x[0]);
    *reinterpret_cast<Chunk *>(to + apart) = narrow_chunk<T>(plan.dtype, x[1]);
}

static bool goes_in_chunks(const KernelCall *call) {
    const Operand &x = call->operand[UNROTATED];
    bool fits =
        (x.dtype == XM_F32 || x.dtype == XM_BF16 || x.dtype == XM_F16) && x.layout.rank - 1 <= ROW_AXES;
    for (int i = 0; i < ROTARY_OPERANDS; i++)
        fits &= lies_in_packs(call->operand[i], in_a_chunk(x.dtype));
    return fits;
}

XStatus cuda_rotary(Queue queue, const KernelCall *call) {
    const Operand &x = call->operand[UNROTATED], &table = call->operand[COSINES];
    if (!goes_in_chunks(call))
        return launch(queue, x.dtype == XM_F64 ? pair_kernel<double> : pair_kernel<float>,
                      operand_count(&table), BLOCK, *call);
    RotaryPlan plan = {RowMap<ROTARY_OPERANDS>(call, x.layout.rank - 1),
                       LongDivisor(last_dim(&table, 1) / in_a_chunk(x.dtype)), last_dim(&table, 1)};
    for (int i = 0; i < ROTARY_OPERANDS; i++)
        plan.data[i] = call->operand[i].data;
    plan.dtype = x.dtype;
    plan.has_f32_tables = table.dtype == XM_F32;
    plan.are_neighbours = call->parameter[ROTARY_PAIRING] == XM_PAIRS;
    plan.sense = static_cast<float>(call->parameter[ROTARY_SENSE]);
    Grid grid = {divided_up(plan.rows.count * plan.threads_in_a_row.value, BLOCK), 1};
    return launch_grid(queue, x.dtype == XM_F32 ? chunk_kernel<float> : chunk_kernel<Half>, grid, plan);
}
