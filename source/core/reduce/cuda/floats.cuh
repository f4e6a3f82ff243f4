/* The first stage of a reduction of floats of the type T: a kernel for each way in which rows can lie. */
#ifndef XMEM_CORE_REDUCE_CUDA_FLOATS_CUH
#define XMEM_CORE_REDUCE_CUDA_FLOATS_CUH

#include "core/reduce/cuda/stage.cuh"

/* ---- rows of adjacent terms ---- */

/* A team reads a stretch in chunks. It has a member for each number of the head and of the tail. */
template <typename T, typename Tally>
static __global__ void __launch_bounds__(BLOCK) along_kernel(const __grid_constant__ Stage stage) {
    await_earlier_kernels();
    Tally tally(stage.how);
    XDType scalar = stage.how.scalar;
    int member = stage.teams.member(), size = stage.teams.size;
    int64_t row = stage.team_in_grid();
    bool has_row = row < stage.rows.count;
    auto offset = stage.rows.offsets(has_row ? row : 0);
    const T *terms = stage.stretch_at<T>(offset.at[SOURCE]);
    Cut<T, int> cut(terms, has_row ? stage.terms_in_stretch() : 0);
    const Chunk *chunks = reinterpret_cast<const Chunk *>(terms + cut.head);

    int tail_place = cut.start_of(cut.chunks) + member;
    T tail = member < cut.tail ? __ldca(terms + tail_place) : 0;
    auto state = tally.start(widen(scalar, *terms));
    if (member < cut.head)
        tally.add(state, widen(scalar, __ldca(terms + member)), member);
#pragma unroll 1
    for (int first = member; first < cut.chunks; first += UNDER_WAY * size) {
        Chunk loaded[UNDER_WAY];
        for (int i = 0; i < UNDER_WAY; i++)
            if (first + i * size < cut.chunks)
                loaded[i] = __ldca(chunks + first + i * size);
#pragma unroll
        for (int i = 0; i < UNDER_WAY; i++) {
            if (first + i * size >= cut.chunks)
                break;
            Numbers<T> numbers = widen_chunk<T>(scalar, loaded[i]);
            for (int k = 0; k < IN_A_CHUNK<T>; k++)
                tally.add(state, numbers.at[k], cut.start_of(first + i * size) + k);
        }
    }
    if (member < cut.tail)
        tally.add(state, widen(scalar, tail), tail_place);
    state = stage.teams.combine<WARP>(state, tally);
    if (has_row && member == 0 && !stage.deliver<T>(tally, offset.at[RESULT], state))
        stage.deliver_with_care<T, Tally>(offset.at[RESULT], terms);
}

/* ---- short rows, one behind the other ---- */

constexpr int TILE_CHUNKS = 6 * BLOCK;

/* A block copies many rows to shared memory in chunks, and its teams reduce them there. */
template <typename T, typename Tally>
static __global__ void __launch_bounds__(BLOCK) tile_kernel(const __grid_constant__ Stage stage) {
    await_earlier_kernels();
    __shared__ Chunk tile_chunks[TILE_CHUNKS];
    T *tile = reinterpret_cast<T *>(tile_chunks);
    Tally tally(stage.how);
    int self = static_cast<int>(threadIdx.x), length = static_cast<int>(stage.length);
    int64_t first_row = static_cast<int64_t>(blockIdx.x) * stage.rows_in_a_tile;
    int rows = static_cast<int>(lesser(stage.rows_in_a_tile, stage.rows.count - first_row));
    const T *terms = reinterpret_cast<const T *>(stage.terms) + first_row * length;
    int chunks = rows * length / IN_A_CHUNK<T>;

#pragma unroll 1
    for (int chunk = self; chunk < chunks; chunk += BLOCK)
        start_copy(&tile_chunks[chunk], reinterpret_cast<const Chunk *>(terms) + chunk);
    if (int tail = chunks * IN_A_CHUNK<T> + self; tail < rows * length)
        tile[tail] = terms[tail];
    await_copies();
    __syncthreads();

    auto offset_of = [&](int row) { return (first_row + row) * stage.rows.stride[0][RESULT]; };
    int member = stage.teams.member(), team = stage.teams.team();
    uint64_t refused = 0; /* a bit for each of the team's rows, the last one lowest */
    static_assert(TILE_CHUNKS * IN_A_CHUNK<T> / BLOCK <= 64);
    int row = team;
#pragma unroll 1
    for (; row - team < rows; row += stage.teams.in_a_block) {
        int first = min(row, rows - 1) * length;
        auto state = tally.start(widen(stage.how.scalar, tile[first]));
#pragma unroll 1
        for (int place = member; place < length; place += stage.teams.size)
            tally.add(state, widen(stage.how.scalar, tile[first + place]), place);
        state = stage.teams.within_warp(state, stage.teams.size, tally);
        refused =
            refused << 1 | (row < rows && member == 0 && !stage.deliver<T>(tally, offset_of(row), state));
    }
#pragma unroll 1
    for (; refused; refused >>= 1) {
        row -= stage.teams.in_a_block;
        if (refused & 1)
            stage.deliver_with_care<T, Tally>(offset_of(row), terms + row * length);
    }
}

