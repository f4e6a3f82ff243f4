/* The record of a tensor's handle: a dtype and a layout over a storage. */
#ifndef XMEM_TENSOR_HANDLE_H
#define XMEM_TENSOR_HANDLE_H

#include "tensor/storage.h"

struct XTensor {
    Ring link;      /* in its thread's scopes; NULL outside all */
    uint64_t scope; /* when it was made, and the depth of the scope that owns it */
    Storage *storage;
    int64_t offset; /* in elements, as the strides are */
    XDType dtype;
    uint32_t element_bytes;
    uint32_t locks;
    uint8_t rank;
    uint8_t shard;
    bool row_major;
    bool released : 1; /* then it has no data, unless it is still locked */
    bool is_users : 1; /* the user has been given it */
    int64_t axes[];    /* the dimensions, then the strides */
};

enum { SMALL_HANDLE_RANK = 4 };

static inline size_t handle_bytes(int rank) {
    return sizeof(XTensor) +
           sizeof(int64_t[2]) * (rank <= SMALL_HANDLE_RANK ? SMALL_HANDLE_RANK : XM_MAX_RANK);
}

/* Under its shard's lock. */
static inline void handle_leave_scope(XTensor *tensor) {
    if (tensor->link.newer) {
        ring_remove(&tensor->link);
        tensor->link = (Ring){0};
        tensor->scope = 0;
    }
}

#endif
