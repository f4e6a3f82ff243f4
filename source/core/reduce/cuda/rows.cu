/* Softmax, the norms and cross-entropy. Each is a program for one row, written once for both kinds. */
#include "core/cuda/deferred_error.cuh"
#include "core/reduce/cuda/moments.cuh"
#include "core/reduce/cuda/row.cuh"
#include "core/reduce/loss_parameters.h"

/* ---- programs ---- */

template <typename Row, typename Real = typename Row::Real> __device__ Real greatest(const Row &row) {
    return row.fold(
        Real{-INFINITY}, [](Real a, Real b) { return fmax(a, b); }, [](Real x) { return x; });
}

/* A row's greatest number, and its total of exp(x - most), which NaN reaches. */
template <typename Real> struct Exponentials {
    Real most, total;

    template <typename Row> __device__ Exponentials(const Row &row, Real greatest) : most(greatest) {
        total = row.fold(Real{0}, Plus(), [this](Real x) { return of(x); });
    }
    __device__ Real of(Real x) const {
        return exp_of_deficit(x - most);
    }
};

struct Softmax {
    template <typename Row, typename Real = typename Row::Real> __device__ void operator()(Row &row) const {
        bool logarithm = row.plan.parameter != 0;
        Real most = greatest(row);
        /* In f64, exp costs too much to take it twice. */
        if constexpr (std::is_same_v<Real, double>) {
            if (!logarithm && row.plan.holds_all) {
                row.change([=](Real x) { return exp_of_deficit(x - most); });
                Real scale = 1 / row.fold(Real{0}, Plus(), [](Real power) { return power; });
                return row.write([=](auto, Real power) { return power * scale; });
            }
        }
        Exponentials<Real> powers(row, most);
        if (logarithm) {
            Real log_total = log(powers.total);
            row.write([=](auto, Real x) { return x - most - log_total; });
        } else {
            Real scale = 1 / powers.total;
            row.write([=](auto, Real x) { return powers.of(x) * scale; });
        }
    }
};

template <typename Row, typename Real = typename Row::Real>
__device__ Moments<Real> moments_of(const Row &row) {
    auto share = static_cast<Real>(row.plan.share);
    Moments<Real> moments;
    bool needs_care = !moments.survey(row, share, static_cast<Real>(row.plan.parameter), row.plan.centres) &&
                      row.length > 0;
    if (row.any_beside(needs_care)) {
        Moments<Real> careful;
        careful.survey_with_care(row, share, static_cast<Real>(row.plan.root), row.plan.centres);
        if (needs_care)
            moments = careful;
    }
    return moments;
}

struct LayerNorm {
    template <typename Row, typename Real = typename Row::Real>
    __device__ void operator()(const Row &row) const {
        Moments<Real> moments = moments_of(row);
        if (row.plan.operand_count > BIAS)
            row.write(
                [&](auto, Real x, Real weight, Real bias) { return moments.standardized(x) * weight + bias; },
                WEIGHT, BIAS);
        else if (row.plan.operand_count > WEIGHT)
            row.write([&](auto, Real x, Real weight) { return moments.standardized(x) * weight; }, WEIGHT);
        else
            row.write([&](auto, Real x) { return moments.standardized(x); });
    }
};

struct SoftmaxBackward {
    template <typename Row, typename Real = typename Row::Real>
    __device__ void operator()(const Row &row) const {
        bool logarithm = row.plan.parameter != 0;
        row.expect(RESULT_GRADIENT);
        Real sum = row.fold(
            Real{0}, Plus(), [=](Real y, Real given) { return logarithm ? given : given * y; },
            RESULT_GRADIENT);
        if (logarithm)
            row.write([=](auto, Real y, Real given) { return given - exp_of_deficit(y) * sum; },
                      RESULT_GRADIENT);
        else
            row.write([=](auto, Real y, Real given) { return y * (given - sum); }, RESULT_GRADIENT);
    }
};

