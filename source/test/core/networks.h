/* Random tensor networks with paths, and their values by xm_einsum, one step after another. */
#ifndef XMEM_TEST_CORE_NETWORKS_H
#define XMEM_TEST_CORE_NETWORKS_H

#include "core/network/fit.h"
#include "test/core/reference.h"

enum { MOST_TENSORS = 48, MOST_LABELS = 160 };

typedef struct {
    int rank;
    int32_t label[XM_MAX_RANK];
} Term;

typedef struct {
    size_t count;
    Term term[MOST_TENSORS], output;
    int32_t label_count;
    int64_t length[MOST_LABELS];
    XEinsumStep steps[MOST_TENSORS];
    XTensor *operands[MOST_TENSORS];
} TestNetwork;

/* A state of about so many elements, with gates on a few of its axes each. Some gates are diagonal, and some
 * change the number of axes. The path applies them in turn, and most of the axes that are left are open. */
TestNetwork *random_circuit(int64_t elements, int64_t longest, size_t gates);

/* A few tensors whose labels are on one to three of them, along a random path. */
TestNetwork *random_graph(size_t count, int32_t labels, int64_t longest);

/* Three tensors of some thousand elements, which share enough for a BLAS, and may share a batch. */
TestNetwork *random_triangle(void);

/* Gives it new operands, which keep the values on the way near 1. */
void draw_operands(TestNetwork *network, XMem *pool, XDType dtype, bool scattered);

/* Along its path, unless the options have one. They may be NULL. */
XEinsumPlan *plan_network(const TestNetwork *network, const XEinsumOptions *options);

XTensor *run_network(const TestNetwork *network, const XEinsumPlan *plan);

size_t count_instructions(const XEinsumPlan *plan, Opcode opcode);

/* In double precision on the host. */
XTensor *network_by_pairs(const TestNetwork *network);

/* That the largest error is within a few hundred epsilons of the largest element. */
#define CHECK_AGREES(tensor, expected) check_agrees(SITE(#tensor), tensor, expected)
void check_agrees(Site site, const XTensor *tensor, const XTensor *expected);

#endif
