/* A block takes a tile, in chunks as far as it can and the rest a number at a time. Each kernel is a program
 * for one number of every role, written once for flat and for strided tables. */
#include "core/cuda/chunk.cuh"
#include "core/optimize/steps.h"

/* ---- programs ---- */

/* What a kernel gets in place of the call, which would be twice as large with the table. */
struct Plan {
    Table table;
    double f64[MAX_PARAMETERS];
    float f32[MAX_PARAMETERS];
    double *sums;
    uint64_t seed;
};

struct Operands {
    Operand of[MOST_ROLES];
};

template <int COUNT, void in_f32(float *, const float *), void in_f64(double *, const double *)> struct Step {
    static constexpr int ROLES = COUNT;
    static constexpr bool WRITES = true, RESCALES = COUNT == 1;
    const Plan &plan;
    double factor = RESCALES ? plan.sums[FACTOR] : 0;
    float narrow_factor = static_cast<float>(factor);

    __device__ bool is_idle() const {
        return RESCALES && factor == 1;
    }
    __device__ void operator()(float *x) const {
        in_f32(x, RESCALES ? &narrow_factor : plan.f32);
    }
    __device__ void operator()(double *x) const {
        in_f64(x, RESCALES ? &factor : plan.f64);
    }
    __device__ bool finish(Tile) const {
        return true;
    }
};

/* All threads get the same bits. */
static __device__ double sum_over_block(double value) {
    __shared__ double of_warp[BLOCK / WARP];
    for (int distance = 1; distance < WARP; distance *= 2)
        value += __shfl_xor_sync(WHOLE_WARP, value, distance);
    __syncthreads();
    if (threadIdx.x % WARP == 0)
        of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    value = of_warp[0];
    for (int warp = 1; warp < BLOCK / WARP; warp++)
        value += of_warp[warp];
    return value;
}

struct SumSquares {
    static constexpr int ROLES = 1;
    static constexpr bool WRITES = false;
    const Plan &plan;
    double sum = 0, scale = 1;

    __device__ bool is_idle() const {
        return false;
    }
    __device__ void operator()(const double *x) {
        sum += (*x * scale) * (*x * scale);
    }
    __device__ void operator()(const float *x) {
        sum += static_cast<double>(*x) * *x;
    }
    /* False if the tile is to be run again. */
    __device__ bool finish(Tile tile) {
        double squares = sum_over_block(sum);
        sum = 0;
        if (tile.entry->dtype == XM_F64 && scale == 1 && (scale = scale_for_squares(squares)) != 1)
            return false;
        if (threadIdx.x == 0)
            plan.sums[FIRST_SUM + tile.number] = scale == 1 ? sqrt(squares) : sqrt(squares) / scale;
        scale = 1;
        return true;
    }
};

/* ---- tiles ---- */

/* Runs the program on one number of every role, the index-th of an entry of a narrow dtype. */
template <typename Program>
__device__ void run_narrow(Program &program, const TableEntry &entry, XDType dtype, int64_t index, float *x) {
    if constexpr (Program::ROLES > GRADIENT) {
        uint32_t noise = step_noise(noise_counter(program.plan.seed, &entry, index), x[VALUE], x[GRADIENT]);
        program(x);
        x[VALUE] = round_stochastically(precision_of(dtype), x[VALUE], noise);
    } else {
        program(x);
    }
}