/* Takes from the gradient its part along the standardized row, and its mean if the row was centred. */
struct LayerNormBackward {
    template <typename Row, typename Real = typename Row::Real>
    __device__ void operator()(const Row &row) const {
        row.expect(RESULT_GRADIENT);
        Moments<Real> moments = moments_of(row);
        if (row.plan.operand_count > NORM_WEIGHT)
            project(row, moments, RESULT_GRADIENT, NORM_WEIGHT);
        else
            project(row, moments, RESULT_GRADIENT);
    }

    /* The gradient of the standardized row is the product of the operands. */
    template <typename Row, typename Real, typename... Operands>
    __device__ void project(const Row &row, Moments<Real> moments, Operands... operands) const {
        Pair<Real> sums = row.fold(
            Pair<Real>{0, 0}, Plus(),
            [&](Real x, auto... factors) {
                return Pair<Real>{(factors * ...), (factors * ...) * moments.standardized(x)};
            },
            operands...);
        auto share = static_cast<Real>(row.plan.share);
        Real mean = row.plan.centres ? sums.first * share : 0, along = sums.second * share;
        row.write(
            [&](auto, Real x, auto... factors) {
                return ((factors * ...) - mean - moments.standardized(x) * along) * moments.scale *
                       moments.unit;
            },
            operands...);
    }
};

/* The losses, or the logits' gradient. */
struct CrossEntropy {
    template <typename Row, typename Real = typename Row::Real>
    __device__ void operator()(const Row &row) const {
        bool is_backward = row.plan.operand_count > LOSS_GRADIENT;
        XDType label_dtype = row.plan.label_dtype;
        uint64_t label = load_u64(label_dtype, row.plan.data[LABELS], row.offset.at[LABELS]);
        bool is_class = label < static_cast<uint64_t>(row.plan.length);
        bool is_skipped = row.plan.skips && label == row.plan.skipped;
        if (!is_class && !is_skipped && row.leads())
            defer_error(row.plan.errors, {row.plan.rule, row.index, label, row.plan.length,
                                          scalar_is_signed_integer(label_dtype)});
        Real given = NAN; /* the loss's gradient, or the label's logit */
        if (is_class)
            given = is_backward ? row.at(LOSS_GRADIENT, 0) : row.at(SOURCE, static_cast<int64_t>(label));

        Exponentials<Real> powers(row, greatest(row));
        auto smoothing = static_cast<Real>(row.plan.parameter), share = static_cast<Real>(row.plan.share);
        if (is_backward) {
            Real scale = 1 / powers.total, even = smoothing * share, of_label = 1 - smoothing + even;
            return row.write([&](auto column, Real x) {
                Real target = column == static_cast<decltype(column)>(label) ? of_label : even;
                return is_skipped ? 0 : given * (powers.of(x) * scale - target);
            });
        }
        Real deficit = powers.most - given;
        if (smoothing > 0) {
            Real mean = row.fold(Real{0}, Plus(), [&](Real x) { return (powers.most - x) * share; });
            deficit = (1 - smoothing) * deficit + smoothing * mean;
        }
        if (row.leads())
            row.put(0, is_skipped ? 0 : deficit + log(powers.total));
    }
};

/* ---- running a program ---- */

template <typename Row, typename Program>
static __global__ void __launch_bounds__(LARGEST_BLOCK) row_kernel(const __grid_constant__ RowPlan plan) {
    await_earlier_kernels();
    Row row(plan);
    Program()(row);
}

using RowKernel = void (*)(RowPlan);

struct RowKernels {
    RowKernel chunked_half, chunked_f32, chunked_f64, strided_f32, strided_f64;
};

template <typename Program>
constexpr RowKernels KERNELS_OF = {
    row_kernel<ChunkedRow<Half>, Program>, row_kernel<ChunkedRow<float>, Program>,
    row_kernel<ChunkedRow<double>, Program>, row_kernel<StridedRow<float>, Program>,
    row_kernel<StridedRow<double>, Program>};

