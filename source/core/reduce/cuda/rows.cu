/* Softmax, layer norm and cross-entropy. Each is a program for one row, written once for both kinds of row. */
#include <algorithm>

#include "core/cuda/mistake.cuh"
#include "core/reduce/cuda/row.cuh"

/* ---- programs ---- */

struct Plus {
    template <typename T> __device__ T operator()(T a, T b) const {
        return a + b;
    }
};

/* Good to a few roundings of the row's greatest term, which is 1. */
static __device__ float exp_of_deficit(float x) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x * static_cast<float>(M_LOG2E)));
    return power;
}

static __device__ double exp_of_deficit(double x) {
    return exp(x);
}

/* A row's greatest number, and its total of exp(x - most), which NaN reaches. */
template <typename Real> struct Exponentials {
    Real most, total;

    template <typename Row> __device__ explicit Exponentials(const Row &row) {
        most = row.fold(Real{-INFINITY}, [](Real a, Real b) { return fmax(a, b); }, [](Real x) { return x; });
        total = row.fold(Real{0}, Plus(), [this](Real x) { return of(x); });
    }
    __device__ Real of(Real x) const {
        return exp_of_deficit(x - most);
    }
};

struct Softmax {
    bool logarithm;

    template <typename Row, typename Real = typename Row::Real> __device__ void operator()(const Row &row) const {
        Exponentials<Real> powers(row);
        if (logarithm) {
            Real log_total = log(powers.total);
            row.write([&](auto, Real x) { return x - powers.most - log_total; });
        } else {
            Real scale = 1 / powers.total;
            row.write([&](auto, Real x) { return powers.of(x) * scale; });
        }
    }
};

/* The second pass also finds what the first one's mean was off by. */
template <typename Real> struct Moments {
    Real rough_mean, rest, scale;

    struct Sums {
        Real distances, squares;
        __device__ Sums operator+(Sums other) const {
            return {distances + other.distances, squares + other.squares};
        }
    };

    template <typename Row> __device__ Moments(const Row &row, Real share, Real epsilon) {
        rough_mean = row.fold(Real{0}, Plus(), [](Real x) { return x; }) * share;
        Sums sums = row.fold(Sums{0, 0}, Plus(), [this](Real x) { return Sums{x - rough_mean, (x - rough_mean) * (x - rough_mean)}; });
        rest = sums.distances * share;
        scale = rsqrt(fmax(sums.squares * share - rest * rest, Real{0}) + epsilon);
    }
    __device__ Real standardized(Real x) const {
        return (x - rough_mean - rest) * scale;
    }
};

struct LayerNorm {
    double share, epsilon; /* the first is 1 / length */
    bool is_affine;

    template <typename Row, typename Real = typename Row::Real> __device__ void operator()(const Row &row) const {
        Moments<Real> moments(row, static_cast<Real>(share), static_cast<Real>(epsilon));
        if (is_affine)
            row.write([&](auto, Real x, Real weight, Real bias) { return moments.standardized(x) * weight + bias; }, WEIGHT, BIAS);
        else
            row.write([&](auto, Real x) { return moments.standardized(x); });
    }
};

/* The losses, or the logits' gradient. */
struct CrossEntropy {
    bool is_backward;
    XDType label_dtype;
    const Rule *rule;
    MistakeRecord *mistakes;

    template <typename Row, typename Real = typename Row::Real> __device__ void operator()(const Row &row) const {
        uint64_t label = load_u64(label_dtype, row.plan.data[LABELS], row.offset.at[LABELS]);
        bool is_class = label < static_cast<uint64_t>(row.plan.length);
        if (!is_class && row.leads())
            leave_mistake(mistakes, {rule, row.index, label, row.plan.length, lane_is_signed_integer(label_dtype)});
        Real given = NAN; /* the loss's gradient, or the label's logit */
        if (is_class)
            given = is_backward ? row.at(LOSS_GRADIENT, 0) : row.at(SOURCE, static_cast<int64_t>(label));

        Exponentials<Real> powers(row);
        if (is_backward) {
            Real scale = 1 / powers.total;
            row.write([&](auto column, Real x) {
                return given * (powers.of(x) * scale - (column == static_cast<decltype(column)>(label) ? 1 : 0));
            });
        } else if (row.leads()) {
            row.put(0, powers.most - given + log(powers.total));
        }
    }
};

/* ---- running a program ---- */

template <typename Program> struct RowLaunch {
    RowPlan plan;
    Program program;
};

template <typename Row, typename Program>
static __global__ void __launch_bounds__(LARGEST_BLOCK) row_kernel(const __grid_constant__ RowLaunch<Program> launch) {
    launch.program(Row(launch.plan));
}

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

constexpr size_t USUAL_SHARED_BYTES = 32 * KIB; /* which any kernel may have beside its static ones */

static XStatus make_room(const void *kernel, Room *room) {
    int device, most;
    cudaFuncAttributes attributes;
    TRY(cuda_check(cudaGetDevice(&device), "asking for the device"));
    TRY(cuda_check(cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin, device), "asking for the size of shared memory"));
    TRY(cuda_check(cudaFuncGetAttributes(&attributes, kernel), "asking about a kernel"));
    most -= static_cast<int>(attributes.sharedSizeBytes);
    *room = {static_cast<size_t>(most), attributes.ptxVersion >= 90};
    if (attributes.maxDynamicSharedSizeBytes == most)
        return XM_OK;
    return cuda_check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most), "allowing a kernel more shared memory");
}

/* A thread holds some 128 bytes. A long row is spread over a cluster, so that several blocks share a
 * multiprocessor and one computes while another waits for memory. */
