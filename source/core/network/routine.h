/* A tree compiled for one device: a list of instructions, with every tensor's place and order of axes fixed.
 */
#ifndef XMEM_CORE_NETWORK_ROUTINE_H
#define XMEM_CORE_NETWORK_ROUTINE_H

#include "core/network/tree.h"

/* What a run allocates. The block holds all of the steps' results. Slices are added up in the total, by way
 * of the addend where that has a wider dtype than they. */
typedef enum {
    IN_BLOCK,
    IN_RESULT,
    IN_TOTAL,
    IN_ADDEND,
    IN_TABLES,
    IN_WORKSPACE,
    IN_EXPONENTS,
    STORES,
    IN_OPERAND = STORES
} Store;

enum { NO_EXTENT = -1 };

/* Where a tensor begins. */
typedef struct {
    Store store;
    int32_t index; /* of the operand; or until the block is laid out, of the extent there */
    int64_t offset;
    uint32_t first_digit, digit_count;
} Address;

typedef struct {
    Address address;
    XShape shape;
    int64_t stride[XM_MAX_RANK];
} Argument;

/* The first argument is written. A sum is over the second one's first axis. Aligning gives a slice's result
 * the exponent of the total. */
typedef enum {
    DO_FOREST,
    DO_CHAIN,
    DO_PRODUCT,
    DO_MULTIPLY,
    DO_ADD,
    DO_SUM,
    DO_RESCALE,
    DO_ALIGN,
    DO_COPY
} Opcode;

typedef struct {
    Opcode opcode;
    size_t first_argument, argument_count;
    size_t pieces, shared_bytes; /* the parameters of tables.h */
    double multiply_adds;
} Instruction;

/* Instructions run once, or in each slice, or after each run of slices that add up. Each variant has its
 * own for the last two. */
typedef enum { ONCE, EACH_SLICE, EACH_TOTAL } Phase;

static inline unsigned phase_number(Phase phase, unsigned variant) {
    return phase + 2 * variant;
}

/* An array that grows. */
typedef struct {
    void *at;
    size_t count, capacity;
} Vector;

/* A tiny operand that is copied into the block, before all else. */
typedef struct {
    size_t operand;
    int64_t offset;
} Resident;

typedef struct {
    Vector instructions, arguments, digits, residents;
    Vector tables; /* bytes */
    size_t phase_end[1 + 2 * MOST_VARIANTS];
    XDType dtype[STORES];
    int64_t elements[STORES];
    size_t spare_bytes; /* what a sum takes from the pool while it runs */
    int64_t slices, summed_slices;
    int uneven_count;
    TreeLabel uneven[MOST_UNEVEN];
    double multiply_adds;
} Routine;

/* What a routine carries out, as tree_build takes it. */
typedef struct {
    const Network *network;
    const XEinsumStep *steps;
    const int64_t *parts; /* at most MOST_UNEVEN labels have uneven ones */
    size_t budget;        /* tiny tensors and workspace are kept to a share of so many bytes */
    bool rescales;
} Scheme;

/* For operands with these strides on this device. No tensor may have more than MOST_ELEMENTS. routine_free
 * follows, even a failure. */
XStatus routine_compile(Routine *routine, const Scheme *scheme, XTensor *const *operands);
void routine_free(Routine *routine);

/* What a run takes from the pool. */
double routine_peak(const Routine *routine, const XMem *pool);

typedef struct {
    int64_t first, end;
    XProgress *progress;
    void *payload;
    int64_t *exponent; /* as for xm_einsum_run_scaled, or NULL */
} SliceRange;

XTensor *routine_run(const Routine *routine, const Network *network, XTensor *const *operands,
                     const SliceRange *range);

#endif
