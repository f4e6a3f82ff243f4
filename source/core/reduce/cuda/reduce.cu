/* One stage of a reduction. Floats of 16 bits and more have a kernel for each way in which rows can lie; all
 * other terms, partial results among them, share one. blockIdx.y counts the stretches. */
#include <algorithm>

#include "core/reduce/cuda/tally.cuh"
#include "core/reduce/cuda/teams.cuh"

constexpr int UNDER_WAY = 4; /* loads that a thread starts before it uses the first */

struct Stage {
    Reduction how;
    RowMap<2> rows;
    Teams teams;
    char *results;
    const char *terms;
    int64_t length, term_stride, stretch_stride;

    Stage(const KernelCall *call, int row_axes)
        : how(reduction_of(call)), rows(call, row_axes), teams(), results(call->operand[RESULT].data),
          terms(call->operand[SOURCE].data), length(last_dim(&call->operand[SOURCE], 1)),
          term_stride(last_stride(&call->operand[SOURCE], 1)),
          stretch_stride(last_stride(&call->operand[RESULT], 1)) {}

    __device__ int64_t team_in_grid() const {
        return static_cast<int64_t>(blockIdx.x) * teams.in_a_block + teams.team();
    }
    __device__ int64_t first_place() const {
        return blockIdx.y * how.stretch;
    }
    __device__ int terms_in_stretch() const {
        return static_cast<int>(lesser(how.stretch, length - first_place()));
    }
};

template <typename T, typename Tally> struct FloatStage : Stage {
    using State = typename Tally::State;
    Tally tally;

    FloatStage(const KernelCall *call, int row_axes) : Stage(call, row_axes), tally(how) {}

    __device__ const T *stretch_at(int64_t offset) const {
        return reinterpret_cast<const T *>(terms) + offset + first_place() * term_stride;
    }
    __device__ void deliver(int64_t offset, State state) const {
        if (how.writes_partials)
            partial_store(Tally::KIND, results, offset + blockIdx.y * stretch_stride, tally.partial(state, first_place()));
        else if constexpr (Tally::KIND == REDUCE_PLACE)
            reinterpret_cast<int64_t *>(results)[offset] = state.place;
        else
            reinterpret_cast<T *>(results)[offset] = narrow<T>(how.lane, tally.result(state));
    }
};

static int row_axes(const KernelCall *call) {
    return call->operand[SOURCE].layout.rank - 1;
}

static Grid grid_for(const KernelCall *call, int64_t items, int64_t in_a_block) {
    return {divided_up(items, in_a_block), last_dim(&call->operand[RESULT], 1)};
}

/* Teams for `items` that each take `steps` loads, and of which `abreast` lie side by side. A member has at
 * least a few loads, and more as long as the teams still fill a GPU. */
static Teams choose_teams(int64_t items, int64_t steps, int64_t abreast, int least = 1) {
    constexpr int64_t ENOUGH_THREADS = 1 << 19;
    int64_t MOST_STEPS = knob("K_STEPS", 16), WIDEST_GAP = knob("K_ABREAST", 256) / 16;
    int64_t size = std::max(divided_up(steps, MOST_STEPS), lesser(steps / UNDER_WAY, ENOUGH_THREADS / items));
    int gap = power_of_two(abreast, 1, size * WARP > BLOCK ? WIDEST_GAP : WARP);
    /* A team's loads should cover whole sectors. */
    size = std::max(size, lesser(steps / 2, knob("K_LEAST", 4) / gap));
    return Teams(power_of_two(size, least, BLOCK / gap), gap);
}

/* ---- rows of adjacent terms ---- */