/* ---- rows side by side, and any others ---- */

/* The rows along the innermost of their axes are columns here, and a team reduces a bundle of as many as a
 * chunk holds: adjacent ones if they lie in chunks, and otherwise ones that are the teams' gap apart. */
template <typename T, typename Tally>
static __global__ void __launch_bounds__(BLOCK) across_kernel(const __grid_constant__ Stage stage) {
    await_earlier_kernels();
    constexpr int N = IN_A_CHUNK<T>;
    using State = typename Tally::State;
    /* Under way without chunks, as far as registers go. */
    constexpr int STEPS = N <= 4 || sizeof(State) == sizeof(float) ? UNDER_WAY : 2;
    Tally tally(stage.how);
    const Teams &teams = stage.teams;
    XDType scalar = stage.how.scalar;
    int member = teams.member();

    int64_t outer = stage.bundles.quotient(stage.team_in_grid());
    int64_t bundle = stage.team_in_grid() - outer * stage.bundles.value;
    bool has_bundle = outer < stage.rows.count;
    auto offset = stage.rows.offsets(has_bundle ? outer : 0);
    int64_t column = stage.in_chunks ? bundle * N : (bundle & -teams.gap) * N + (bundle & (teams.gap - 1));
    int apart = stage.in_chunks ? 1 : teams.gap;
    int room = static_cast<int>(lesser(stage.columns - column + apart - 1, N * apart));
    int width = stage.in_chunks ? N : room >> teams.gap_bits;
    const T *terms = stage.stretch_at<T>(offset.at[SOURCE] + column * stage.column_stride[SOURCE]);
    int64_t next = apart * stage.column_stride[SOURCE];
    int count = has_bundle ? stage.terms_in_stretch() : 0;

    State state[N];
    for (int k = 0; k < N; k++)
        state[k] = tally.start(widen(scalar, k < width ? terms[k * next] : T{0}));
    if (stage.in_chunks) {
#pragma unroll 1
        for (int first = member; first < count; first += UNDER_WAY * teams.size) {
            Chunk loaded[UNDER_WAY];
            for (int i = 0; i < UNDER_WAY; i++)
                if (int place = first + i * teams.size; place < count)
                    loaded[i] = __ldca(reinterpret_cast<const Chunk *>(terms + place * stage.term_stride));
#pragma unroll
            for (int i = 0; i < UNDER_WAY; i++) {
                if (first + i * teams.size >= count)
                    break;
                Numbers<T> numbers = widen_chunk<T>(scalar, loaded[i]);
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
                for (int k = 0; k < N; k++, step += next)
                    loaded[i][k] = k < width ? __ldca(step) : T{0};
            }
#pragma unroll
            for (int i = 0; i < STEPS; i++)
                if (first + i * teams.size < count)
                    for (int k = 0; k < N; k++)
                        tally.add(state[k], widen(scalar, loaded[i][k]), first + i * teams.size);
        }
    }

    /* The members share the merging, and then the whole block delivers neighbouring columns. */
    __shared__ State shares[N][BLOCK + WARP / N];
    __shared__ int64_t destinations[BLOCK];
    __shared__ const T *sources[BLOCK];
    __shared__ uint8_t widths[BLOCK];
    for (int k = 0; k < N; k++)
        shares[k][threadIdx.x] = state[k];
    if (member == 0) {
        destinations[teams.team()] = offset.at[RESULT] + column * stage.column_stride[RESULT];
        sources[teams.team()] = terms;
        widths[teams.team()] = static_cast<uint8_t>(has_bundle ? width : 0);
    }
    __syncthreads();
#pragma unroll 1
    for (int bits = teams.size_bits - 1; bits >= 0; bits--) {
        int half = 1 << bits;
#pragma unroll 1
        for (int pair = member; pair < half * N; pair += teams.size) {
            State *share =
                &shares[pair >> bits][teams.leader_of(teams.team()) + (pair & (half - 1)) * teams.gap];
            *share = tally(*share, share[half * teams.gap]);
        }
        __syncthreads();
    }
#pragma unroll 1
    for (unsigned index = threadIdx.x; index < teams.in_a_block * N; index += BLOCK) {
        int team = stage.in_chunks ? index / N : index & (teams.in_a_block - 1);
        int k = stage.in_chunks ? index % N : (index << teams.size_bits) / BLOCK;
        int64_t destination = destinations[team] + k * apart * stage.column_stride[RESULT];
        if (k < widths[team] && !stage.deliver<T>(tally, destination, shares[k][teams.leader_of(team)]))
            stage.deliver_with_care<T, Tally>(destination, sources[team] + k * next);
    }
}

#endif
