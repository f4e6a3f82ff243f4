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

/* The first argument is written. A sum is over the second one's first axis. */
typedef enum { DO_FOREST, DO_CHAIN, DO_PRODUCT, DO_MULTIPLY, DO_ADD, DO_SUM, DO_COPY } Opcode;

typedef struct {
    Opcode opcode;
    size_t first_argument, argument_count;
    size_t pieces, shared_bytes; /* the parameters of a forest or a chain */
    double multiply_adds;
} Instruction;

/* Instructions run once, or in each slice, or after each run of slices that add up. */
typedef enum { ONCE, EACH_SLICE, EACH_TOTAL, PHASES } Phase;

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
    size_t phase_end[PHASES];
    XDType dtype[STORES];
    int64_t elements[STORES];
    size_t spare_bytes; /* what a sum takes from the pool while it runs */
    int64_t slices, summed_slices;
} Routine;

/* For operands with these strides on this device. Tiny tensors and workspace are kept to a share of `budget`
 * bytes. routine_free follows, even a failure. */
XStatus routine_compile(Routine *routine, const Tree *tree, XTensor *const *operands, size_t budget);
void routine_free(Routine *routine);

/* What a run takes from the pool. */
double routine_peak(const Routine *routine, const XMem *pool);

typedef struct {
    int64_t first, end;
    XProgress *progress;
    void *payload;
} SliceRange;

#define fail_stopped(slice) \
    fail(XM_ERR_STOPPED, "the progress function has stopped it in slice %lld", (long long)(slice))

XTensor *routine_run(const Routine *routine, const Network *network, XTensor *const *operands,
                     const SliceRange *range);

#endif
