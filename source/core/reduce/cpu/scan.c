/* Running sums, on bands of rows. */
#include "core/reduce/scan.h"
#include "core/cpu/vector.h"
#include "core/reduce/cpu/band.h"

enum { SCAN_COST = 4 };

#define Wide uint64_t
#define Sum uint64_t
#define NAMED(name) name##_u64
#include "core/reduce/cpu/scan.inc"

#define Wide float
#define Sum double
#define NAMED(name) name##_f32
#include "core/reduce/cpu/scan.inc"

#define Wide double
#define Sum double
#define NAMED(name) name##_f64
#include "core/reduce/cpu/scan.inc"

static XStatus run_program(const KernelCall *call, BandWork *in_u64, BandWork *in_f32, BandWork *in_f64) {
    XDType wide = scalar_wide(call->operand[SOURCE].dtype);
    KernelCall copy;
    for_each_band(running_forward(call, &copy), (int64_t)call->seed, RUN, RUN, SCAN_COST,
                  wide == XM_U64   ? in_u64
                  : wide == XM_F32 ? in_f32
                                   : in_f64);
    return XM_OK;
}

XStatus cpu_stretch_sums(const KernelCall *call) {
    return run_program(call, sum_stretch_u64, sum_stretch_f32, sum_stretch_f64);
}

XStatus cpu_cumsum(const KernelCall *call) {
    return run_program(call, scan_stretch_u64, scan_stretch_f32, scan_stretch_f64);
}
