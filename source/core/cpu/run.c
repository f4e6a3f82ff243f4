#include "core/cpu/run.h"

/* X(dtype, wide type's suffix, wide type) */
#define RUN_DTYPES(X)              \
    X(XM_BOOL, u64, uint64_t)      \
    X(XM_I8, u64, uint64_t)        \
    X(XM_U8, u64, uint64_t)        \
    X(XM_I16, u64, uint64_t)       \
    X(XM_U16, u64, uint64_t)       \
    X(XM_I32, u64, uint64_t)       \
    X(XM_U32, u64, uint64_t)       \
    X(XM_I64, u64, uint64_t)       \
    X(XM_U64, u64, uint64_t)       \
    X(XM_F8_E4M3, f32, float)      \
    X(XM_F8_E5M2, f32, float)      \
    X(XM_F16, f32, float)          \
    X(XM_BF16, f32, float)         \
    X(XM_F32, f32, float)          \
    X(XM_F64, f64, double)         \
    X(XM_C64, c64, float _Complex) \
    X(XM_C128, c128, double _Complex)

#define load_c64(dtype, array, index) ((const float _Complex *)(array))[index]
#define load_c128(dtype, array, index) ((const double _Complex *)(array))[index]
#define store_c64(dtype, array, index, value) (((float _Complex *)(array))[index] = (value))
#define store_c128(dtype, array, index, value) (((double _Complex *)(array))[index] = (value))

#define DEFINE_CONVERSIONS(dtype, wide, Wide)                                                 \
    static void widen_##dtype(const void *from, int64_t stride, int64_t count, void *array) { \
        for (int64_t i = 0; i < count; i++)                                                   \
            ((Wide *)array)[i] = load_##wide(dtype, from, (i * stride));                      \
    }                                                                                         \
    static void narrow_##dtype(void *to, int64_t stride, int64_t count, const void *array) {  \
        for (int64_t i = 0; i < count; i++)                                                   \
            store_##wide(dtype, to, (i * stride), ((const Wide *)array)[i]);                  \
    }
RUN_DTYPES(DEFINE_CONVERSIONS)

#define CONVERSIONS_ENTRY(dtype, wide, Wide) [dtype] = {widen_##dtype, narrow_##dtype},
static const struct {
    void (*widen)(const void *from, int64_t stride, int64_t count, void *array);
    void (*narrow)(void *to, int64_t stride, int64_t count, const void *array);
} conversions[] = {RUN_DTYPES(CONVERSIONS_ENTRY)};

static char *run_address(Run run) {
    return run.operand->data + (size_t)run.offset * xm_dtype_size(run.operand->dtype);
}

void run_widen(Run run, void *array) {
    conversions[run.operand->dtype].widen(run_address(run), last_stride(run.operand, 1), run.count, array);
}

void run_narrow(Run run, const void *array) {
    conversions[run.operand->dtype].narrow(run_address(run), last_stride(run.operand, 1), run.count, array);
}

static bool is_array(Run run) {
    return run.operand->dtype == run_dtype(run.operand->dtype) && last_stride(run.operand, 1) == 1;
}

void *run_open(Run run, RunBuffer *buffer) {
    if (is_array(run))
        return run_address(run);
    if (run.operand->access & XM_READ)
        run_widen(run, buffer);
    return buffer;
}

void run_close(Run run, const RunBuffer *buffer) {
    if (!is_array(run) && run.operand->access & XM_WRITE)
        run_narrow(run, buffer);
}
