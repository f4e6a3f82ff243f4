/* The library's microkernel for AMX, compiled against a model of its instructions. It runs on any x86-64. */
#ifndef XMEM_TEST_CORE_AMX_MODEL_H
#define XMEM_TEST_CORE_AMX_MODEL_H

#include "core/linalg/cpu/microkernels.h"

void multiply_on_model_tiles(StripProduct *product);

#endif
