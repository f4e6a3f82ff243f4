/* NVTX lies wholly in its headers, and needs no driver. Without a profiler each call tests one pointer. */
#include <nvtx3/nvToolsExt.h>

#include "device/profile.h"

void profile_begin(const char *name) {
    (void)nvtxRangePushA(name);
}

void profile_end(void) {
    (void)nvtxRangePop();
}