/* A team reads a stretch in chunks. It has a member for each number of the head and of the tail. */
template <typename T, typename Tally>
static __global__ void __launch_bounds__(BLOCK) along_kernel(const __grid_constant__ FloatStage<T, Tally> stage) {
    const Tally &tally = stage.tally;
    XDType lane = stage.how.lane;
    int member = stage.teams.member(), size = stage.teams.size;
    int64_t row = stage.team_in_grid();
    bool has_row = row < stage.rows.count;
    auto offset = stage.rows.offsets(has_row ? row : 0);
    const T *terms = stage.stretch_at(offset.at[SOURCE]);
    Cut<T, int> cut(terms, has_row ? stage.terms_in_stretch() : 0);
    const Chunk *chunks = reinterpret_cast<const Chunk *>(terms + cut.head);

    int tail_place = cut.start_of(cut.chunks) + member;
    T tail = member < cut.tail ? __ldg(terms + tail_place) : 0;
    auto state = tally.start(widen(lane, *terms));
    if (member < cut.head)
        tally.add(state, widen(lane, __ldg(terms + member)), member);
#pragma unroll 1
    for (int first = member; first < cut.chunks; first += UNDER_WAY * size) {
        Chunk loaded[UNDER_WAY];
        for (int i = 0; i < UNDER_WAY; i++)
            if (first + i * size < cut.chunks)
                loaded[i] = __ldg(chunks + first + i * size);
#pragma unroll
        for (int i = 0; i < UNDER_WAY; i++) {
            if (first + i * size >= cut.chunks)
                break;
            Numbers<T> numbers = widen_chunk<T>(lane, loaded[i]);
            for (int k = 0; k < IN_A_CHUNK<T>; k++)
                tally.add(state, numbers.at[k], cut.start_of(first + i * size) + k);
        }
    }
    if (member < cut.tail)
        tally.add(state, widen(lane, tail), tail_place);
    state = stage.teams.template combine<WARP>(state, tally);
    if (has_row && member == 0)
        stage.deliver(offset.at[RESULT], state);
}

template <typename T, typename Tally> static XStatus reduce_along(Queue queue, const KernelCall *call) {
    FloatStage<T, Tally> stage(call, row_axes(call));
    int least = lies_in_packs(call->operand[SOURCE], IN_A_CHUNK<T>) ? 1 : IN_A_CHUNK<T>;
    int64_t stretches = stage.rows.count * last_dim(&call->operand[RESULT], 1);
    stage.teams = choose_teams(stretches, stage.how.stretch / IN_A_CHUNK<T>, 1, least);
    return launch_grid(queue, along_kernel<T, Tally>, grid_for(call, stage.rows.count, stage.teams.in_a_block), stage);
}

/* ---- short rows, one behind the other ---- */

constexpr int TILE_LOADS = 6;
constexpr int TILE_BYTES = TILE_LOADS * BLOCK * sizeof(Chunk);

template <typename T, typename Tally> struct TiledStage : FloatStage<T, Tally> {
    using FloatStage<T, Tally>::FloatStage;
    int rows_in_a_tile;
};

/* Rows whose length is a power of two would meet in the same banks, so each 32 words are followed by a gap. */
template <typename T> static __device__ unsigned padded(unsigned index) {
    constexpr unsigned LINE = 128 / sizeof(T), GAP = sizeof(T) == sizeof(Half) ? 2 : 1;
    return index + index / LINE * GAP;
}

