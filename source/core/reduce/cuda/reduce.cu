/* One stage of a reduction: the choice of its kernel and of the teams. Floats of 16 bits and more have
 * kernels of their own. All other terms, partial results among them, share one. */
#include "core/reduce/cuda/floats.cuh"
#include "core/reduce/cuda/tally.cuh"

/* ---- kernels ---- */

static __global__ void __launch_bounds__(BLOCK) general_kernel(const __grid_constant__ Stage stage) {
    await_earlier_kernels();
    const Reduction *how = &stage.how;
    int member = stage.teams.member(), size = stage.teams.size;
    int64_t row = stage.team_in_grid();
    bool has_row = row < stage.rows.count;
    auto offset = stage.rows.offsets(has_row ? row : 0);
    int64_t end = has_row ? stage.first_place() + stage.terms_in_stretch() : 0;
    int64_t place = stage.first_place() + member;
    auto offset_of = [&](int64_t at) { return offset.at[SOURCE] + at * stage.term_stride; };
    auto merge = [=](Partial a, Partial b) { return partial_merge(how, a, b); };

    Partial partial = partial_empty(how);
#pragma unroll 1
    for (; how->reads_partials && place + (UNDER_WAY - 1) * size < end; place += UNDER_WAY * size) {
        Partial loaded[UNDER_WAY];
        for (int i = 0; i < UNDER_WAY; i++)
            loaded[i] = partial_load(how->kind, how->scalar, stage.terms, offset_of(place + i * size));
#pragma unroll
        for (Partial next : loaded)
            partial = merge(partial, next);
    }
#pragma unroll 1
    for (; place < end; place += size)
        partial = merge(partial, how->reads_partials
                                     ? partial_load(how->kind, how->scalar, stage.terms, offset_of(place))
                                     : partial_of_term(how, stage.terms, offset_of(place), place));
    partial = stage.teams.combine<BLOCK>(partial, merge);
    if (has_row && member == 0)
        partial_deliver(how, stage.results, offset.at[RESULT] + blockIdx.y * stage.stretch_stride, partial);
}

using StageKernel = void (*)(Stage);

struct FloatKernels {
    StageKernel along, tile, across;
};

template <typename T, template <typename> typename Tally>
constexpr FloatKernels KERNELS_OF = {along_kernel<T, Tally<Wide<T>>>, tile_kernel<T, Tally<Wide<T>>>,
                                     across_kernel<T, Tally<Wide<T>>>};

/* In the order of ReductionKind. */
template <typename T>
constexpr FloatKernels KERNELS_FOR[] = {KERNELS_OF<T, SumTally>, KERNELS_OF<T, VarianceTally>,
                                        KERNELS_OF<T, ExtremeTally>, KERNELS_OF<T, PlaceTally>};

static const FloatKernels *float_kernels(XDType dtype, ReductionKind kind) {
    if (dtype == XM_F16 || dtype == XM_BF16)
        return &KERNELS_FOR<Half>[kind];
    if (dtype == XM_F32)
        return &KERNELS_FOR<float>[kind];
    return dtype == XM_F64 ? &KERNELS_FOR<double>[kind] : nullptr;
}

/* ---- plans ---- */

/* Teams for `items` that each take `steps` loads, and of which `abreast` lie side by side. A member has at
 * least a few loads, and more as long as the teams still fill a GPU. */
static Teams choose_teams(int64_t items, int64_t steps, int64_t abreast, int least = 1) {
    constexpr int64_t ENOUGH_THREADS = 1 << 19;
    constexpr int64_t MOST_STEPS = 16;
    constexpr int LONG_ROWS_GAP = WARP / 2; /* which leaves room for more members */
    int64_t size = greater(divided_up(steps, MOST_STEPS), lesser(steps / UNDER_WAY, ENOUGH_THREADS / items));
    int gap = power_of_two(abreast, 1, size * WARP > BLOCK ? LONG_ROWS_GAP : WARP);
    /* A team's loads should cover whole sectors. */
    size = greater(size, lesser(steps / 2, 4 / gap));
    return Teams(power_of_two(size, least, BLOCK / gap), gap);
}

/* All but the teams. The last so many axes of the rows are left out. */
static Stage begin_stage(const KernelCall *call, int left_out = 0) {
    const Operand &results = call->operand[RESULT], &terms = call->operand[SOURCE];
    return {reduction_of(call),
            RowMap<2>(call, terms.layout.rank - 1 - left_out),
            results.data,
            terms.data,
            last_dim(&terms, 1),
            last_stride(&terms, 1),
            last_stride(&results, 1)};
}

