/* A warp's strip of rows, and its two products on tensor cores with rows in shared memory.
 *
 * mma.m16n8k8 deals a matrix out to eight quads of four lanes: a quad has rows `quad` and `quad` + 8. Which
 * columns a lane has is ours to choose, if both factors agree. Of each 16 columns it has 4 neighbours here,
 * so all accesses take 16 bytes, and the sums of one product are a factor of the next as they lie. */
#ifndef XMEM_CORE_ATTENTION_CUDA_STRIP_CUH
#define XMEM_CORE_ATTENTION_CUDA_STRIP_CUH

#include "core/attention/heads.h"
#include "core/cuda/grid.cuh"

#define UNROLLED _Pragma("unroll") for

static inline __device__ int quad() {
    return threadIdx.x % WARP / 4;
}

static inline __device__ int place_in_quad() {
    return threadIdx.x % 4;
}

/* 0, 4, 1, 5, 2, 6, 3, 7. */
static inline __device__ int riffled(unsigned i) {
    return i / 2 + i % 2 * 4;
}

static inline __device__ float quad_sum(float x) {
    x += __shfl_xor_sync(WHOLE_WARP, x, 1);
    return x + __shfl_xor_sync(WHOLE_WARP, x, 2);
}

static inline __device__ float quad_max(float x) {
    x = fmaxf(x, __shfl_xor_sync(WHOLE_WARP, x, 1));
    return fmaxf(x, __shfl_xor_sync(WHOLE_WARP, x, 2));
}

/* ---- one product of 16 x 8 by 8 x 8 ---- */

static inline __device__ void mma(float (&sums)[4], float4 a, float2 b) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(__float_as_uint(a.x)), "r"(__float_as_uint(a.y)), "r"(__float_as_uint(a.z)),
          "r"(__float_as_uint(a.w)), "r"(__float_as_uint(b.x)), "r"(__float_as_uint(b.y)));
#endif
}

/* Tensor cores cut off a factor's last 13 bits, which takes away this share of it on average. Adding as much
 * first rounds without bias, in one instruction, and leaves TF32's own numbers and NaN as they are. */
constexpr float MEAN_CUT = 0.72F / 2048;

/* Never fused with the product that made x, which would give one pass more digits than another. */
static inline __device__ float cut_off(float x) {
    return __fsub_rn(x, __uint_as_float(__float_as_uint(x) & ~0x1fffU));
}

/* One head's part of an operand. */
struct Matrix {
    float *data;
    int64_t stride;
    int rows, width;

    __device__ Matrix(const Heads &heads, int operand, Head head)
        : data(reinterpret_cast<float *>(heads.operand[operand].data) + row_offset(&heads, operand, head, 0)),
          stride(heads.operand[operand].row_stride),
          rows(has_row_per_key(operand) ? heads.keys : heads.queries), width(heads.width) {}

    __device__ bool has(int row, int column) const {
        return row < rows && column < width;
    }

    __device__ float4 &four(int row, int column) const {
        return *reinterpret_cast<float4 *>(data + row * stride + column);
    }

    __device__ float4 four_or_zeros(int row, int column) const {
        return has(row, column) ? __ldg(&four(row, column)) : float4{};
    }
};

/* Rows are padded with zeros to WIDTH. A strip has 16 * STACK of them, and meets STEP others at a time. If
 * EXACT, two more products add what TF32 cuts off each factor. */