/* A block copies many rows to shared memory in chunks, and its teams reduce them there. */
template <typename T, typename Tally>
static __global__ void __launch_bounds__(BLOCK) tile_kernel(const __grid_constant__ TiledStage<T, Tally> stage) {
    using Unit = std::conditional_t<sizeof(T) == sizeof(double), uint64_t, uint32_t>;
    __shared__ alignas(Unit) T tile[(TILE_BYTES + TILE_BYTES / 16) / sizeof(T)];
    const Tally &tally = stage.tally;
    int self = static_cast<int>(threadIdx.x), length = static_cast<int>(stage.length);
    int64_t first_row = static_cast<int64_t>(blockIdx.x) * stage.rows_in_a_tile;
    int rows = static_cast<int>(lesser(stage.rows_in_a_tile, stage.rows.count - first_row));
    const T *terms = reinterpret_cast<const T *>(stage.terms) + first_row * length;
    int chunks = rows * length / IN_A_CHUNK<T>;

    Chunk loaded[TILE_LOADS];
    for (int i = 0; i < TILE_LOADS; i++)
        if (self + i * BLOCK < chunks)
            loaded[i] = __ldg(reinterpret_cast<const Chunk *>(terms) + self + i * BLOCK);
    if (int tail = chunks * IN_A_CHUNK<T> + self; tail < rows * length)
        tile[padded<T>(tail)] = terms[tail];
    for (int i = 0; i < TILE_LOADS; i++) {
        auto *to = reinterpret_cast<Unit *>(&tile[padded<T>((self + i * BLOCK) * IN_A_CHUNK<T>)]);
        if (self + i * BLOCK < chunks)
            for (Unit unit : same_bits<Pack<Unit, IN_A_CHUNK<Unit>>>(loaded[i]).at)
                *to++ = unit;
    }
    __syncthreads();

    int member = stage.teams.member(), team = stage.teams.team();
#pragma unroll 1
    for (int row = team; row - team < rows; row += stage.teams.in_a_block) {
        int first = min(row, rows - 1) * length;
        auto state = tally.start(widen(stage.how.lane, tile[padded<T>(first)]));
#pragma unroll 1
        for (int place = member; place < length; place += stage.teams.size)
            tally.add(state, widen(stage.how.lane, tile[padded<T>(first + place)]), place);
        state = stage.teams.within_warp(state, stage.teams.size, tally);
        if (row < rows && member == 0)
            stage.deliver((first_row + row) * stage.rows.stride[0][RESULT], state);
    }
}

/* Tiles serve rows that are too short for a team to read in chunks, or whose heads and tails would weigh. */
template <typename T> static bool suits_tiles(const Operand &terms) {
    int64_t length = last_dim(&terms, 1), bytes = length * static_cast<int64_t>(sizeof(T));
    return terms.layout.rank == 2 && last_stride(&terms, 2) == length && starts_chunk(terms.data) &&
           bytes <= (length % IN_A_CHUNK<T> == 0 ? knob("K_TILE", 16) : knob("K_TILE_ODD", 384));
}

template <typename T, typename Tally> static XStatus reduce_tiles(Queue queue, const KernelCall *call) {
    TiledStage<T, Tally> stage(call, 1);
    int fit = static_cast<int>(TILE_BYTES / sizeof(T) / static_cast<size_t>(stage.length));
    stage.teams = Teams(power_of_two(divided_up(BLOCK, fit), 1, WARP), 1);
    stage.rows_in_a_tile = fit - fit % stage.teams.in_a_block;
    return launch_grid(queue, tile_kernel<T, Tally>, grid_for(call, stage.rows.count, stage.rows_in_a_tile), stage);
}

/* ---- rows side by side, and any others ---- */

/* The rows along the innermost of their axes are columns here, and a team reduces a bundle of as many as a chunk
 * holds: adjacent ones if they lie in chunks, and otherwise ones that are `bundles` apart. */
template <typename T, typename Tally> struct BundledStage : FloatStage<T, Tally> {
    using FloatStage<T, Tally>::FloatStage;
    bool in_chunks;
    LongDivisor bundles; /* across the columns */
    int64_t columns, column_stride[2];
};

