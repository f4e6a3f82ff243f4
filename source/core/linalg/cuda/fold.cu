/* Dot products and norms. A team of threads takes each stretch: one thread for a few elements, and a whole
 * block for many. */
#include "core/cuda/pack.cuh"
#include "core/linalg/fold.h"

namespace {

constexpr int PACKS = 4; /* that a thread has under way from each operand */

template <typename Real, int N>
__device__ Pack<Real, N> pack_at(const Operand &vectors, int64_t start, int i) {
    const Real *first = reinterpret_cast<const Real *>(vectors.data) + start;
    return *reinterpret_cast<const Pack<Real, N> *>(first + (N > 1 ? i : i * last_stride(&vectors, 1)));
}

template <typename Real, int N>
__device__ double fold_share(const KernelCall &call, Fold fold, double scale, Stretch stretch, int team) {
    double folded = 0;
    for (int first = static_cast<int>(threadIdx.x & (team - 1)) * N; first < stretch.length;
         first += PACKS * team * N) {
        Pack<Real, N> a[PACKS] = {};
        Pack<Real, N> b[PACKS] = {};
#pragma unroll
        for (int pack = 0; pack < PACKS; pack++) {
            int i = first + pack * team * N;
            if (i < stretch.length)
                a[pack] = pack_at<Real, N>(call.operand[1], stretch.a, i);
            if (i < stretch.length && fold == FOLD_PRODUCTS)
                b[pack] = pack_at<Real, N>(call.operand[2], stretch.b, i);
        }
        auto take_in = [&](Fold known) {
#pragma unroll
            for (int i = 0; i < PACKS * N; i++)
                folded = fold_step(known, folded, a[i / N].at[i % N], b[i / N].at[i % N], scale);
        };
        if (fold == FOLD_PRODUCTS)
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

template <typename Real, int N>
__global__ void fold_kernel(CALL_PARAMETER, Fold fold, int64_t items, int team_bits) {
    int team = 1 << team_bits;
    int teams = BLOCK >> team_bits;
    for (int64_t first = int64_t{blockIdx.x} * teams; first < items; first += int64_t{gridDim.x} * teams) {
        int64_t item = first + (threadIdx.x >> team_bits);
        Stretch stretch = item < items ? stretch_at(&call, item) : Stretch{};
        double scale = 1;
        double folded = 0;
        for (bool is_first = true;; is_first = false) {
            folded = join_shares(fold, fold_share<Real, N>(call, fold, scale, stretch, team), team);
            if (!is_first || fold != FOLD_SQUARES || sizeof(Real) == sizeof(float))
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
    constexpr int N = 16 / sizeof(Real);
    bool packed = lies_in_packs(call->operand[1], N) && lies_in_packs(*fold_partners(call), N);
    int team_bits = 0;
    while (1 << team_bits < BLOCK && (PACKS * (packed ? N : 1)) << team_bits < last_dim(&call->operand[1], 1))
        team_bits++;
    int64_t items = operand_count(&call->operand[0]);
    return launch(queue, packed ? fold_kernel<Real, N> : fold_kernel<Real, 1>, items, BLOCK >> team_bits,
                  *call, static_cast<Fold>(static_cast<int>(call->parameter[0])), items, team_bits);
}

} // namespace

XStatus cuda_fold_vectors(Queue queue, const KernelCall *call) {
    return BY_DTYPE(call->operand[1].dtype, fold_reals<float>, fold_reals<double>, queue, call);
}
