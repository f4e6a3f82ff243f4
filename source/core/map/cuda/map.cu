/* The formulas on a GPU. There is one kernel for each wide type, number of inputs and size of pack, which
 * chooses the formula and the operands' dtypes as it runs. All threads choose alike, and once for many
 * elements, so that costs little beside the memory; a kernel for each choice would take far too long to
 * compile.
 *
 * The Makefile has no product fused with a sum here, so that a fused formula can have the same bits.
 */
#include "core/cuda/pack.cuh"
#include "core/map/kernel.h"

constexpr int MAP_BLOCK = 128;
constexpr int PACKS = 4; /* that a thread takes of each operand */
constexpr int PACKED_RANK = 4;

/* ---- the wide types ---- */

template <typename Wide> struct Arithmetic;

#define FORMULA_CASE(ID, name, inputs, gives, w)                                       \
    case FORMULA_##ID:                                                                 \
        if constexpr ((inputs) == INPUTS)                                              \
            _Pragma("unroll") for (int i = 0; i < N; i++) x[0][i] =                    \
                name##_##w(x[0][i], x[INPUTS > 1][i], x[INPUTS > 2 ? 2 : 0][i], p, q); \
        return;

#define DEFINE_ARITHMETIC(w, Wide, DTYPE, kind)                                                         \
    template <> struct Arithmetic<Wide> {                                                               \
        static constexpr XDType dtype = DTYPE;                                                          \
        static Wide number(double value) {                                                              \
            return number_##w(value);                                                                   \
        }                                                                                               \
        static __device__ Wide widen(XDType scalar, const void *array, int index) {                     \
            return widen_##w(scalar, array, index);                                                     \
        }                                                                                               \
        static __device__ void narrow(XDType scalar, void *array, int index, Wide value) {              \
            narrow_##w(scalar, array, index, value);                                                    \
        }                                                                                               \
        template <int INPUTS, int N>                                                                    \
        static __device__ __forceinline__ void apply(FormulaId formula, Wide (*x)[N], Wide p, Wide q) { \
            switch (formula) { kind##_FORMULAS(FORMULA_CASE, w) default : return; }                     \
        }                                                                                               \
    };
WIDE_TYPES(DEFINE_ARITHMETIC)

/* ---- the plan: a launch is quicker with few bytes of parameters ---- */

struct Stream {
    char *data;
    uint8_t scalar;
    uint8_t bytes; /* of one access */
    bool repeats;  /* one number stands for a whole pack */
};

/* The axes run from the fastest one, which counts packs. */
template <typename Wide, int OPERANDS, int RANK> struct MapPlan {
    Wide p, q;
    FormulaId formula;
    uint32_t packs;
    int rank;
    Stream operand[OPERANDS];
    struct {
        Divisor length;
        uint32_t stride[OPERANDS]; /* in bytes */
    } axis[RANK];
};

/* ---- the kernel ---- */

template <int BYTES> struct alignas(BYTES < 16 ? BYTES : 16) Bytes {
    using Word = std::conditional_t<BYTES == 1, uint8_t, std::conditional_t<BYTES == 2, uint16_t, uint32_t>>;
    Word words[BYTES / sizeof(Word)];
};

template <int BYTES, int ROOM>
static __device__ __forceinline__ void fetch_all(Bytes<ROOM> (&raw)[PACKS], const char *data,
                                                 const uint32_t (&offset)[PACKS]) {
    if constexpr (BYTES <= ROOM)
#pragma unroll
        for (int u = 0; u < PACKS; u++) {
            auto fetched = *reinterpret_cast<const Bytes<BYTES> *>(data + offset[u]);
            raw[u] = {};
#pragma unroll
            for (int i = 0; i < (BYTES + 3) / 4; i++)
                raw[u].words[i] = fetched.words[i];
        }
}

/* Only starts the loads, so that those of all inputs are under way together. */
template <int ROOM>
static __device__ __forceinline__ void fetch(Bytes<ROOM> (&raw)[PACKS], const Stream &input,
                                             const uint32_t (&offset)[PACKS]) {
    if (input.bytes >= ROOM)
        fetch_all<ROOM>(raw, input.data, offset);
    else if (input.bytes == 8)
        fetch_all<8>(raw, input.data, offset);
    else if (input.bytes == 4)
        fetch_all<4>(raw, input.data, offset);
    else if (input.bytes == 2)
        fetch_all<2>(raw, input.data, offset);
    else
        fetch_all<1>(raw, input.data, offset);
}

template <typename Wide> __device__ constexpr bool is_at_home(XDType scalar) {
    return scalar == XM_BOOL || wide_of(scalar) == Arithmetic<Wide>::dtype;
}

template <typename Wide, int PACK, int ROOM>
static __device__ __forceinline__ void widen(Wide (&x)[PACKS * PACK], const Stream &input,
                                             const Bytes<ROOM> (&raw)[PACKS]) {
#define WIDEN_CASE(SCALAR, bytes)                                           \
    case SCALAR:                                                            \
        if constexpr (is_at_home<Wide>(SCALAR)) {                           \
            _Pragma("unroll") for (int i = 0; i < PACKS * PACK; i++) x[i] = \
                Arithmetic<Wide>::widen(SCALAR, &raw[i / PACK], i % PACK);  \
        } else {                                                            \
            __builtin_unreachable();                                        \
        }                                                                   \
        break;
    switch (input.scalar) {
        SCALAR_TYPES(WIDEN_CASE)
    default:
        __builtin_unreachable();
    }
    if (PACK > 1 && input.repeats)
#pragma unroll
        for (int i = 0; i < PACKS * PACK; i++)
            x[i] = x[i - i % PACK];
}

template <XDType SCALAR, int BYTES, typename Wide, int PACK>
static __device__ __forceinline__ void store_all(char *data, const uint32_t (&offset)[PACKS],
                                                 const Wide (&x)[PACKS * PACK], int packs_left) {
#pragma unroll
    for (int u = 0; u < PACKS; u++) {
        Bytes<BYTES * PACK> narrowed;
#pragma unroll
        for (int i = 0; i < PACK; i++)
            Arithmetic<Wide>::narrow(SCALAR, &narrowed, i, x[u * PACK + i]);
        if (u * MAP_BLOCK < packs_left)
            *reinterpret_cast<Bytes<BYTES * PACK> *>(data + offset[u]) = narrowed;
    }
}

/* The blocks that must fit a multiprocessor, which bounds the registers. One narrow input needs the most
 * threads to keep enough bytes under way. */
#if __CUDA_ARCH__ < 800
template <typename Wide, int INPUTS> constexpr int LEAST_BLOCKS = 8;
#else
template <typename Wide, int INPUTS> constexpr int LEAST_BLOCKS = INPUTS == 1 && sizeof(Wide) == 4 ? 12 : 8;
#endif

/* A thread past the end reads the last pack again, and stores nothing. */
template <typename Wide, int INPUTS, int PACK, typename Plan>
static __global__ void __launch_bounds__(MAP_BLOCK, LEAST_BLOCKS<Wide, INPUTS>)
    map_kernel(const __grid_constant__ Plan plan) {
    await_earlier_kernels();
    uint32_t first = blockIdx.x * (PACKS * MAP_BLOCK) + threadIdx.x;
    uint32_t rest[PACKS];
    uint32_t offset[INPUTS + 1][PACKS] = {};
#pragma unroll
    for (int u = 0; u < PACKS; u++)
        rest[u] = min(first + u * MAP_BLOCK, plan.packs - 1);
#pragma unroll 1
    for (int a = 0; a < plan.rank - 1; a++) {
#pragma unroll
        for (int u = 0; u < PACKS; u++) {
            uint32_t further = plan.axis[a].length.quotient(rest[u]);
            uint32_t index = rest[u] - further * plan.axis[a].length.value;
            rest[u] = further;
#pragma unroll
            for (int k = 0; k <= INPUTS; k++)
                offset[k][u] += index * plan.axis[a].stride[k];
        }
    }
#pragma unroll
    for (int k = 0; k <= INPUTS; k++)
#pragma unroll
        for (int u = 0; u < PACKS; u++)
            offset[k][u] += rest[u] * plan.axis[plan.rank - 1].stride[k];

    constexpr int ROWS = INPUTS > 0 ? INPUTS : 1;
    Wide x[ROWS][PACKS * PACK] = {};
    if constexpr (INPUTS > 0) {
        Bytes<sizeof(Wide) * PACK> raw[INPUTS][PACKS];
#pragma unroll
        for (int k = 0; k < INPUTS; k++)
            fetch(raw[k], plan.operand[k + 1], offset[k + 1]);
#pragma unroll
        for (int k = 0; k < INPUTS; k++)
            widen<Wide, PACK>(x[k], plan.operand[k + 1], raw[k]);
    }
    Arithmetic<Wide>::template apply<INPUTS>(plan.formula, x, plan.p, plan.q);

    int packs_left = static_cast<int>(plan.packs - first);
#define STORE_CASE(SCALAR, bytes)                                                                    \
    case SCALAR:                                                                                     \
        if constexpr (INPUTS == 1 || is_at_home<Wide>(SCALAR))                                       \
            store_all<SCALAR, bytes, Wide, PACK>(plan.operand[0].data, offset[0], x[0], packs_left); \
        return;
    switch (plan.operand[0].scalar) { SCALAR_TYPES(STORE_CASE) }
}

/* ---- launching ---- */

template <typename Wide, int INPUTS, int PACK, int RANK>
static XStatus launch_plan(Queue queue, const KernelCall &call) {
    const Layout &layout = call.operand[0].layout;
    MapPlan<Wide, INPUTS + 1, RANK> plan = {
        Arithmetic<Wide>::number(call.parameter[0]), Arithmetic<Wide>::number(call.parameter[1]),
        static_cast<FormulaId>(call.formula), static_cast<uint32_t>(operand_count(&call.operand[0]) / PACK),
        layout.rank};
    for (int a = 0; a < layout.rank - 1; a++)
        plan.axis[a].length = Divisor(last_dim(&call.operand[0], a + 1) / (a == 0 ? PACK : 1));
    for (int k = 0; k <= INPUTS; k++) {
        const Operand &operand = call.operand[k];
        int64_t bytes = static_cast<int64_t>(xm_dtype_size(operand.dtype));
        bool repeats = last_stride(&operand, 1) == 0;
        plan.operand[k] = {operand.data, static_cast<uint8_t>(operand.dtype),
                           static_cast<uint8_t>(repeats ? bytes : bytes * PACK), repeats};
        for (int a = 0; a < layout.rank; a++)
            plan.axis[a].stride[k] =
                static_cast<uint32_t>(last_stride(&operand, a + 1) * bytes * (a == 0 ? PACK : 1));
    }
    void *arguments[] = {&plan};
    auto kernel = map_kernel<Wide, INPUTS, PACK, decltype(plan)>;
    static FoundKernel found;
    return cuda_launch_found(queue, reinterpret_cast<const void *>(kernel), &found,
                             (plan.packs - 1) / (PACKS * MAP_BLOCK) + 1, MAP_BLOCK, arguments);
}

template <typename Wide, int INPUTS> static XStatus launch_inputs(Queue queue, const KernelCall &call) {
    constexpr int PACK = 16 / sizeof(Wide);
    bool packed = call.operand[0].layout.rank <= PACKED_RANK && lies_in_packs(call.operand[0], PACK);
    packed &=
        xm_dtype_size(call.operand[0].dtype) <= sizeof(Wide); /* or each store would fill half a sector */
    for (int k = 1; k <= INPUTS; k++)
        packed &= last_stride(&call.operand[k], 1) == 0 || lies_in_packs(call.operand[k], PACK);
    if constexpr (PACK > 1)
        if (packed)
            return launch_plan<Wide, INPUTS, PACK, PACKED_RANK>(queue, call);
    return launch_plan<Wide, INPUTS, 1, XM_MAX_RANK>(queue, call);
}

template <typename Wide> static XStatus launch_wide(Queue queue, const KernelCall &call) {
    constexpr XStatus (*by_inputs[])(Queue, const KernelCall &) = {
        launch_inputs<Wide, 0>, launch_inputs<Wide, 1>, launch_inputs<Wide, 2>, launch_inputs<Wide, 3>};
    return by_inputs[call.operand_count - 1](queue, call);
}

/* ---- cutting a call to what a plan can hold ---- */

/* The axis along which an operand reaches furthest, if its bytes span 2^31 or more; else -1. */
static int axis_to_halve(const Operand &operand) {
    const Layout &layout = operand.layout;
    int furthest = 0;
    int64_t span = 1;
    auto reach = [&](int axis) { return (layout.dim[axis] - 1) * layout.stride[axis]; };
    for (int axis = 0; axis < layout.rank; axis++) {
        span += reach(axis);
        furthest = reach(axis) > reach(furthest) ? axis : furthest;
    }
    return static_cast<size_t>(span) * xm_dtype_size(operand.dtype) > INT32_MAX ? furthest : -1;
}

XStatus cuda_map(Queue queue, const KernelCall *call) {
    const Layout &layout = call->operand[0].layout;
    for (size_t k = 0; k < call->operand_count; k++) {
        int axis = axis_to_halve(call->operand[k]);
        if (axis >= 0)
            return launch_in_two(cuda_map, queue, call, axis,
                                 int64_t{1} << floor_log2(static_cast<size_t>(layout.dim[axis] - 1)));
    }
    /* The odd end of a long vector would keep all of it from going in packs. */
    if (layout.rank == 1 && layout.dim[0] > 1 << 20 && layout.dim[0] % 4 != 0)
        return launch_in_two(cuda_map, queue, call, 0, layout.dim[0] / 4 * 4);

#define LAUNCH_CASE(w, Wide, dtype, kind) \
    case dtype:                           \
        return launch_wide<Wide>(queue, *call);
    switch (map_wide(call)) {
        WIDE_TYPES(LAUNCH_CASE)
    default:
        __builtin_unreachable();
    }
}