template <typename Row, typename Program>
static XStatus launch_rows(Queue queue, const KernelCall *call, Program program, Sharing sharing) {
    constexpr int LARGEST_CLUSTER = 8;
    int64_t THREAD_BYTES = knob("K_THREAD", 128), BLOCK_BYTES = knob("K_BLOCK", 64 * 1024), SMALLEST_BLOCK = knob("K_SMALL", 128);
    auto kernel = row_kernel<Row, Program>;
    const Operand &source = call->operand[SOURCE];
    int64_t row_bytes = sharing.items * static_cast<int64_t>(sharing.item_bytes);
    Room room = {USUAL_SHARED_BYTES, false};
    if (static_cast<size_t>(row_bytes * sharing.gap) > room.shared_bytes)
        TRY(make_room(reinterpret_cast<const void *>(kernel), &room));

    int cluster = power_of_two(divided_up(row_bytes * sharing.gap, BLOCK_BYTES), 1, room.has_clusters ? LARGEST_CLUSTER : 1);
    int size = power_of_two(divided_up(row_bytes, cluster * THREAD_BYTES), sharing.least, LARGEST_BLOCK / sharing.gap);
    int threads = std::max(size * sharing.gap, static_cast<int>(SMALLEST_BLOCK));
    size_t slot_bytes = static_cast<size_t>(threads) * sharing.item_bytes;
    size_t slots = min_size(static_cast<size_t>(divided_up(sharing.items, size * cluster)), room.shared_bytes / slot_bytes);

    RowPlan plan = {RowMap<MAX_OPERANDS>(call, source.layout.rank - 1),
                    Teams(size, sharing.gap, threads),
                    static_cast<int>(floor_log2(static_cast<size_t>(cluster))),
                    static_cast<int>(slots),
                    last_dim(&source, 1),
                    source.dtype};
    for (size_t i = 0; i < call->operand_count; i++) {
        plan.data[i] = call->operand[i].data;
        plan.stride[i] = last_stride(&call->operand[i], 1);
    }
    Grid grid = {divided_up(plan.rows.count, plan.teams.in_a_block) * cluster, 1, threads, slots * slot_bytes, cluster};
    return launch_grid(queue, kernel, grid, RowLaunch<Program>{plan, program});
}

template <typename T, typename Program> static XStatus run_chunked(Queue queue, const KernelCall *call, Program program) {
    constexpr int N = IN_A_CHUNK<T>;
    int64_t chunks = last_dim(&call->operand[SOURCE], 1) / N;
    /* A team's accesses should cover whole sectors. */
    int least = lies_in_packs(call->operand[SOURCE], N) ? power_of_two(chunks / 2, 1, knob("K_RLEAST", 2)) : N;
    return launch_rows<ChunkedRow<T>>(queue, call, program, {chunks, sizeof(Chunk), least, 1});
}

template <typename W, typename Program> static XStatus run_strided(Queue queue, const KernelCall *call, Program program) {
    const Operand &source = call->operand[SOURCE];
    int64_t length = last_dim(&source, 1);
    int gap = last_stride(&source, 2) < last_stride(&source, 1) ? power_of_two(last_dim(&source, 2), 1, knob("K_GAP", WARP)) : 1;
    /* Fewer long rows lie abreast, so that they can be held, but still a sector's worth. */
    while (static_cast<size_t>(gap * length) * sizeof(W) > 512 * KIB && static_cast<size_t>(gap) * xm_dtype_size(source.dtype) > 32)
        gap /= 2;
    return launch_rows<StridedRow<W>>(queue, call, program, {length, sizeof(W), power_of_two(length / 4, 1, std::max(8 / gap, 1)), gap});
}

/* The program takes the operands from `first` to before `end` along the row. */
template <typename Program> static XStatus run_program(Queue queue, const KernelCall *call, Program program, size_t first, size_t end) {
    const Operand &source = call->operand[SOURCE];
    bool adjacent = last_dim(&source, 1) <= INT32_MAX;
    for (size_t i = first; i < end; i++)
        adjacent &= last_stride(&call->operand[i], 1) == 1;
    if (source.dtype == XM_F64)
        return adjacent ? run_chunked<double>(queue, call, program) : run_strided<double>(queue, call, program);
    if (adjacent && source.dtype == XM_F32)
        return run_chunked<float>(queue, call, program);
    if (adjacent && (source.dtype == XM_F16 || source.dtype == XM_BF16))
        return run_chunked<Half>(queue, call, program);
    return run_strided<float>(queue, call, program);
}

XStatus cuda_softmax(Queue queue, const KernelCall *call) {
    return run_program(queue, call, Softmax{call->parameter[0] != 0}, RESULT, SOURCE + 1);
}

XStatus cuda_layer_norm(Queue queue, const KernelCall *call) {
    double share = 1 / static_cast<double>(last_dim(&call->operand[SOURCE], 1));
    return run_program(queue, call, LayerNorm{share, call->parameter[0], call->operand_count > WEIGHT}, RESULT, call->operand_count);
}

XStatus cuda_cross_entropy(Queue queue, const KernelCall *call) {
    return run_program(queue, call, CrossEntropy{false, call->operand[LABELS].dtype, call->rule, call->mistakes}, SOURCE, SOURCE + 1);
}

XStatus cuda_cross_entropy_backward(Queue queue, const KernelCall *call) {
    return run_program(queue, call, CrossEntropy{true, call->operand[LABELS].dtype, call->rule, call->mistakes}, RESULT, SOURCE + 1);
}