/* One thread's numbers of all roles, from the `first` on. */
template <typename T, typename Program> struct Chunks {
    static constexpr int N = IN_A_CHUNK<T>, ROLES = Program::ROLES;
    Chunk stored[MEAN];
    Numbers<T> numbers[MOST_ROLES];

    static __device__ Chunk *stored_at(const TableEntry &entry, int role, int64_t first) {
        return reinterpret_cast<Chunk *>(reinterpret_cast<T *>(entry.data[role]) + first);
    }
    static __device__ Numbers<T> *average_at(const TableEntry &entry, int role, int64_t first) {
        return reinterpret_cast<Numbers<T> *>(reinterpret_cast<Wide<T> *>(entry.data[role]) + first);
    }

    __device__ void load(const TableEntry &entry, int64_t first) {
#pragma unroll
        for (int role = 0; role < ROLES; role++) {
            if (role < MEAN)
                stored[role] = *stored_at(entry, role, first);
            else
                numbers[role] = *average_at(entry, role, first);
        }
    }

    __device__ void run(Program &program, const TableEntry &entry, XDType dtype, int64_t first) {
#pragma unroll
        for (int role = 0; role < ROLES && role < MEAN; role++)
            numbers[role] = widen_chunk<T>(dtype, stored[role]);
#pragma unroll
        for (int k = 0; k < N; k++) {
            Wide<T> x[MOST_ROLES];
            for (int role = 0; role < ROLES; role++)
                x[role] = numbers[role].at[k];
            if constexpr (std::is_same_v<T, Half>)
                run_narrow(program, entry, dtype, first + k, x);
            else
                program(x);
            for (int role = 0; role < ROLES; role++)
                numbers[role].at[k] = x[role];
        }
        if constexpr (Program::WRITES) {
            *stored_at(entry, VALUE, first) = narrow_chunk<T>(dtype, numbers[VALUE]);
#pragma unroll
            for (int role = MEAN; role < ROLES; role++)
                *average_at(entry, role, first) = numbers[role];
        }
    }
};

