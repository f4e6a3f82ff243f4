/* A warp's strip of rows, and its two products on tensor cores with rows in shared memory.
 *
 * A row is made of words, each an f32 or a pair of 16-bit numbers, and the type float stands for either. mma
 * deals a matrix out to eight quads of four lanes: a quad has rows `quad` and `quad` + 8. Which words a lane
 * has is ours to choose, if both factors agree. Of each 16 it has 4 neighbours here, so all accesses take 16
 * bytes, and the sums of one product are a factor of the next as they lie. */
#ifndef XMEM_CORE_ATTENTION_CUDA_STRIP_CUH
#define XMEM_CORE_ATTENTION_CUDA_STRIP_CUH

#include "core/attention/cuda/instructions.cuh"
#include "core/attention/cuda/row.cuh"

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

static inline __device__ float quad_max(float x) {
    x = fmaxf(x, __shfl_xor_sync(WHOLE_WARP, x, 1));
    return fmaxf(x, __shfl_xor_sync(WHOLE_WARP, x, 2));
}

/* ---- formats ---- */

/* Tensor cores cut off a factor's last 13 bits, which takes away this share of it on average. Adding as much
 * first rounds without bias, in one instruction, and leaves TF32's own numbers and NaN as they are. */
constexpr float MEAN_CUT = 0.72F / 2048;

/* Never fused with the product that made x, which would give one pass more digits than another. */
static inline __device__ float cut_off(float x) {
    return __fsub_rn(x, __uint_as_float(__float_as_uint(x) & ~0x1fffU));
}

/* If EXACT, two more products add what TF32 cuts off each factor. */
template <bool EXACT> struct Tf32 {
    static constexpr XDType SCALAR = XM_F32;
    static constexpr int IN_A_WORD = 1;
    static constexpr bool TAKES_MASKS = EXACT; /* the other's passes have no register to spare */

    /* x * scale, ready for the tensor cores. */
    static __device__ float factor(float x, float scale = 1) {
        return EXACT ? x * scale : x * (scale * (1 + MEAN_CUT));
    }

    /* The same for a word of an operand. */
    static __device__ float word(float x, float scale = 1) {
        return factor(x, scale);
    }

    /* With SWAPPED, b a gives the bits that a b gives without. */
    template <bool SWAPPED = false> static __device__ void multiply(float (&sums)[4], float4 a, float2 b) {
        if (EXACT) {
            float4 rest_of_a = {cut_off(a.x), cut_off(a.y), cut_off(a.z), cut_off(a.w)};
            float2 rest_of_b = {cut_off(b.x), cut_off(b.y)};
            mma<SCALAR>(sums, SWAPPED ? a : rest_of_a, SWAPPED ? rest_of_b : b);
            mma<SCALAR>(sums, SWAPPED ? rest_of_a : a, SWAPPED ? b : rest_of_b);
        }
        mma<SCALAR>(sums, a, b);
    }
};

/* f16 or bf16. Their words are factors as they are, and a scale waits for the sums. */
template <XDType SCALAR_> struct Halves {
    static constexpr XDType SCALAR = SCALAR_;
    static constexpr int IN_A_WORD = 2;
    static constexpr bool TAKES_MASKS = true;

    static __device__ float factor(float x, float scale) {
        return x * scale;
    }

    static __device__ float word(float x, float) {
        return x;
    }

    template <bool SWAPPED = false> static __device__ void multiply(float (&sums)[4], float4 a, float2 b) {
        mma<SCALAR>(sums, a, b);
    }
};

/* ---- strips ---- */

/* One head's part of an operand, in words. The keys and values end where their padding begins. */
template <typename Format> struct Words {
    float *data;
    int64_t stride;
    int rows, width;

    __device__ Words(const Heads &heads, int operand, Head head)
        : data(reinterpret_cast<float *>(heads.operand[operand].data) +
               row_offset(&heads, operand, head, 0) / Format::IN_A_WORD),
          stride(heads.operand[operand].row_stride / Format::IN_A_WORD),
          rows(operand == K || operand == V ? head.keys
               : has_row_per_key(operand)   ? heads.keys
                                            : heads.queries),
          width(heads.width / Format::IN_A_WORD) {}

    __device__ bool has(int row, int column) const {
        return row < rows && column < width;
    }

    __device__ float4 &four(int row, int column) const {
        return *reinterpret_cast<float4 *>(data + row * stride + column);
    }

    __device__ float4 four_or_zeros(int row, int column) const {
        return has(row, column) ? __ldca(&four(row, column)) : float4{};
    }
};

