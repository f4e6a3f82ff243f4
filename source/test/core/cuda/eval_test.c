/* The kernels of fused formulas. Compiling them needs no GPU. */
#include <stdlib.h>

#include "core/eval/cuda/cache.h"
#include "core/eval/cuda/compile.h"
#include "core/eval/cuda/source.h"
#include "core/eval/lower.h"
#include "device/device.h"
#include "test/core/reference.h"

SUITE("core/cuda/eval", ON_GPU);

static Program program_of(const char *formula, const XDType *scalars) {
    Syntax *syntax = test_buffer(sizeof *syntax);
    Program program = {test_buffer(MAX_STEPS * sizeof(Step))};
    CHECK_OK(parse_formula(formula, 3, syntax));
    CHECK_OK(lower_formula(syntax, scalars, &program));
    for (int s = 0; s < program.count; s++)
        program.step[s].operand += program.step[s].action == LOAD;
    return program;
}

TEST_WITH(the_source_has_nothing_of_the_users_text, ON_CPU) {
    const XDType scalars[] = {XM_F32, XM_F32};
    const Form form = {128, 4, 2, 1, 0, 1, 3, {XM_F32, XM_F32, XM_F32}};
    Program first = program_of("pow(a, 12345) + b * 2", scalars);
    Program second = program_of("(power(a,0x7))+ b*7", scalars);
    char *sources[] = {kernel_source(&form, &first), kernel_source(&form, &second)};
    CHECK_TEXT(sources[0], sources[1]);
    free(sources[0]);
    free(sources[1]);
}

TEST_WITH(kernels_compile_for_old_and_new_gpus, ON_CPU) {
    const XDType scalars[] = {XM_BF16, XM_U8, XM_C128};
    Program program = program_of("a > 0 ? f64(gelu(a)) + f64(b / 3) : abs(c * c)", scalars);
    const struct {
        Form form;
        int generation;
    } cases[] = {
        {{128, 2, 2, 1, 0, 1, 4, {XM_F64, XM_BF16, XM_U8, XM_C128}, {ALONG, ALONG, REPEATED, STRIDED}}, 75},
        {{256, 1, 4, 3, 32, 1, 4, {XM_F64, XM_BF16, XM_U8, XM_C128}, {ALONG, STAGED, STRIDED, STAGED}}, 999}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Compiled compiled;
        CHECK_OK(compile_kernel(&cases[i].form, &program, cases[i].generation, &compiled));
        bool is_machine_code = memcmp(compiled.image, "\177ELF", 4) == 0;
        CHECK_EQUAL(is_machine_code, compiled.generation == cases[i].generation);
        CHECK(is_machine_code || strstr(compiled.image, "griddepcontrol.wait"));
        CHECK(is_machine_code ||
              (strstr(compiled.image, "mul.rn.f64") && !strstr(compiled.image, "mul.f64")));
        free(compiled.image);
    }
}

TEST_WITH(without_nvrtc_no_kernel_compiles, ON_CPU | FRESH) {
    const Form form = {128, 4, 2, 1, 0, 1, 2, {XM_F32, XM_F32}};
    Program program = program_of("a * a", (XDType[]){XM_F32});
    library_hide("libnvrtc");
    for (int attempt = 0; attempt < 2; attempt++) {
        CHECK_FAILS(report_status("xm_eval", compile_kernel(&form, &program, 90, &(Compiled){NULL})),
                    XM_ERR_UNSUPPORTED, "needs the CUDA toolkit's NVRTC", "libnvrtc.so.", "cannot open");
    }
}

TEST_WITH(without_nvrtc_only_formulas_fail, ON_GPU | FRESH) {
    XTensor *x = FLOATS(1, 2);
    library_hide("libnvrtc");
    CHECK_NULL(xm_eval("a * a", &x, 1), XM_ERR_UNSUPPORTED, "xm_eval", "NVRTC", "libnvrtc.so.");
    CHECK_FAILS(xm_eval_into(x, "a * a", &x, 1), XM_ERR_UNSUPPORTED, "xm_eval_into", "NVRTC");
    CHECK_SAME(xm_square(x), FLOATS(1, 4));
}

static KernelCounts counts(void) {
    return kernel_counts(device_find(test_device()));
}

TEST(other_numbers_and_lengths_need_no_other_kernel) {
    XTensor *x = FLOATS(1, 2, 3, 4, 5, 6, 7, 8);
    CHECK_SAME(xm_eval("a * 2 - 2", &x, 1), xm_affine(x, 2, -2));
    size_t loaded = counts().loaded;
    x = xm_range(test_pool(), XM_F32, 0, 100001, 1);
    CHECK_SAME(xm_eval("a*0.5 - 7", &x, 1), xm_affine(x, 0.5, -7));
    CHECK_EQUAL(counts().loaded, loaded);
}

enum { THREADS = 8, BITS = 9, FORMULAS = KEPT_KERNELS + 2 * THREADS };

/* Each number spells another formula, whose value for 1 is that number. */
static void evaluate_many(size_t index, void *one) {
    XScope scope = xm_scope_begin();
    for (size_t number = index; number < FORMULAS; number += THREADS) {
        char formula[16 * BITS] = "0";
        for (size_t bit = 0, length = 1; bit < BITS; bit++)
            length += (size_t)sprintf(formula + length, number >> bit & 1 ? "+a*%d" : "+!a*%d", 1 << bit);
        CHECK_SAME(xm_eval(formula, one, 1), I32((int32_t)number));
    }
    xm_scope_end(scope);
}

TEST_WITH(a_gpu_keeps_a_bounded_number, HEAVY) {
    size_t loaded = counts().loaded;
    run_threads(THREADS, evaluate_many, &(XTensor *){I32(1)});
    CHECK_EQUAL(counts().loaded, loaded + FORMULAS);
    CHECK_BETWEEN(counts().kept, KEPT_KERNELS / 2, KEPT_KERNELS + THREADS);
}