/* Returns where the whole chunks end. A thread has 64 bytes under way, or nearly. */
template <typename T, XDType DTYPE, typename Program>
__device__ int64_t run_chunks(Program &program, Tile tile) {
    constexpr int N = IN_A_CHUNK<T>, AT_ONCE = MOST_ROLES / Program::ROLES;
    int count = static_cast<int>(tile.end - tile.begin) / N;
#pragma unroll 1
    for (int chunk = static_cast<int>(threadIdx.x); chunk < count; chunk += AT_ONCE * BLOCK) {
        Chunks<T, Program> held[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            if (chunk + i * BLOCK < count)
                held[i].load(*tile.entry, tile.begin + (chunk + i * BLOCK) * N);
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            if (chunk + i * BLOCK < count)
                held[i].run(program, *tile.entry, DTYPE, tile.begin + (chunk + i * BLOCK) * N);
    }
    return tile.begin + count * N;
}

/* `strided` is null for a flat table. */
template <typename Real, typename Program>
__device__ void run_numbers(Program &program, Tile tile, const Operand *strided) {
    const TableEntry &entry = *tile.entry;
    bool is_wide = sizeof(Real) == sizeof(double) || entry.dtype == XM_F32;
#pragma unroll 1
    for (int64_t i = tile.begin + threadIdx.x; i < tile.end; i += BLOCK) {
        Real x[MOST_ROLES];
        Real *data[MOST_ROLES];
        int64_t offset[MOST_ROLES];
#pragma unroll
        for (int role = 0; role < Program::ROLES; role++) {
            data[role] = reinterpret_cast<Real *>(strided ? strided[role].data : entry.data[role]);
            offset[role] = strided ? operand_offset(&strided[role], i) : i;
            if (role == GRADIENT && strided && strided[role].entries >= 0)
                x[role] = static_cast<Real>(sparse_number(&strided[role], entry.components, offset[role]));
            else if (role >= MEAN || is_wide)
                x[role] = data[role][offset[role]];
            else
                x[role] = load_any(entry.dtype, data[role], offset[role]);
        }
        if (is_wide)
            program(x);
        else if constexpr (std::is_same_v<Real, float>)
            run_narrow(program, entry, entry.dtype, i, x);
#pragma unroll
        for (int role = 0; role < Program::ROLES; role++) {
            if (!Program::WRITES || role == GRADIENT)
                continue;
            if (role >= MEAN || is_wide)
                data[role][offset[role]] = x[role];
            else
                store_any(entry.dtype, data[role], offset[role], static_cast<float>(x[role]));
        }
    }
}

template <typename Program> __device__ int64_t run_whole_chunks(Program &program, Tile tile) {
    XDType dtype = tile.entry->dtype;
    for (int role = 0; role < Program::ROLES; role++)
        if (!starts_chunk(tile.entry->data[role]))
            return tile.begin;
    if (dtype == XM_F32)
        return run_chunks<float, XM_F32>(program, tile);
    if (dtype == XM_F64)
        return run_chunks<double, XM_F64>(program, tile);
    if (dtype == XM_BF16)
        return run_chunks<Half, XM_BF16>(program, tile);
    return dtype == XM_F16 ? run_chunks<Half, XM_F16>(program, tile) : tile.begin;
}

template <typename Program> __device__ void run_table(const Plan &plan, const Operand *strided) {
    Program program{plan};
    if (program.is_idle())
        return;
    for (int64_t index = blockIdx.x; index < tiles_in(&plan.table);) {
        Tile tile = tile_at(&plan.table, index);
        if (!strided)
            tile.begin = run_whole_chunks(program, tile);
        if (tile.entry->dtype == XM_F64)
            run_numbers<double>(program, tile, strided);
        else
            run_numbers<float>(program, tile, strided);
        if (program.finish(tile))
            index += gridDim.x;
    }
}

/* ---- kernels ---- */

template <typename Program>
static __global__ void __launch_bounds__(BLOCK, 4) flat_kernel(const __grid_constant__ Plan plan) {
    await_earlier_kernels();
    run_table<Program>(plan, nullptr);
}

template <typename Program>
static __global__ void __launch_bounds__(BLOCK)
    strided_kernel(const __grid_constant__ Plan plan, const __grid_constant__ Operands operands) {
    await_earlier_kernels();
    run_table<Program>(plan, operands.of);
}

template <typename Program> static XStatus run_program(Queue queue, const KernelCall *call) {
    Plan plan = {*call->table};
    for (int k = 0; k < MAX_PARAMETERS; k++)
        plan.f32[k] = static_cast<float>(plan.f64[k] = call->parameter[k]);
    plan.sums = Program::ROLES == 1 ? sums_of(call) : nullptr;
    plan.seed = call->seed;
    if (!plan.table.is_strided)
        return launch(queue, flat_kernel<Program>, tiles_in(&plan.table), 1, plan);
    Operands operands = {};
    memcpy(operands.of, call->operand, Program::ROLES * sizeof(Operand));
    return launch(queue, strided_kernel<Program>, tiles_in(&plan.table), 1, plan, operands);
}

#define DEFINE_KERNEL(name, roles)                                            \
    XStatus cuda_##name(Queue queue, const KernelCall *call) {                \
        return run_program<Step<roles, name##_f32, name##_f64>>(queue, call); \
    }

STEPS(DEFINE_KERNEL)

XStatus cuda_sum_squares(Queue queue, const KernelCall *call) {
    return run_program<SumSquares>(queue, call);
}

static __device__ double squares_of_tiles(const double *norms, int64_t length, double scale) {
    double squares = 0;
#pragma unroll 16
    for (int64_t i = FIRST_SUM + threadIdx.x; i < length; i += BLOCK)
        squares += (norms[i] * scale) * (norms[i] * scale);
    return sum_over_block(squares);
}

static __global__ void total_norm_kernel(CALL_PARAMETER, int64_t length) {
    await_earlier_kernels();
    const KernelCall &call = descriptor;
    double squares = squares_of_tiles(sums_of(&call), length, 1);
    double scale = scale_for_squares(squares);
    if (scale != 1)
        squares = squares_of_tiles(sums_of(&call), length, scale);
    if (threadIdx.x == 0)
        deliver_norm(&call, sqrt(squares) / scale);
}

XStatus cuda_total_norm(Queue queue, const KernelCall *call) {
    return launch(queue, total_norm_kernel, 1, 1, *call, operand_count(&call->operand[1]));
}
