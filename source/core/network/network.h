/* The labels and lengths of an einsum's operands. */
#ifndef XMEM_CORE_NETWORK_NETWORK_H
#define XMEM_CORE_NETWORK_NETWORK_H

#include "tensor/tensor.h"

enum { MOST_OPERANDS = 1 << 20 };

/* Its labels are numbered from 0, in the order of the user's names for them. */
typedef struct {
    XDType dtype;
    size_t operand_count;
    size_t *starts;  /* operand i has the axes from starts[i] up to starts[i + 1] */
    int32_t *labels; /* of each axis */
    int64_t *dims;   /* likewise: 1 where the operand broadcasts */
    size_t label_count;
    int32_t *names;
    int64_t *lengths;
    int output_rank;
    int32_t output[XM_MAX_RANK];
} Network;

/* Each checks its arguments, which are as in xmem/network.h. network_free follows, even a failure. */
XStatus network_from_spec(Network *network, const char *spec, XTensor *const *operands, size_t count);
XStatus network_from_labels(Network *network, const int32_t *labels, const int32_t *output, int output_rank,
                            XTensor *const *operands, size_t count);
void network_free(Network *network);

/* Whether the operands have the network's dtype and shapes. */
XStatus network_check_operands(const Network *network, XTensor *const *operands, size_t count);

/* The label that has this name, or -1. */
int32_t network_find(const Network *network, int32_t name);

/* The result's axis that has this label, or -1. */
int network_output_axis(const Network *network, int32_t label);

XShape network_shape(const Network *network);

/* Whether some label has length 0, so that the result is zeros. */
bool network_is_empty(const Network *network);

/* In which the steps are worked out. */
static inline XDType network_work_dtype(const Network *network) {
    return xm_dtype_size(network->dtype) < sizeof(float) ? XM_F32 : network->dtype;
}

#endif
