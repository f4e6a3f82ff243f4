/* The host's own products, in each instruction set that this machine has, and on a model of AMX. */
#include <sys/mman.h>
#include <unistd.h>

#include "core/blas.h"
#include "core/linalg/cpu/blocked.h"
#include "core/linalg/cpu/dispatch.h"
#include "test/core/amx_model.h"
#include "test/core/reference.h"
#include "test/support/isa.h"

SUITE("core/blocked", ON_CPU);

static const XDType DTYPES[] = {XM_BF16, XM_F16, XM_F32};

/* Rows, terms and columns. They end within vectors, tiles and pairs, and pass each limit of a block. */
static const int64_t SIZES[][3] = {
    {1, 1, 1},    {1, 67, 131}, {3, 8201, 5}, {2, 9, 4111}, {70, 35, 2},
    {4, 1, 4},    {16, 64, 16}, {9, 771, 19}, {33, 31, 49}, {5, 99, 65},
    {81, 18, 80}, {775, 5, 17}, {67, 6, 295}, {6, 7, 1161}, {290, 3, 310},
};

/* ---- exact sums ---- */

/* Small integers, whose sums are exact in any order. The last one lies before a page that cannot be read, and
 * NaN fills the gaps between the lines. */
typedef struct {
    Operand operand;
    float *values; /* row-major */
    char *mapping;
    size_t mapped_bytes;
} Fenced;

static Fenced fenced(XDType dtype, int64_t rows, int64_t columns, bool is_transposed) {
    int64_t lead = (is_transposed ? rows : columns) + random_between(0, 1);
    Layout layout = {2, 0, {rows, columns}, {is_transposed ? 1 : lead, is_transposed ? lead : 1}};
    size_t bytes = (size_t)(offset_over(&layout, 2, rows * columns - 1) + 1) * xm_dtype_size(dtype);
    size_t page = (size_t)getpagesize();
    size_t room = round_up(bytes, page);
    char *mapping = mmap(NULL, room + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mapping != MAP_FAILED && mprotect(mapping + room, page, PROT_NONE) == 0);
    memset(mapping, 0xff, room);
    Fenced matrix = {{mapping + room - bytes, NULL, -1, dtype, XM_READ_WRITE, layout},
                     test_buffer((size_t)(rows * columns) * sizeof(float)),
                     mapping,
                     room + page};
    for (int64_t i = 0; i < rows * columns; i++) {
        matrix.values[i] = (float)((int)(random_bits() & 15) - 8);
        store_f32(dtype, matrix.operand.data, operand_offset(&matrix.operand, i), matrix.values[i]);
    }
    return matrix;
}

typedef enum { SETS, SCALES_AND_ADDS, ADDS_BIAS, SUMS_IN_F32, VARIANTS } Variant;

static void check_exact(const Microkernels *kernels, XDType dtype, const int64_t *size, int layouts,
                        Variant variant) {
    const int64_t m = size[0];
    const int64_t k = size[1];
    const int64_t n = size[2];
    const XDType given = variant == SUMS_IN_F32 ? XM_F32 : dtype;
    const float alpha = variant == SCALES_AND_ADDS ? 0.25F : 1;
    const float beta = (const float[]){[SCALES_AND_ADDS] = -3, [ADDS_BIAS] = 0, [SUMS_IN_F32] = 1}[variant];
    Fenced all[] = {fenced(given, m, n, false), fenced(dtype, m, k, layouts & 1),
                    fenced(dtype, k, n, layouts & 2), fenced(dtype, 1, n, false)};
    KernelCall call = {.id = variant == ADDS_BIAS ? KERNEL_BIASED_PRODUCT : KERNEL_PRODUCT,
                       .parameter = {[PRODUCT_ALPHA] = alpha, [PRODUCT_BETA] = beta},
                       .operand = {all[0].operand, all[1].operand, all[2].operand, all[3].operand}};
    if (beta == 0)
        memset(all[0].mapping, 0xff, all[0].mapped_bytes - (size_t)getpagesize());
    CHECK_OK(blocked_product(&call, kernels));
    for (int64_t i = 0; i < m * n; i++) {
        const float *row = all[1].values + i / n * k;
        const float *column = all[2].values + i % n;
        float sum = variant == ADDS_BIAS ? all[3].values[i % n] : 0;
        for (int64_t term = 0; term < k; term++)
            sum += row[term] * column[term * n];
        double expected = scalar_round(given, alpha * sum + beta * all[0].values[i]);
        double actual = load_f32(given, all[0].operand.data, operand_offset(&all[0].operand, i));
        if (actual != expected)
            test_fail(__FILE__, __LINE__, "element %d is %g, not %g", (int)i, actual, expected);
    }
    for (size_t i = 0; i < COUNT_OF(all); i++)
        munmap(all[i].mapping, all[i].mapped_bytes);
}

static void check_all_sizes(const char *name, const Microkernels *kernels, XDType dtype) {
    for (size_t round = 0; round < 4 * COUNT_OF(SIZES); round++) {
        Variant variant = (Variant)random_below(VARIANTS);
        test_context("%s, %s, size %zu, layouts %zu, variant %d", name, xm_dtype_name(dtype), round / 4,
                     round % 4, variant);
        check_exact(kernels, dtype, SIZES[round / 4], (int)(round % 4), variant);
    }
}

