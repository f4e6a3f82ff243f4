/* Going through the instruction sets. A test that does so is FRESH, since the choice lasts. */
#ifndef XMEM_TEST_SUPPORT_ISA_H
#define XMEM_TEST_SUPPORT_ISA_H

#include <stdbool.h>
#include <stdlib.h>

#include "base/isa.h"

/* False if this machine lacks it. */
static inline bool use_isa(Isa isa) {
    setenv("XMEM_ISA", isa_name(isa), 1);
    isa_forget();
    return isa_best(ISA_AMX) == isa;
}

#define FOR_EACH_ISA(isa) for (Isa isa = ISA_PORTABLE; (isa) < ISA_COUNT && use_isa(isa); (isa)++)

#endif