/* Rows are padded with zeros to WIDTH numbers. A strip has 16 * STACK of them, and meets STEP others at a
 * time. */
template <typename Format_, int WIDTH_, int STACK, int STEP_> struct Strip : Format_ {
    using Format = Format_;
    using Matrix = Words<Format>;
    static constexpr bool HAS_PAIRS = Format::IN_A_WORD == 2;
    static constexpr int WIDTH = WIDTH_, WORDS = WIDTH / Format::IN_A_WORD, STEP = STEP_, ROWS = 16 * STACK;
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
        return row * WORDS + (column ^ 4 * riffled(row % 8));
    }

    template <int COLUMNS> struct Sums {
        float part[STACK][COLUMNS / 8][4] = {};

        __device__ float &operator()(int own_row, int own_column) {
            return part[own_row / 2][own_column / 2][own_row % 2 * 2 + own_column % 2];
        }
    };
    using Scores = Sums<STEP>;
    using Rows = Sums<WIDTH>;

    /* The strip's rows of an operand as left factors, in registers or else in shared memory that is the
     * lane's own. */
    template <bool IN_REGISTERS> struct Held {
        static constexpr int PARTS = STACK * WORDS / 8, SHARED_FOURS = IN_REGISTERS ? 0 : PARTS * WARP;
        float4 registers[IN_REGISTERS ? PARTS : 1];
        float4 *shared;
        float scale;

        __device__ float4 &part(int level, int i) {
            return IN_REGISTERS ? registers[i * STACK + level] : shared[(i * STACK + level) * WARP];
        }

        __device__ Held(const Matrix &matrix, int first, float4 *room, float scale_ = 1)
            : shared(room + threadIdx.x / WARP * SHARED_FOURS + threadIdx.x % WARP), scale(scale_) {
            auto word = [&](float x) { return Format::word(x, scale); };
            UNROLLED (int level = 0; level < STACK; level++) {
                UNROLLED (int i = 0; i < WORDS / 16; i++) {
                    float4 a = matrix.four_or_zeros(first + row(2 * level), four(i));
                    float4 b = matrix.four_or_zeros(first + row(2 * level + 1), four(i));
                    part(level, 2 * i) = {word(a.x), word(b.x), word(a.y), word(b.y)};
                    part(level, 2 * i + 1) = {word(a.z), word(b.z), word(a.w), word(b.w)};
                }
            }
        }
    };

    /* The product of each held row with each of the step's, times `scale` and that of the held rows. */
    template <bool SWAPPED = false, typename Left>
    static __device__ Scores compare(Left &held, const float *step, float scale = 1) {
        Scores scores;
        UNROLLED (int i = 0; i < WORDS / 16; i++) {
            float4 b[STEP / 8];
            UNROLLED (int j = 0; j < STEP / 8; j++)
                b[j] = *reinterpret_cast<const float4 *>(step + place(quad(), four(i % 2)) + 8 * j * WORDS +
                                                         i / 2 * 32);
            UNROLLED (int half = 0; half < 2; half++) {
                UNROLLED (int level = 0; level < STACK; level++) {
                    float4 a = held.part(level, 2 * i + half);
                    UNROLLED (int j = 0; j < STEP / 8; j++)
                        Format::template multiply<SWAPPED>(scores.part[level][j], a,
                                                           {Format::word(half ? b[j].z : b[j].x, scale),
                                                            Format::word(half ? b[j].w : b[j].y, scale)});
                }
            }
        }
        if constexpr (HAS_PAIRS) {
            UNROLLED (int i = 0; i < OWN_ROWS; i++)
                UNROLLED (int j = 0; j < OWN_COLUMNS; j++)
                    scores(i, j) = times(scores(i, j), held.scale * scale);
        }
        return scores;
    }

    template <bool READY>
    static __device__ void gather_singles(Rows &sums, const Scores &weights, const float *step) {
        auto factor = [](float x) { return Format::factor(x); };
        UNROLLED (int j = 0; j < STEP / 8; j++) {
            UNROLLED (int i = 0; i < WORDS / 32; i++) {
                const float *corner = step + 8 * j * WORDS + 32 * i;
                float4 b = *reinterpret_cast<const float4 *>(corner + place(column(0), 4 * riffled(quad())));
                float4 c = *reinterpret_cast<const float4 *>(corner + place(column(1), 4 * riffled(quad())));
                UNROLLED (int level = 0; level < STACK; level++) {
                    const float *w = weights.part[level][j];
                    float4 a = READY ? float4{w[0], w[2], w[1], w[3]}
                                     : float4{factor(w[0]), factor(w[2]), factor(w[1]), factor(w[3])};
                    Format::multiply(sums.part[level][4 * i], a, {factor(b.x), factor(c.x)});
                    Format::multiply(sums.part[level][4 * i + 1], a, {factor(b.y), factor(c.y)});
                    Format::multiply(sums.part[level][4 * i + 2], a, {factor(b.z), factor(c.z)});
                    Format::multiply(sums.part[level][4 * i + 3], a, {factor(b.w), factor(c.w)});
                }
            }
        }
    }

    static __device__ float pair(float first, float second) {
        return pair_of<Format::SCALAR>(first, second);
    }

    /* Takes 16 rows by 16 numbers at a time, of which a lane points to half a row. */
    static __device__ void gather_pairs(Rows &sums, const Scores &weights, const float *step) {
        int lane = threadIdx.x % WARP;
        UNROLLED (int j = 0; j < STEP / 16; j++) {
            float4 a[STACK];
            UNROLLED (int level = 0; level < STACK; level++) {
                const float *w = weights.part[level][2 * j], *x = weights.part[level][2 * j + 1];
                a[level] = {pair(w[0], w[1]), pair(w[2], w[3]), pair(x[0], x[1]), pair(x[2], x[3])};
            }
            UNROLLED (int i = 0; i < WORDS / 8; i++) {
                float4 b = load_columns(step + place(lane % 16, i % 4 * 8 + lane / 16 * 4) + 16 * j * WORDS +
                                        i / 4 * 32);
                UNROLLED (int level = 0; level < STACK; level++) {
                    Format::multiply(sums.part[level][2 * i], a[level], {b.x, b.y});
                    Format::multiply(sums.part[level][2 * i + 1], a[level], {b.z, b.w});
                }
            }
        }
    }

    /* Adds the step's rows to the strip's, by these weights, which if READY are factors already. */
    template <bool READY = false>
    static __device__ void gather(Rows &sums, const Scores &weights, const float *step) {
        if constexpr (HAS_PAIRS)
            gather_pairs(sums, weights, step);
        else
            gather_singles<READY>(sums, weights, step);
    }

    /* Without the intrinsic, the compiler splits these stores. */
    static __device__ void write_singles(const Matrix &matrix, int row, const float *x) {
        UNROLLED (int i = 0; i < WORDS / 16; i++) {
            int at = i / 2 * 8 + i % 2;
            if (matrix.has(row, four(i)))
                __stwb(&matrix.four(row, four(i)), float4{x[at], x[at + 2], x[at + 4], x[at + 6]});
        }
    }

    /* A lane has every fourth word. Neighbours trade one of each two, so that a quad fills a sector at once.
     */
    static __device__ void write_pairs(const Matrix &matrix, int row, const float *x) {
        bool is_odd = place_in_quad() % 2 == 1;
        UNROLLED (int i = 0; i < WORDS / 8; i++) {
            float early = pair(x[4 * i], x[4 * i + 1]), late = pair(x[4 * i + 2], x[4 * i + 3]);
            float traded = __shfl_xor_sync(WHOLE_WARP, is_odd ? early : late, 1);
            int column = 8 * i + place_in_quad() + (is_odd ? 3 : 0);
            if (matrix.has(row, column))
                __stwb(reinterpret_cast<float2 *>(matrix.data + row * matrix.stride + column),
                       is_odd ? float2{traded, late} : float2{early, traded});
        }
    }

    /* One of the lane's rows. Returns the row's bit in the strip if a number is not finite, and otherwise 0.
     */
    static __device__ unsigned write(const Matrix &matrix, int first, Rows &sums, int own_row, float scale) {
        static_assert(ROWS <= WARP, "a word has a bit for each");
        float x[WIDTH / 4], probe = 0;
        UNROLLED (int i = 0; i < WIDTH / 4; i++) {
            x[i] = sums(own_row, i) * scale;
            probe = fmaf(x[i], 0, probe);
        }
        if constexpr (HAS_PAIRS)
            write_pairs(matrix, first + row(own_row), x);
        else
            write_singles(matrix, first + row(own_row), x);
        return isnan(probe) && matrix.has(first + row(own_row), 0) ? 1U << row(own_row) : 0;
    }
};

#endif