template <typename T, typename Tally>
static __global__ void __launch_bounds__(BLOCK) across_kernel(const __grid_constant__ BundledStage<T, Tally> stage) {
    constexpr int N = IN_A_CHUNK<T>;
    constexpr int STEPS = N > 4 ? 2 : UNDER_WAY;
    using State = typename Tally::State;
    const Tally &tally = stage.tally;
    const Teams &teams = stage.teams;
    XDType lane = stage.how.lane;
    int member = teams.member();

    int64_t outer = stage.bundles.quotient(stage.team_in_grid());
    int64_t bundle = stage.team_in_grid() - outer * stage.bundles.value;
    bool has_bundle = outer < stage.rows.count;
    auto offset = stage.rows.offsets(has_bundle ? outer : 0);
    int64_t column = stage.in_chunks ? bundle * N : bundle;
    int64_t apart = stage.in_chunks ? 1 : stage.bundles.value;
    int width = 0;
    for (int k = 0; k < N; k++)
        width += column + k * apart < stage.columns;
    const T *terms = stage.stretch_at(offset.at[SOURCE] + column * stage.column_stride[SOURCE]);
    int64_t next = apart * stage.column_stride[SOURCE];
    int count = has_bundle ? stage.terms_in_stretch() : 0;

    State state[N];
    for (int k = 0; k < N; k++)
        state[k] = tally.start(widen(lane, k < width ? terms[k * next] : T{0}));
    if (stage.in_chunks) {
#pragma unroll 1
        for (int first = member; first < count; first += UNDER_WAY * teams.size) {
            Chunk loaded[UNDER_WAY];
            for (int i = 0; i < UNDER_WAY; i++)
                if (int place = first + i * teams.size; place < count)
                    loaded[i] = __ldg(reinterpret_cast<const Chunk *>(terms + place * stage.term_stride));
#pragma unroll
            for (int i = 0; i < UNDER_WAY; i++) {
                if (first + i * teams.size >= count)
                    break;
                Numbers<T> numbers = widen_chunk<T>(lane, loaded[i]);
                for (int k = 0; k < N; k++)
                    tally.add(state[k], numbers.at[k], first + i * teams.size);
            }
        }
    } else {
#pragma unroll 1
        for (int first = member; first < count; first += STEPS * teams.size) {
            T loaded[STEPS][N];
            for (int i = 0; i < STEPS; i++) {
                const T *step = terms + min(first + i * teams.size, count - 1) * stage.term_stride;
                for (int k = 0; k < N; k++)
                    loaded[i][k] = k < width ? __ldg(step + k * next) : T{0};
            }
#pragma unroll
            for (int i = 0; i < STEPS; i++)
                if (first + i * teams.size < count)
                    for (int k = 0; k < N; k++)
                        tally.add(state[k], widen(lane, loaded[i][k]), first + i * teams.size);
        }
    }

    /* The members share the merging, and then the whole block delivers neighbouring columns. */
    __shared__ State shares[N][BLOCK + WARP / N];
    __shared__ int64_t destinations[BLOCK];
    __shared__ uint8_t widths[BLOCK];
    for (int k = 0; k < N; k++)
        shares[k][threadIdx.x] = state[k];
    if (member == 0) {
        destinations[teams.team()] = offset.at[RESULT] + column * stage.column_stride[RESULT];
        widths[teams.team()] = static_cast<uint8_t>(has_bundle ? width : 0);
    }
    __syncthreads();
#pragma unroll 1
    for (int bits = teams.size_bits - 1; bits >= 0; bits--) {
        int half = 1 << bits;
#pragma unroll 1
        for (int pair = member; pair < half * N; pair += teams.size) {
            State *share = &shares[pair >> bits][teams.leader_of(teams.team()) + (pair & (half - 1)) * teams.gap];
            *share = tally(*share, share[half * teams.gap]);
        }
        __syncthreads();
    }
#pragma unroll 1
    for (unsigned index = threadIdx.x; index < teams.in_a_block * N; index += BLOCK) {
        int team = stage.in_chunks ? index / N : index & (teams.in_a_block - 1);
        int k = stage.in_chunks ? index % N : (index << teams.size_bits) / BLOCK;
        if (k < widths[team])
            stage.deliver(destinations[team] + k * apart * stage.column_stride[RESULT], shares[k][teams.leader_of(team)]);
    }
}

