/* Products of two real matrices through cuBLASLt. Choosing a kernel takes it longer than a small product
 * runs, so each handle remembers its choices. */
#ifndef XMEM_CORE_LINALG_CUDA_RECIPES_H
#define XMEM_CORE_LINALG_CUDA_RECIPES_H

#include "core/linalg/cuda/handles.h"

typedef struct Recipe Recipe;

/* For a call of KERNEL_PRODUCT or KERNEL_BIASED_PRODUCT. The recipe is NULL if cuBLASLt has no kernel for it,
 * and otherwise good until the handle's next use. */
XStatus recipe_find(Handle *handle, const KernelCall *call, Recipe **recipe);

XStatus recipe_run(Handle *handle, Recipe *recipe, Queue queue, const KernelCall *call);

#endif
