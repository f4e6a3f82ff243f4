/* Running sums. A team of up to a warp takes a stretch of a row, in steps of a few numbers for each member.
 * Neighbouring teams have neighbouring rows, so teams of one read together where rows lie side by side. */
#include "core/reduce/cuda/teams.cuh"
#include "core/reduce/scan.h"

constexpr int ITEMS = 8; /* of a member, in a step. They lie a team apart. */
constexpr int SCAN_OPERANDS = CARRIES + 1;

struct ScanPlan {
    RowMap<SCAN_OPERANDS> rows;
    LongDivisor row_count;
    Teams teams;
    int64_t length, stretch;
    bool writes_rows; /* or else one sum for each stretch */
    XDType dtype;
    char *data[SCAN_OPERANDS];
    int64_t stride[SCAN_OPERANDS]; /* along the row */
};

/* Calls `use` with a dtype that adds up as Sum, as a constant, so that no load waits behind a branch. */
template <typename Sum, typename Use>
static __device__ __forceinline__ void with_constant(XDType dtype, Use use) {
#define DTYPE_CASE(SCALAR, bytes)                                                               \
    case SCALAR:                                                                                \
        if constexpr ((SCALAR) <= XM_F64 && ((SCALAR) > XM_U64) == std::is_same_v<Sum, double>) \
            use(std::integral_constant<XDType, SCALAR>());                                      \
        return;
    switch (dtype) { SCALAR_TYPES(DTYPE_CASE) }
#undef DTYPE_CASE
}

/* A member's columns in one step. Those from `end` on read as 0, and are not written. */
template <typename Sum> struct ScanStep {
    const ScanPlan &plan;
    int64_t first, end;
    Sum items[ITEMS];

    __device__ int64_t column(int i) const {
        return first + i * plan.teams.size;
    }

    __device__ void fetch(int64_t row) {
        with_constant<Sum>(plan.dtype, [&](auto dtype) {
#pragma unroll
            for (int i = 0; i < ITEMS; i++) {
                int64_t place = row + lesser(column(i), plan.length - 1) * plan.stride[SOURCE];
                if constexpr (std::is_same_v<Sum, double>)
                    items[i] = load_f64(decltype(dtype)::value, plan.data[SOURCE], place);
                else
                    items[i] = load_u64(decltype(dtype)::value, plan.data[SOURCE], place);
            }
        });
#pragma unroll
        for (int i = 0; i < ITEMS; i++)
            items[i] = column(i) < end ? items[i] : 0;
    }

    /* Makes them the running sums that follow `carry`, and gives the team's last. The whole warp calls it. */
    __device__ Sum scan(Sum carry) {
        int size = plan.teams.size;
#pragma unroll 1
        for (int distance = 1; distance < size; distance *= 2) {
#pragma unroll
            for (Sum &item : items) {
                Sum earlier = __shfl_up_sync(WHOLE_WARP, item, static_cast<unsigned>(distance), size);
                item += plan.teams.member() >= distance ? earlier : 0;
            }
        }
#pragma unroll
        for (Sum &item : items) {
            item += carry;
            carry = size > 1 ? __shfl_sync(WHOLE_WARP, item, size - 1, size) : item;
        }
        return carry;
    }

    __device__ void write(int64_t row) const {
        auto write_as = [&](auto dtype) {
#pragma unroll
            for (int i = 0; i < ITEMS; i++) {
                int64_t place = row + column(i) * plan.stride[RESULT];
                if (column(i) >= end)
                    continue;
                if constexpr (std::is_same_v<Sum, double>)
                    store_f64(decltype(dtype)::value, plan.data[RESULT], place, items[i]);
                else
                    store_u64(XM_U64, plan.data[RESULT], place, items[i]);
            }
        };
        with_constant<Sum>(std::is_same_v<Sum, double> ? plan.dtype : XDType{XM_U64}, write_as);
    }
};

/* A team past the last stretch has no columns, but takes every step, as its warp shuffles together. */
template <typename Sum>
static __global__ void __launch_bounds__(BLOCK) scan_kernel(const __grid_constant__ ScanPlan plan) {
    await_earlier_kernels();
    int64_t team = grid_thread() >> plan.teams.size_bits;
    int64_t stretch = plan.row_count.quotient(team);
    Pack<int64_t, SCAN_OPERANDS> row = plan.rows.offsets(team - stretch * plan.rows.count);
    int64_t first = stretch * plan.stretch, end = lesser(first + plan.stretch, plan.length);
    auto of_stretch = [&](int operand, int64_t index) {
        return reinterpret_cast<Sum *>(plan.data[operand]) + row.at[operand] + index * plan.stride[operand];
    };
    Sum sum = plan.writes_rows && stretch > 0 && first < end ? *of_stretch(CARRIES, stretch - 1) : 0;
    for (int64_t done = 0; done < plan.stretch; done += ITEMS * plan.teams.size) {
        ScanStep<Sum> step = {plan, first + done + plan.teams.member(), end};
        step.fetch(row.at[SOURCE]);
        if (plan.writes_rows) {
            sum = step.scan(sum);
            step.write(row.at[RESULT]);
        } else {
            for (Sum item : step.items)
                sum += item;
        }
    }
    if (plan.writes_rows)
        return;
    sum = plan.teams.within_warp(sum, plan.teams.size, [](Sum a, Sum b) { return a + b; });
    if (plan.teams.member() == 0 && first < end)
        *of_stretch(RESULT, stretch) = sum;
}

static XStatus launch_scan(Queue queue, const KernelCall *asked) {
    KernelCall copy;
    const KernelCall *call = running_forward(asked, &copy);
    const Operand &source = call->operand[SOURCE];
    auto stretch = static_cast<int64_t>(call->seed);
    bool is_along = last_stride(&asked->operand[RESULT], 1) < FEWEST_ROWS_ABREAST;
    ScanPlan plan = {RowMap<SCAN_OPERANDS>(call, source.layout.rank - 1),
                     LongDivisor(row_count(&source)),
                     Teams(is_along ? power_of_two(divided_up(stretch, ITEMS / 2), 1, WARP) : 1, 1),
                     last_dim(&source, 1),
                     stretch,
                     call->id == KERNEL_CUMSUM,
                     source.dtype};
    for (size_t i = 0; i < call->operand_count; i++) {
        plan.data[i] = call->operand[i].data;
        plan.stride[i] = last_stride(&call->operand[i], 1);
    }
    Grid grid = {divided_up(plan.rows.count * divided_up(plan.length, stretch), plan.teams.in_a_block), 1};
    return launch_grid(queue, scalar_is_float(source.dtype) ? scan_kernel<double> : scan_kernel<uint64_t>,
                       grid, plan);
}

XStatus cuda_stretch_sums(Queue queue, const KernelCall *call) {
    return launch_scan(queue, call);
}

XStatus cuda_cumsum(Queue queue, const KernelCall *call) {
    return launch_scan(queue, call);
}
