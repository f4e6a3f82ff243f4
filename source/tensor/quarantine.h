/* A handle that the user has released waits here before its memory serves another, so that a call can tell
 * that it is released. The ledger's lock guards the quarantine, which all threads share. */
#ifndef XMEM_TENSOR_QUARANTINE_H
#define XMEM_TENSOR_QUARANTINE_H

#include "tensor/tensor.h"

enum { QUARANTINE_LENGTH = 4096 };

/* Handles come in two sizes, and each size has a queue. So a handle that enters is traded for a record like
 * it, and a loop needs no malloc however its ranks are mixed. */
enum { SMALL_HANDLE_RANK = 4 };

static inline size_t handle_bytes(int rank) {
    return sizeof(XTensor) +
           sizeof(int64_t[2]) * (rank <= SMALL_HANDLE_RANK ? SMALL_HANDLE_RANK : XM_MAX_RANK);
}

/* Takes a released handle, which still has its storage, and leaves it an empty one. It stays for
 * QUARANTINE_LENGTH more, or in debug mode for good. */
void quarantine_admit(XTensor *tensor);

/* Frees those that debug mode has kept, for a test that counts memory. Not under the lock. */
void quarantine_forget_debugged(void);

#endif
