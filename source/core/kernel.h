/* What passes from an operation to a back end: one plain descriptor, which may be copied and run later.
 * Operations have checked it already, and never launch a kernel whose result has no elements. */
#ifndef XMEM_CORE_KERNEL_H
#define XMEM_CORE_KERNEL_H

#include <math.h>

#include "core/kernels/attention.h"
#include "core/kernels/index.h"
#include "core/kernels/layers.h"
#include "core/kernels/linalg.h"
#include "core/kernels/map.h"
#include "core/kernels/network.h"
#include "core/kernels/optimize.h"
#include "core/kernels/reduce.h"
#include "core/kernels/sort.h"
#include "core/kernels/sparse.h"
#include "tensor/scalar.h"
#include "xmem/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

#include "device/deferred_error.h"
#include "tensor/layout.h"

/* kernels/ lists each family's, with their operands in their order. The dtypes there are scalar. */
// clang-format off
#define KERNELS(X)      \
    MAP_KERNELS(X)      \
    OPTIMIZE_KERNELS(X) \
    REDUCE_KERNELS(X)   \
    INDEX_KERNELS(X)    \
    LAYERS_KERNELS(X)   \
    SORT_KERNELS(X)     \
    SPARSE_KERNELS(X)   \
    LINALG_KERNELS(X)   \
    NETWORK_KERNELS(X)  \
    ATTENTION_KERNELS(X)
// clang-format on

#define KERNEL_ID(ID, name) KERNEL_##ID,
typedef enum { KERNELS(KERNEL_ID) } KernelId;
#undef KERNEL_ID

enum { MAX_OPERANDS = 28, MAX_PARAMETERS = 8 };

typedef struct {
    char *data;      /* the first element, or a sparse operand's values */
    int64_t *keys;   /* a sparse operand's; its layout leads to keys as a dense one's leads to elements */
    int64_t entries; /* of a sparse operand; negative for a dense one */
    XDType dtype;
    XAccess access;
    Layout layout; /* its offset is in `data` already */
} Operand;

typedef struct {
    KernelId id;
    unsigned formula; /* of KERNEL_MAP: a FormulaId */
    uint64_t seed;
    double parameter[MAX_PARAMETERS];
    const Rule *rule;       /* of a kernel that checks its data, */
    ErrorRecord *errors;    /* and where it leaves an error; NULL on the host, where it fails instead */
    const Table *table;     /* of a kernel over lists; whoever copies the call must copy this too */
    const Program *program; /* of KERNEL_EVAL, likewise */
    size_t operand_count;
    Operand operand[MAX_OPERANDS];
} KernelCall;

/* Queues the kernel, or on the host runs it. The descriptor is done with when it returns. */
typedef XStatus Launcher(Queue queue, const KernelCall *call);

Launcher cpu_launch;
Launcher cuda_launch;

/* For a back end added with device_add. Call it before other threads use the library. */
void launcher_register(const Backend *backend, Launcher *launcher);

/* The number of indices into the first `rank` axes, and where the index-th of them in row-major order lies.
 */
PORTABLE int64_t count_over(const Layout *layout, int rank) {
    int64_t count = 1;
    for (int axis = 0; axis < rank; axis++)
        count *= layout->dim[axis];
    return count;
}

PORTABLE int64_t offset_over(const Layout *layout, int rank, int64_t index) {
    int64_t offset = 0;
#ifdef __CUDA_ARCH__
#pragma unroll 1 /* each turn holds a long division */
#endif
    for (int axis = rank - 1; axis > 0; axis--) {
        offset += index % layout->dim[axis] * layout->stride[axis];
        index /= layout->dim[axis];
    }
    return rank > 0 ? offset + index * layout->stride[0] : 0;
}

/* The same over all of an operand's axes. */
PORTABLE int64_t operand_count(const Operand *operand) {
    return count_over(&operand->layout, operand->layout.rank);
}

PORTABLE int64_t operand_offset(const Operand *operand, int64_t index) {
    return offset_over(&operand->layout, operand->layout.rank, index);
}

/* Axes from the end: 1 is the last. */
PORTABLE int64_t last_dim(const Operand *operand, int back) {
    return operand->layout.dim[operand->layout.rank - back];
}

PORTABLE int64_t last_stride(const Operand *operand, int back) {
    return operand->layout.stride[operand->layout.rank - back];
}

PORTABLE int64_t divided_up(int64_t count, int64_t part) {
    return (count + part - 1) / part;
}

PORTABLE int64_t lesser(int64_t a, int64_t b) {
    return a < b ? a : b;
}

#ifdef __cplusplus
}
#endif

#endif