template <typename T, typename Tally> static XStatus reduce_across(Queue queue, const KernelCall *call) {
    constexpr int N = IN_A_CHUNK<T>;
    const Operand &terms = call->operand[SOURCE];
    BundledStage<T, Tally> stage(call, row_axes(call) - 1);
    stage.columns = last_dim(&terms, 2);
    stage.column_stride[RESULT] = last_stride(&call->operand[RESULT], 2);
    stage.column_stride[SOURCE] = last_stride(&terms, 2);
    stage.bundles = LongDivisor(divided_up(stage.columns, N));
    stage.in_chunks = stage.column_stride[SOURCE] == 1 && stage.columns % N == 0 &&
                      stage.term_stride % N == 0 && starts_chunk(terms.data);
    for (int axis = 0; axis < stage.rows.rank; axis++)
        stage.in_chunks &= stage.rows.stride[axis][SOURCE] % N == 0;
    int64_t bundles = stage.rows.count * stage.bundles.value;
    int64_t abreast = stage.column_stride[SOURCE] < stage.term_stride ? stage.bundles.value : 1;
    stage.teams = choose_teams(bundles * last_dim(&call->operand[RESULT], 1), stage.how.stretch, abreast);
    return launch_grid(queue, across_kernel<T, Tally>, grid_for(call, bundles, stage.teams.in_a_block), stage);
}

/* ---- any terms ---- */

static __global__ void __launch_bounds__(BLOCK) general_kernel(const __grid_constant__ Stage stage) {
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
            loaded[i] = partial_load(how->kind, stage.terms, offset_of(place + i * size));
#pragma unroll
        for (Partial next : loaded)
            partial = merge(partial, next);
    }
#pragma unroll 1
    for (; place < end; place += size)
        partial = merge(partial, how->reads_partials ? partial_load(how->kind, stage.terms, offset_of(place))
                                                     : partial_of_term(how, stage.terms, offset_of(place), place));
    partial = stage.teams.combine<BLOCK>(partial, merge);
    if (has_row && member == 0)
        partial_deliver(how, stage.results, offset.at[RESULT] + blockIdx.y * stage.stretch_stride, partial);
}

static XStatus reduce_any(Queue queue, const KernelCall *call) {
    const Operand &terms = call->operand[SOURCE];
    Stage stage(call, row_axes(call));
    int64_t abreast = last_stride(&terms, 2) < stage.term_stride ? last_dim(&terms, 2) : 1;
    stage.teams = choose_teams(stage.rows.count * last_dim(&call->operand[RESULT], 1), stage.how.stretch, abreast);
    return launch_grid(queue, general_kernel, grid_for(call, stage.rows.count, stage.teams.in_a_block), stage);
}

/* ---- choosing ---- */

template <typename T, template <typename> typename TallyOf> static XStatus reduce_by_layout(Queue queue, const KernelCall *call) {
    using Tally = TallyOf<Wide<T>>;
    const Operand &terms = call->operand[SOURCE];
    if (last_stride(&terms, 1) != 1)
        return reduce_across<T, Tally>(queue, call);
    return suits_tiles<T>(terms) ? reduce_tiles<T, Tally>(queue, call) : reduce_along<T, Tally>(queue, call);
}

template <typename T> static XStatus reduce_floats(Queue queue, const KernelCall *call) {
    switch (reduction_of(call).kind) {
    case REDUCE_SUM:
        return reduce_by_layout<T, SumTally>(queue, call);
    case REDUCE_VARIANCE:
        return reduce_by_layout<T, VarianceTally>(queue, call);
    case REDUCE_EXTREME:
        return reduce_by_layout<T, ExtremeTally>(queue, call);
    default:
        return reduce_by_layout<T, PlaceTally>(queue, call);
    }
}

XStatus cuda_reduce(Queue queue, const KernelCall *call) {
    const Operand &terms = call->operand[SOURCE];
    if (last_dim(&terms, 1) == 0)
        return reduce_any(queue, call);
    switch (terms.dtype) {
    case XM_F16:
    case XM_BF16:
        return reduce_floats<Half>(queue, call);
    case XM_F32:
        return reduce_floats<float>(queue, call);
    case XM_F64:
        return reduce_floats<double>(queue, call);
    default:
        return reduce_any(queue, call);
    }
}
