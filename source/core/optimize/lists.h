/* Running a kernel over whole lists of tensors, in groups and tables. */
#ifndef XMEM_CORE_OPTIMIZE_LISTS_H
#define XMEM_CORE_OPTIMIZE_LISTS_H

#include "core/call.h"
#include "core/optimize/table.h"
#include "tensor/reserve.h"

typedef struct {
    KernelId id;
    int roles;
    size_t count;
    XTensor *const *list[MOST_ROLES];
    double parameter[MAX_PARAMETERS];
    XTensor *sums;                  /* for a kernel that takes them */
    uint64_t seed;                  /* for one that rounds weights */
    const Reservation *reservation; /* NULL if it has none */
} Lists;

/* The tiles that a tensor takes as the first role. A sparse one counts its stored values. */
int64_t tiles_of(const XTensor *tensor);

/* As reservation_begin, for the lists' indices. */
XStatus lists_reserve(Lists *lists, Reservation *reservation);

/* Runs the kernel on the indices from `begin` to before `end`, which take effect in their order. */
XStatus lists_run(const Lists *lists, size_t begin, size_t end);

#endif