template <int WIDTH_, bool EXACT, int STACK, int STEP_> struct Strip {
    static constexpr int WIDTH = WIDTH_, STEP = STEP_, ROWS = 16 * STACK;
    static constexpr int OWN_ROWS = 2 * STACK, OWN_COLUMNS = STEP / 4; /* a lane's */

    /* Where a lane's i-th row lies in the strip, its i-th score in the step, and its i-th four in a row. */
    static __device__ int row(int i) {
        return 8 * i + quad();
    }

    static __device__ int column(int i) {
        return i / 2 * 8 + 2 * place_in_quad() + i % 2;
    }

    static __device__ int four(int i) {
        return 16 * i + 4 * place_in_quad();
    }

    /* Where a four lies in shared memory. A row's are shuffled, so that no two lanes meet in a bank. */
    static __device__ int place(int row, int column) {
        return row * WIDTH + (column ^ 4 * riffled(row % 8));
    }

    template <int COLUMNS> struct Sums {
        float part[STACK][COLUMNS / 8][4] = {};

        __device__ float &operator()(int own_row, int own_column) {
            return part[own_row / 2][own_column / 2][own_row % 2 * 2 + own_column % 2];
        }
    };
    using Scores = Sums<STEP>;
    using Rows = Sums<WIDTH>;

    /* x * scale, ready for the tensor cores. */
    static __device__ float factor(float x, float scale = 1) {
        return EXACT ? x * scale : x * (scale * (1 + MEAN_CUT));
    }

    /* With SWAPPED, b a gives the bits that a b gives without. */
    template <bool SWAPPED = false> static __device__ void multiply(float (&sums)[4], float4 a, float2 b) {
        if (EXACT) {
            float4 rest_of_a = {cut_off(a.x), cut_off(a.y), cut_off(a.z), cut_off(a.w)};
            float2 rest_of_b = {cut_off(b.x), cut_off(b.y)};
            mma(sums, SWAPPED ? a : rest_of_a, SWAPPED ? rest_of_b : b);
            mma(sums, SWAPPED ? rest_of_a : a, SWAPPED ? b : rest_of_b);
        }
        mma(sums, a, b);
    }

    /* The strip's rows of an operand as left factors, in registers or else in shared memory that is the
     * lane's own. */
    template <bool IN_REGISTERS> struct Held {
        static constexpr int PARTS = STACK * WIDTH / 8, SHARED_FOURS = IN_REGISTERS ? 0 : PARTS * WARP;
        float4 registers[IN_REGISTERS ? PARTS : 1];
        float4 *shared;

        __device__ float4 &part(int level, int i) {
            return IN_REGISTERS ? registers[i * STACK + level] : shared[(i * STACK + level) * WARP];
        }

        __device__ Held(const Matrix &matrix, int first, float4 *room, float scale = 1)
            : shared(room + threadIdx.x / WARP * SHARED_FOURS + threadIdx.x % WARP) {
            UNROLLED (int level = 0; level < STACK; level++) {
                UNROLLED (int i = 0; i < WIDTH / 16; i++) {
                    float4 a = matrix.four_or_zeros(first + row(2 * level), four(i));
                    float4 b = matrix.four_or_zeros(first + row(2 * level + 1), four(i));
                    part(level, 2 * i) = {factor(a.x, scale), factor(b.x, scale), factor(a.y, scale),
                                          factor(b.y, scale)};
                    part(level, 2 * i + 1) = {factor(a.z, scale), factor(b.z, scale), factor(a.w, scale),
                                              factor(b.w, scale)};
                }
            }
        }
    };

    /* The product of each held row with each of the step's. */
    template <bool SWAPPED = false, typename Left>
    static __device__ Scores compare(Left &held, const float *step, float scale = 1) {
        Scores scores;
        UNROLLED (int i = 0; i < WIDTH / 16; i++) {
            float4 b[STEP / 8];
            UNROLLED (int j = 0; j < STEP / 8; j++)
                b[j] = *reinterpret_cast<const float4 *>(step + place(quad(), four(i % 2)) + 8 * j * WIDTH +
                                                         i / 2 * 32);
            UNROLLED (int half = 0; half < 2; half++) {
                UNROLLED (int level = 0; level < STACK; level++) {
                    float4 a = held.part(level, 2 * i + half);
                    UNROLLED (int j = 0; j < STEP / 8; j++)
                        multiply<SWAPPED>(
                            scores.part[level][j], a,
                            {factor(half ? b[j].z : b[j].x, scale), factor(half ? b[j].w : b[j].y, scale)});
                }
            }
        }
        return scores;
    }

    /* Adds the step's rows to the strip's, by these weights, which if READY are factors already. */
    template <bool READY = false>
    static __device__ void gather(Rows &sums, const Scores &weights, const float *step) {
        UNROLLED (int j = 0; j < STEP / 8; j++) {
            UNROLLED (int i = 0; i < WIDTH / 32; i++) {
                const float *corner = step + 8 * j * WIDTH + 32 * i;
                float4 b = *reinterpret_cast<const float4 *>(corner + place(column(0), 4 * riffled(quad())));
                float4 c = *reinterpret_cast<const float4 *>(corner + place(column(1), 4 * riffled(quad())));
                UNROLLED (int level = 0; level < STACK; level++) {
                    const float *w = weights.part[level][j];
                    float4 a = READY ? float4{w[0], w[2], w[1], w[3]}
                                     : float4{factor(w[0]), factor(w[2]), factor(w[1]), factor(w[3])};
                    multiply(sums.part[level][4 * i], a, {factor(b.x), factor(c.x)});
                    multiply(sums.part[level][4 * i + 1], a, {factor(b.y), factor(c.y)});
                    multiply(sums.part[level][4 * i + 2], a, {factor(b.z), factor(c.z)});
                    multiply(sums.part[level][4 * i + 3], a, {factor(b.w), factor(c.w)});
                }
            }
        }
    }

    /* One of the lane's rows. Returns the row's bit in the strip if a number is not finite, and otherwise 0.
     * Without the intrinsic, the compiler splits these stores. */
    static __device__ unsigned write(const Matrix &matrix, int first, Rows &sums, int own_row, float scale) {
        static_assert(ROWS <= WARP, "a word has a bit for each");
        float probe = 0;
        UNROLLED (int i = 0; i < WIDTH / 16; i++) {
            int at = i / 2 * 8 + i % 2;
            float4 x = {sums(own_row, at) * scale, sums(own_row, at + 2) * scale,
                        sums(own_row, at + 4) * scale, sums(own_row, at + 6) * scale};
            if (matrix.has(first + row(own_row), four(i)))
                __stwb(&matrix.four(first + row(own_row), four(i)), x);
            probe = fmaf(x.x, 0, fmaf(x.y, 0, fmaf(x.z, 0, fmaf(x.w, 0, probe))));
        }
        return isnan(probe) && matrix.has(first + row(own_row), 0) ? 1U << row(own_row) : 0;
    }
};

#endif