/* How a row is shared out: in `items` of one slot each, to a team of at least `least`. */
struct Sharing {
    int64_t items;
    size_t item_bytes;
    int least, gap;
};

/* What a kernel can have beyond the usual. */
struct Room {
    size_t shared_bytes;
    bool has_clusters;
};

/* Any kernel may have 48 KiB, of which its static arrays take up to 25. */
constexpr size_t USUAL_SHARED_BYTES = 22 * KIB;

static XStatus make_room(const void *kernel, Room *room) {
    int device, most;
    cudaFuncAttributes attributes;
    TRY(cuda_check(cudaGetDevice(&device), "asking for the device"));
    TRY(cuda_check(cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin, device),
                   "asking for the size of shared memory"));
    TRY(cuda_check(cudaFuncGetAttributes(&attributes, kernel), "asking about a kernel"));
    most -= static_cast<int>(attributes.sharedSizeBytes);
    *room = {static_cast<size_t>(most), attributes.ptxVersion >= 90};
    if (attributes.maxDynamicSharedSizeBytes == most)
        return XM_OK;
    return cuda_check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most),
                      "allowing a kernel more shared memory");
}

/* Small blocks hide each other's waits for memory, and their threads hold some 128 bytes each. Threads of a
 * large one hold twice that, or registers would run out before shared memory does. A row that no block can
 * hold is spread over a cluster. */
static XStatus launch_rows(Queue queue, const KernelCall *call, RowKernel kernel, Sharing sharing) {
    constexpr int LARGEST_CLUSTER = 8;
    constexpr int64_t SMALLEST_BLOCK = 128, SMALL_BLOCK_BYTES = 32 * KIB, CLUSTERED_BLOCK_BYTES = 64 * KIB;
    const Operand &source = call->operand[SOURCE];
    int64_t row_bytes = sharing.items * static_cast<int64_t>(sharing.item_bytes);
    int64_t held_bytes = row_bytes * sharing.gap;
    Room room = {USUAL_SHARED_BYTES, false};
    if (static_cast<size_t>(held_bytes) > room.shared_bytes)
        TRY(make_room(reinterpret_cast<const void *>(kernel), &room));

    bool spreads = room.has_clusters && static_cast<size_t>(held_bytes) > room.shared_bytes;
    int cluster =
        spreads ? power_of_two(divided_up(held_bytes, CLUSTERED_BLOCK_BYTES), 1, LARGEST_CLUSTER) : 1;
    int64_t thread_bytes = held_bytes / cluster > SMALL_BLOCK_BYTES ? 256 : 128;
    int size = power_of_two(divided_up(row_bytes, cluster * thread_bytes), sharing.least,
                            LARGEST_BLOCK / sharing.gap);
    int threads = static_cast<int>(greater(size * sharing.gap, SMALLEST_BLOCK));
    size_t slot_bytes = static_cast<size_t>(threads) * sharing.item_bytes;
    auto needed = static_cast<size_t>(divided_up(sharing.items, size * cluster));
    size_t slots = min_size(needed, room.shared_bytes / slot_bytes);

    RowPlan plan = {RowMap<REDUCE_OPERANDS>(call, source.layout.rank - 1),
                    Teams(size, sharing.gap, threads),
                    static_cast<int>(floor_log2(static_cast<size_t>(cluster))),
                    static_cast<int>(slots),
                    slots == needed,
                    last_dim(&source, 1),
                    source.dtype};
    for (size_t i = 0; i < call->operand_count; i++) {
        plan.data[i] = call->operand[i].data;
        plan.is_wider[i] = call->operand[i].dtype == XM_F32 && source.dtype != XM_F32;
        plan.stride[i] = last_stride(&call->operand[i], 1);
    }
    plan.parameter = call->parameter[0];
    plan.root = sqrt(plan.parameter);
    plan.centres = call->parameter[NORM_CENTRES] != 0;
    plan.skips = call->parameter[LOSS_SKIPS] != 0;
    plan.skipped = call->seed;
    plan.share = 1 / static_cast<double>(plan.length);
    plan.operand_count = call->operand_count;
    plan.label_dtype = call->rule ? call->operand[LABELS].dtype : 0;
    plan.rule = call->rule;
    plan.errors = call->errors;
    Grid grid = {divided_up(plan.rows.count, plan.teams.in_a_block) * cluster, 1, threads, slots * slot_bytes,
                 cluster};
    return launch_grid(queue, kernel, grid, plan);
}

