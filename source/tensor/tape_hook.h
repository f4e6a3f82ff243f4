/* How the calls below core/ that copy values tell the calling thread's tape. */
#ifndef XMEM_TENSOR_TAPE_HOOK_H
#define XMEM_TENSOR_TAPE_HOOK_H

#include "tensor/tensor.h"

typedef struct {
    /* A new tensor has the elements of `source`. */
    void (*copied)(const char *call, XTensor *copy, const XTensor *source);
    /* `dst` has been written from `source`, or is about to take it in as a member. */
    void (*wrote)(const char *call, const XTensor *dst, const XTensor *source);
} TapeHook;

/* NULL unless the thread has a tape open. */
extern _Thread_local const TapeHook *tape_hook;

/* Passes on a copy, or NULL. */
static inline XTensor *tell_copied(const char *call, XTensor *copy, const XTensor *source) {
    if (tape_hook && copy)
        tape_hook->copied(call, copy, source);
    return copy;
}
#define COPIED(copy, source) tell_copied(__func__, copy, source)

static inline void tell_wrote(const char *call, const XTensor *dst, const XTensor *source) {
    if (tape_hook)
        tape_hook->wrote(call, dst, source);
}

#endif