static int64_t count_stretches(const KernelCall *call) {
    return last_dim(&call->operand[RESULT], 1);
}

static XStatus reduce_along(Queue queue, const KernelCall *call, StageKernel kernel) {
    Stage stage = begin_stage(call);
    int n = in_a_chunk(stage.how.scalar);
    stage.teams = choose_teams(stage.rows.count * count_stretches(call), stage.how.stretch / n, 1,
                               lies_in_packs(call->operand[SOURCE], n) ? 1 : n);
    return launch_grid(queue, kernel,
                       {divided_up(stage.rows.count, stage.teams.in_a_block), count_stretches(call)}, stage);
}

/* Tiles serve rows that are too short for a team to read in chunks, or whose heads and tails would weigh.
 * Longer rows of whole chunks would meet in the banks of shared memory. */
static bool suits_tiles(const Operand &terms) {
    int64_t length = last_dim(&terms, 1), n = in_a_chunk(terms.dtype);
    return terms.layout.rank == 2 && last_stride(&terms, 2) == length && starts_chunk(terms.data) &&
           length <= n * (length % n == 0 ? 1 : 24);
}

static XStatus reduce_tiles(Queue queue, const KernelCall *call, StageKernel kernel) {
    Stage stage = begin_stage(call);
    int fit = TILE_CHUNKS * in_a_chunk(stage.how.scalar) / static_cast<int>(stage.length);
    stage.teams = Teams(power_of_two(divided_up(BLOCK, fit), 1, WARP), 1);
    stage.rows_in_a_tile = fit - fit % stage.teams.in_a_block;
    return launch_grid(queue, kernel, {divided_up(stage.rows.count, stage.rows_in_a_tile), 1}, stage);
}

static XStatus reduce_across(Queue queue, const KernelCall *call, StageKernel kernel) {
    const Operand &terms = call->operand[SOURCE];
    Stage stage = begin_stage(call, 1);
    int n = in_a_chunk(terms.dtype);
    stage.columns = last_dim(&terms, 2);
    stage.column_stride[RESULT] = last_stride(&call->operand[RESULT], 2);
    stage.column_stride[SOURCE] = last_stride(&terms, 2);
    stage.in_chunks = stage.column_stride[SOURCE] == 1 && stage.columns % n == 0 &&
                      stage.term_stride % n == 0 && starts_chunk(terms.data);
    for (int axis = 0; axis < stage.rows.rank; axis++)
        stage.in_chunks &= stage.rows.stride[axis][SOURCE] % n == 0;
    int64_t bundles = divided_up(stage.columns, n);
    int64_t abreast = stage.column_stride[SOURCE] < stage.term_stride ? bundles : 1;
    stage.teams =
        choose_teams(stage.rows.count * bundles * count_stretches(call), stage.how.stretch, abreast);
    if (!stage.in_chunks)
        bundles = divided_up(bundles, stage.teams.gap) * stage.teams.gap;
    stage.bundles = LongDivisor(bundles);
    return launch_grid(
        queue, kernel,
        {divided_up(stage.rows.count * bundles, stage.teams.in_a_block), count_stretches(call)}, stage);
}

static XStatus reduce_any(Queue queue, const KernelCall *call) {
    const Operand &terms = call->operand[SOURCE];
    Stage stage = begin_stage(call);
    int64_t abreast = last_stride(&terms, 2) < stage.term_stride ? last_dim(&terms, 2) : 1;
    stage.teams = choose_teams(stage.rows.count * count_stretches(call), stage.how.stretch, abreast);
    return launch_grid(queue, general_kernel,
                       {divided_up(stage.rows.count, stage.teams.in_a_block), count_stretches(call)}, stage);
}

XStatus cuda_reduce(Queue queue, const KernelCall *call) {
    const Operand &terms = call->operand[SOURCE];
    const FloatKernels *kernels = float_kernels(terms.dtype, reduction_of(call).kind);
    if (!kernels || last_dim(&terms, 1) == 0)
        return reduce_any(queue, call);
    if (last_stride(&terms, 1) != 1)
        return reduce_across(queue, call, kernels->across);
    return suits_tiles(terms) ? reduce_tiles(queue, call, kernels->tile)
                              : reduce_along(queue, call, kernels->along);
}