static Sharing share_chunks(const Operand &source) {
    int n = in_a_chunk(source.dtype);
    int64_t chunks = last_dim(&source, 1) / n;
    /* A team's accesses should cover whole sectors. */
    return {chunks, sizeof(Chunk), lies_in_packs(source, n) ? power_of_two(chunks / 2, 1, 4) : n, 1};
}

static Sharing share_numbers(const Operand &source) {
    int64_t length = last_dim(&source, 1);
    size_t wide_bytes = xm_dtype_size(scalar_wide(source.dtype));
    int gap =
        last_stride(&source, 2) < last_stride(&source, 1) ? power_of_two(last_dim(&source, 2), 1, WARP) : 1;
    /* Fewer long rows lie abreast, so that they can be held, but still a sector's worth. */
    while (static_cast<size_t>(gap * length) * wide_bytes > 512 * KIB && gap > 2 * in_a_chunk(source.dtype))
        gap /= 2;
    return {length, wide_bytes, power_of_two(length / 4, 1, greater(8 / gap, 1)), gap};
}

/* The program takes the operands from `first` to before `end` along the row. */
static XStatus run_program(Queue queue, const KernelCall *call, const RowKernels &kernels, size_t first,
                           size_t end) {
    const Operand &source = call->operand[SOURCE];
    bool is_f64 = source.dtype == XM_F64;
    bool in_chunks = last_dim(&source, 1) <= INT32_MAX && xm_dtype_size(source.dtype) >= sizeof(Half);
    for (size_t i = first; i < end; i++)
        in_chunks &= last_stride(&call->operand[i], 1) == 1;
    if (!in_chunks)
        return launch_rows(queue, call, is_f64 ? kernels.strided_f64 : kernels.strided_f32,
                           share_numbers(source));
    RowKernel narrower = source.dtype == XM_F32 ? kernels.chunked_f32 : kernels.chunked_half;
    return launch_rows(queue, call, is_f64 ? kernels.chunked_f64 : narrower, share_chunks(source));
}

XStatus cuda_softmax(Queue queue, const KernelCall *call) {
    return run_program(queue, call, KERNELS_OF<Softmax>, RESULT, SOURCE + 1);
}

XStatus cuda_layer_norm(Queue queue, const KernelCall *call) {
    return run_program(queue, call, KERNELS_OF<LayerNorm>, RESULT, call->operand_count);
}

XStatus cuda_cross_entropy(Queue queue, const KernelCall *call) {
    return run_program(queue, call, KERNELS_OF<CrossEntropy>, SOURCE, SOURCE + 1);
}

XStatus cuda_cross_entropy_backward(Queue queue, const KernelCall *call) {
    return run_program(queue, call, KERNELS_OF<CrossEntropy>, RESULT, SOURCE + 1);
}

XStatus cuda_softmax_backward(Queue queue, const KernelCall *call) {
    return run_program(queue, call, KERNELS_OF<SoftmaxBackward>, RESULT, call->operand_count);
}

XStatus cuda_layer_norm_backward(Queue queue, const KernelCall *call) {
    return run_program(queue, call, KERNELS_OF<LayerNormBackward>, RESULT, call->operand_count);
}
