/* NVRTC is some 100 MB, so it is opened only by the first formula that runs on a GPU. It then stays. */
#include "core/eval/cuda/compile.h"

#include <cuda.h>
#include <nvrtc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/symbol.h"
#include "core/eval/cuda/source.h"

#define NVRTC_FUNCTIONS(X)       \
    X(nvrtcGetErrorString)       \
    X(nvrtcGetNumSupportedArchs) \
    X(nvrtcGetSupportedArchs)    \
    X(nvrtcCreateProgram)        \
    X(nvrtcDestroyProgram)       \
    X(nvrtcCompileProgram)       \
    X(nvrtcGetProgramLogSize)    \
    X(nvrtcGetProgramLog)        \
    X(nvrtcGetCUBINSize)         \
    X(nvrtcGetCUBIN)             \
    X(nvrtcGetPTXSize)           \
    X(nvrtcGetPTX)

static struct {
#define DECLARE(name) __typeof__(name) *(name);
    NVRTC_FUNCTIONS(DECLARE)
#undef DECLARE
    Cause absence;
} nvrtc;

/* That of the toolkit which has compiled the other kernels, since its functions of math.h have the same bits.
 */
static void open_library(void) {
    char name[32];
    snprintf(name, sizeof name, "libnvrtc.so.%d", CUDA_VERSION / 1000);
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    bool is_whole = library != NULL;
#define FIND(function) is_whole = is_whole && FIND_FUNCTION(nvrtc.function, library, #function);
    NVRTC_FUNCTIONS(FIND)
#undef FIND
    if (!is_whole) {
        (void)fail(XM_ERR_UNSUPPORTED, "a formula on a GPU needs the CUDA toolkit's NVRTC: %s", dlerror());
        nvrtc.absence = *noted_cause();
    }
}

static XStatus nvrtc_check(nvrtcResult result, const char *what) {
    if (result == NVRTC_SUCCESS)
        return XM_OK;
    return fail(result == NVRTC_ERROR_OUT_OF_MEMORY ? XM_ERR_NO_MEMORY : XM_ERR_DEVICE, "%s gave %s", what,
                nvrtc.nvrtcGetErrorString(result));
}
#define CALL(function, ...) nvrtc_check(nvrtc.function(__VA_ARGS__), #function)

/* The latest that NVRTC knows, and that is not newer than the GPU's. */
static XStatus choose_generation(int of_gpu, int *chosen) {
    int count = 0;
    TRY(CALL(nvrtcGetNumSupportedArchs, &count));
    int *known = calloc((size_t)count, sizeof *known);
    XStatus status = known ? CALL(nvrtcGetSupportedArchs, known) : fail_records();
    *chosen = 0;
    for (int i = 0; status == XM_OK && i < count; i++)
        *chosen = known[i] <= of_gpu && known[i] > *chosen ? known[i] : *chosen;
    free(known);
    if (status == XM_OK && *chosen == 0)
        return fail(XM_ERR_UNSUPPORTED, "NVRTC has no code for compute capability %d.%d", of_gpu / 10,
                    of_gpu % 10);
    return status;
}

/* Adds the compiler's own words to the noted cause. */
static XStatus fail_with_log(nvrtcProgram unit) {
    Cause cause = *noted_cause();
    size_t bytes = 0;
    char *log = nvrtc.nvrtcGetProgramLogSize(unit, &bytes) == NVRTC_SUCCESS ? malloc(bytes) : NULL;
    if (log && nvrtc.nvrtcGetProgramLog(unit, log) == NVRTC_SUCCESS)
        (void)fail(cause.status, "%s: %s", cause.text, log);
    free(log);
    return cause.status;
}

/* No product is fused with a sum, here or in the kernels of the separate calls. */
static XStatus compile_unit(nvrtcProgram unit, bool is_native, Compiled *compiled) {
    char target[48];
    snprintf(target, sizeof target, "--gpu-architecture=%s_%d", is_native ? "sm" : "compute",
             compiled->generation);
    const char *options[] = {target, "--std=c++17", "--device-as-default-execution-space", "--fmad=false"};
    if (CALL(nvrtcCompileProgram, unit, COUNT_OF(options), options) != XM_OK)
        return fail_with_log(unit);
    TRY(is_native ? CALL(nvrtcGetCUBINSize, unit, &compiled->bytes)
                  : CALL(nvrtcGetPTXSize, unit, &compiled->bytes));
    if (!(compiled->image = malloc(compiled->bytes)))
        return fail_records();
    return is_native ? CALL(nvrtcGetCUBIN, unit, compiled->image) : CALL(nvrtcGetPTX, unit, compiled->image);
}

XStatus compile_kernel(const Form *form, const Program *program, int generation, Compiled *compiled) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    *compiled = (Compiled){NULL};
    pthread_once(&once, open_library);
    if (nvrtc.absence.status != XM_OK)
        return adopt_cause(&nvrtc.absence);
    TRY(choose_generation(generation, &compiled->generation));
    char *source = kernel_source(form, program);
    if (!source)
        return noted_cause()->status;
    nvrtcProgram unit = NULL;
    XStatus status = CALL(nvrtcCreateProgram, &unit, source, "formula.cu", kernel_headers.count,
                          kernel_headers.texts, kernel_headers.names);
    free(source);
    TRY(status);
    status = compile_unit(unit, compiled->generation == generation, compiled);
    nvrtc.nvrtcDestroyProgram(&unit);
    if (status != XM_OK)
        free(compiled->image);
    return status;
}
