/* Adding at indices, as scatter.h describes. No two threads meet in an element. */
#include "core/cuda/deferred_error.cuh"
#include "core/cuda/pack.cuh"
#include "core/index/scatter.h"

static __global__ void find_targets_kernel(CALL_PARAMETER) {
    await_earlier_kernels();
    const KernelCall &call = descriptor;
    const Operand &keys = call.operand[0];
    int64_t length = static_cast<int64_t>(call.seed);
    for (int64_t place = grid_thread(); place < last_dim(&keys, 1); place += grid_threads()) {
        uint64_t target = index_target(&call.operand[1], place, length);
        if (target >= call.seed)
            defer_error(call, index_error(&call, &call.operand[1], place, length));
        store(keys, place, target < call.seed ? target : call.seed);
    }
}

XStatus cuda_find_targets(Queue queue, const KernelCall *call) {
    return launch(queue, find_targets_kernel, last_dim(&call->operand[0], 1), BLOCK, *call);
}

constexpr XDType ANY_PART = 0;
constexpr int WIDE_GROUP = 4;

/* A thread's totals for a group of columns. Terms are added in their order, but loaded in batches, since one
 * load after another would leave a long run waiting for memory. */
template <XDType PART, int WIDTH> struct Group {
    static constexpr int BATCH = WIDTH == 1 ? 16 : 4;

    const KernelCall &call;
    const Scattering &scattering;
    Columns columns;
    uint64_t totals[WIDTH];

    __device__ XDType part() const {
        return PART == ANY_PART ? scattering.form.part : PART;
    }

    template <typename Body> __device__ void each_column(Body body) {
#pragma unroll
        for (int j = 0; j < WIDTH; j++)
            if (j == 0 || j < columns.count)
                body(j);
    }

    /* Adds the numbers array[start(i) + j * step] for each i in a range, SIZE of them at a time. */
    template <int SIZE, typename T, typename Start, typename Widen>
    __device__ void add_batches(Range range, const T *array, int64_t step, Start start, Widen widen) {
#pragma unroll 1
        for (int64_t first = range.begin; first < range.end; first += SIZE) {
            int size = static_cast<int>(lesser(range.end - first, SIZE));
            int64_t starts[SIZE];
            T numbers[SIZE][WIDTH];
#pragma unroll
            for (int i = 0; i < SIZE; i++)
                starts[i] = start(first + (i < size ? i : 0));
#pragma unroll
            for (int i = 0; i < SIZE; i++)
#pragma unroll
                for (int j = 0; j < WIDTH; j++)
                    numbers[i][j] = i < size && j < columns.count ? array[starts[i] + j * step] : 0;
#pragma unroll
            for (int i = 0; i < SIZE; i++) {
                if (i == size)
                    break;
#pragma unroll
                for (int j = 0; j < WIDTH; j++)
                    totals[j] = add_totals(part(), totals[j], widen(numbers[i][j]));
            }
        }
    }

    __device__ void add_terms(Range ranks) {
        const char *values = call.operand[1].data;
        auto start = [&](int64_t rank) { return term_start(&call, &scattering, columns, rank); };
        if constexpr (PART == ANY_PART) {
            for (int64_t rank = ranks.begin; rank < ranks.end; rank++)
                totals[0] = add_totals(part(), totals[0], load_total(part(), values, start(rank)));
        } else {
            auto widen = [](Stored<PART> number) { return load_total(PART, &number, 0); };
            auto *array = reinterpret_cast<const Stored<PART> *>(values);
            if (ranks.end - ranks.begin == 1)
                add_batches<1>(ranks, array, columns.src.step, start, widen);
            else
                add_batches<BATCH>(ranks, array, columns.src.step, start, widen);
        }
    }

    __device__ void sum_chunk(int64_t chunk, Range ranks) {
        each_column([&](int j) { totals[j] = empty_total(part()); });
        add_terms(ranks);
        uint64_t *sums = sums_of(&call, &scattering, columns, chunk);
        each_column([&](int j) { sums[j * columns.sums.step] = totals[j]; });
    }

    __device__ void add_run(int64_t rank) {
        char *dst = call.operand[0].data;
        int64_t start = target_start(&call, &scattering, columns, rank);
        Terms terms = terms_of_run(&call, &scattering, rank);
#pragma unroll
        for (int j = 0; j < WIDTH; j++)
            totals[j] = load_total(part(), dst, start + (j < columns.count ? j : 0) * columns.dst.step);
        add_terms(terms.head);
        if (terms.chunks.begin < terms.chunks.end) {
            add_batches<WIDTH == 1 ? 16 : 2>(
                terms.chunks, sums_of(&call, &scattering, columns, 0), columns.sums.step,
                [&](int64_t chunk) { return chunk * scattering.numbers; }, [](uint64_t sum) { return sum; });
            add_terms(terms.tail);
        }
        each_column([&](int j) { store_total(part(), dst, start + j * columns.dst.step, totals[j]); });
    }
};

/* Neighbouring threads take neighbouring runs where the indexed axis is the innermost in memory, and
 * otherwise neighbouring columns. */
template <XDType PART, int WIDTH, bool SUMS_CHUNKS>
static __global__ void __launch_bounds__(BLOCK, 4)
    step_kernel(CALL_PARAMETER, const __grid_constant__ Scattering scattering) {
    await_earlier_kernels();
    const KernelCall &call = descriptor;
    int64_t count = SUMS_CHUNKS ? scattering.chunks : scattering.places;
    bool runs_first = last_stride(&call.operand[0], 1) < last_stride(&call.operand[0], 2);
    int64_t inner_count = runs_first ? count : scattering.groups;
    for (int64_t task = grid_thread(); task < count * scattering.groups; task += grid_threads()) {
        int64_t outer = task / inner_count;
        int64_t inner = task - outer * inner_count;
        int64_t i = runs_first ? inner : outer;
        Range ranks = SUMS_CHUNKS ? ranks_to_sum(&call, &scattering, i) : Range{0, starts_run(&call, i)};
        if (ranks.begin == ranks.end)
            continue;
        Group<PART, WIDTH> group = {call, scattering,
                                    columns_of(&call, &scattering, runs_first ? outer : inner)};
        if constexpr (SUMS_CHUNKS)
            group.sum_chunk(i, ranks);
        else
            group.add_run(i);
    }
}

template <XDType PART, int WIDTH> static XStatus run_steps(Queue queue, const KernelCall *call) {
    Scattering scattering = scattering_of(call, WIDTH, true);
    if (scattering.chunks > 0)
        TRY(launch(queue, step_kernel<PART, WIDTH, true>, scattering.chunks * scattering.groups, BLOCK, *call,
                   scattering));
    return launch(queue, step_kernel<PART, WIDTH, false>, scattering.places * scattering.groups, BLOCK, *call,
                  scattering);
}

XStatus cuda_scatter_add(Queue queue, const KernelCall *call) {
    XDType part = element_form(call->operand[0].dtype).part;
    bool is_wide = last_dim(&call->operand[0], 2) >= WARP;
    if (part == XM_F32)
        return is_wide ? run_steps<XM_F32, WIDE_GROUP>(queue, call) : run_steps<XM_F32, 1>(queue, call);
    return part == XM_BF16 && is_wide ? run_steps<XM_BF16, WIDE_GROUP>(queue, call)
                                      : run_steps<ANY_PART, 1>(queue, call);
}