TEST_WITH(sums_are_exact_and_rounded_once_at_any_size_and_layout, FRESH | BARE) {
    CHECK_OK(xm_set_thread_count(1));
    for (Isa isa = ISA_PORTABLE; isa < ISA_AMX && use_isa(isa); isa++)
        for (size_t i = 0; i < (isa > ISA_AVX512 ? 1 : COUNT_OF(DTYPES)); i++)
            check_all_sizes(isa_name(isa), microkernels_for(DTYPES[i]), DTYPES[i]);
}

#if HAS_X86_KERNELS
TEST(so_they_are_on_amx) {
    if (isa_best(ISA_AMX) != ISA_AMX)
        test_skip("the processor or the system has no AMX");
    check_all_sizes("amx", &amx_kernels, XM_BF16);
}

TEST(so_they_are_on_a_model_of_amx) {
    if (isa_best(ISA_AVX512) != ISA_AVX512)
        test_skip("packing for AMX takes AVX-512");
    Microkernels kernels = amx_kernels;
    kernels.multiply = multiply_on_model_tiles;
    check_all_sizes("the model", &kernels, XM_BF16);
}
#endif

/* ---- the same bits ---- */

static XTensor *normals(XDType dtype, XShape shape, bool is_transposed, int64_t shift) {
    int64_t count = shape.dim[0] * shape.dim[1] * shape.dim[2];
    XTensor *flat =
        xm_slice(xm_empty(test_pool(), dtype, XM_SHAPE(shift + count)), 0, shift, shift + count, 1);
    CHECK_OK(xm_fill_normal(flat, 0, 1, (uint64_t)count));
    if (!is_transposed)
        return xm_reshape(flat, shape);
    return xm_transpose(xm_reshape(flat, XM_SHAPE(shape.dim[0], shape.dim[2], shape.dim[1])), 1, 2);
}

static XTensor *product_of_normals(XDType dtype, const int64_t *size, bool is_transposed, int64_t shift,
                                   int threads) {
    XTensor *a = normals(dtype, XM_SHAPE(size[0], size[1], size[2]), false, shift);
    XTensor *b = normals(dtype, XM_SHAPE(size[0], size[2], size[3]), is_transposed, shift);
    CHECK_OK(xm_set_thread_count(threads));
    XTensor *product = xm_matmul(a, b);
    CHECK_OK(xm_set_thread_count(1));
    return product;
}

TEST_WITH(neither_addresses_nor_threads_change_a_bit, FRESH | BARE) {
    static const int64_t sizes[][4] = {
        {1, 2, 301, 203}, {1, 70, 401, 90}, {1, 20, 210, 150}, {101, 5, 33, 7}};
    FOR_EACH_ISA (isa) {
        XDType dtype = isa > ISA_AVX512 ? XM_BF16 : XM_F32;
        for (size_t round = 0; round < 2 * COUNT_OF(sizes); round++) {
            test_context("%s, round %zu", isa_name(isa), round);
            XDType ours = isa == ISA_PORTABLE && round > 1 ? XM_F16 : dtype;
            CHECK_SAME(product_of_normals(ours, sizes[round / 2], round % 2, 3, 5),
                       product_of_normals(ours, sizes[round / 2], round % 2, 0, 1));
        }
    }
}

/* ---- the ends of the range ---- */

TEST_WITH(times_one_every_number_stays_but_where_bf16_instructions_flush_it, FRESH | BARE) {
    enum { CODES = 1 << 16, ROWS = FEW_ROWS + 1 };
    uint16_t *codes = test_buffer(CODES * sizeof *codes);
    uint16_t *products = test_buffer((size_t)ROWS * CODES * sizeof *products);
    for (size_t code = 0; code < CODES; code++)
        codes[code] = (uint16_t)code;
    FOR_EACH_ISA (isa) {
        for (size_t i = 0; i < 2; i++) {
            XDType dtype = DTYPES[i];
            XTensor *row = xm_from_host(test_pool(), dtype, XM_SHAPE(1, CODES), codes);
            CHECK_OK(xm_read(xm_matmul(xm_full(test_pool(), dtype, XM_SHAPE(ROWS, 1), 1), row), products,
                             (size_t)ROWS * CODES * sizeof *products));
            for (int code = 0; code < CODES; code++) {
                float value = load_f32(dtype, codes, code);
                float product = load_f32(dtype, products, code);
                bool is_flushed = isa > ISA_AVX512 && fpclassify(value) == FP_SUBNORMAL;
                if (isnan(value) ? !isnan(product) : product != (is_flushed ? 0 : value))
                    test_fail(__FILE__, __LINE__, "%s makes %g of the %s %g", isa_name(isa), product,
                              xm_dtype_name(dtype), value);
            }
        }
    }
}

TEST_WITH(an_unknown_instruction_set_is_refused, FRESH | BARE) {
    setenv("XMEM_ISA", "mmx", 1);
    CHECK_NULL(xm_pool_new(XM_CPU, NULL), XM_ERR_ARGUMENT, "XMEM_ISA", "avx2");
}
