/* Dot products and norms. A team of threads takes each stretch: one thread for a few elements, and a whole
 * block for many. */
#include "core/cuda/pack.cuh"
#include "core/linalg/fold.h"

namespace {

constexpr int PACKS = 4; /* that a thread has under way from each operand */

template <typename Real> constexpr int WIDTH = 16 / sizeof(Real);
template <typename Real> using Wide = Pack<Real, WIDTH<Real>>;

/* The elements from the i-th on, and zeros past the end. So the order of summing is the same for any view. */
template <typename Real> __device__ Wide<Real> pack_at(const Real *first, int64_t stride, int i, int length) {
    if (stride == 1 && i + WIDTH<Real> <= length && reinterpret_cast<uintptr_t>(first) % 16 == 0)
        return *reinterpret_cast<const Wide<Real> *>(first + i);
    Wide<Real> pack;
#pragma unroll
    for (int j = 0; j < WIDTH<Real>; j++)
        pack.at[j] = i + j < length ? first[(i + j) * stride] : 0;
    return pack;
}

template <typename Real, bool PAIRS>
__device__ double fold_share(const KernelCall &call, Fold fold, double scale, Stretch stretch, int team) {
    constexpr int N = WIDTH<Real>;
    const Operand &vectors = call.operand[1];
    const Operand &partners = call.operand[PAIRS ? 2 : 1];
    const Real *first_a = reinterpret_cast<const Real *>(vectors.data) + stretch.a;
    const Real *first_b = reinterpret_cast<const Real *>(partners.data) + stretch.b;
    double folded = 0;
    for (int i = static_cast<int>(threadIdx.x & (team - 1)) * N; i < stretch.length; i += PACKS * team * N) {
        Wide<Real> a[PACKS];
        Wide<Real> b[PACKS] = {};
#pragma unroll
        for (int pack = 0; pack < PACKS; pack++) {
            a[pack] = pack_at(first_a, last_stride(&vectors, 1), i + pack * team * N, stretch.length);
            if (PAIRS)
                b[pack] = pack_at(first_b, last_stride(&partners, 1), i + pack * team * N, stretch.length);
        }
        auto take_in = [&](Fold known) {
#pragma unroll
            for (int j = 0; j < PACKS * N; j++)
                folded = fold_step(known, folded, a[j / N].at[j % N], b[j / N].at[j % N], scale);
        };
        if (PAIRS)
            take_in(FOLD_PRODUCTS);
        else if (fold == FOLD_SQUARES)
            take_in(FOLD_SQUARES);
        else
            take_in(fold);
    }
    return folded;
}

/* Gives all threads of a team the same bits. The whole block calls it. */
__device__ double join_shares(Fold fold, double share, int team) {
    __shared__ double of_warp[BLOCK / WARP];
    for (int half = min(team, WARP) / 2; half > 0; half /= 2)
        share = fold_join(fold, share, __shfl_xor_sync(WHOLE_WARP, share, half));
    if (team <= WARP)
        return share;
    __syncthreads();
    if (threadIdx.x % WARP == 0)
        of_warp[threadIdx.x / WARP] = share;
    __syncthreads();
    const double *shares = of_warp + (threadIdx.x & ~(team - 1)) / WARP;
    double folded = 0;
    for (int warp = 0; warp < team / WARP; warp++)
        folded = fold_join(fold, folded, shares[warp]);
    return folded;
}

template <typename Real, bool PAIRS>
__global__ void __launch_bounds__(BLOCK, PAIRS ? 3 : 4)
    fold_kernel(CALL_PARAMETER, Fold fold, int64_t items, int team_bits) {
    await_earlier_kernels();
    const KernelCall &call = descriptor;
    int team = 1 << team_bits;
    int teams = BLOCK >> team_bits;
    for (int64_t first = int64_t{blockIdx.x} * teams; first < items; first += int64_t{gridDim.x} * teams) {
        int64_t item = first + (threadIdx.x >> team_bits);
        Stretch stretch = item < items ? stretch_at(&call, item) : Stretch{};
        double scale = 1;
        double folded = 0;
        for (bool is_first = true;; is_first = false) {
            folded = join_shares(fold, fold_share<Real, PAIRS>(call, fold, scale, stretch, team), team);
            if (!is_first || PAIRS || fold != FOLD_SQUARES || sizeof(Real) == sizeof(float))
                break;
            scale = item < items ? fold_scale(fold, XM_F64, folded) : 1;
            if (!__syncthreads_or(scale != 1))
                break;
        }
        if (item < items && (threadIdx.x & (team - 1)) == 0)
            fold_finish(&call, fold, scale, item, folded);
    }
}

template <typename Real> XStatus fold_reals(Queue queue, const KernelCall *call) {
    auto fold = static_cast<Fold>(static_cast<int>(call->parameter[0]));
    int team_bits = 0;
    while (1 << team_bits < BLOCK && (PACKS * WIDTH<Real>) << team_bits < last_dim(&call->operand[1], 1))
        team_bits++;
    int64_t items = operand_count(&call->operand[0]);
    return launch(queue, fold == FOLD_PRODUCTS ? fold_kernel<Real, true> : fold_kernel<Real, false>, items,
                  BLOCK >> team_bits, *call, fold, items, team_bits);
}

} // namespace

XStatus cuda_fold_vectors(Queue queue, const KernelCall *call) {
    return BY_DTYPE(call->operand[1].dtype, fold_reals<float>, fold_reals<double>, queue, call);
}
