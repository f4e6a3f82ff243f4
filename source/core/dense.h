/* For operations that do not keep zeros zero. A public function begins with MAKE_DENSE for each operand that
 * it reads: until it returns, a sparse one is replaced as by xm_to_dense, and so by NULL after a failure. */
#ifndef XMEM_CORE_DENSE_H
#define XMEM_CORE_DENSE_H

#include "tensor/list.h"
#include "tensor/tape_hook.h"

static inline const XTensor *dense_operand(const char *call, const XTensor *operand, XTensor **copy) {
    if (!operand || operand->released || !tensor_is_sparse(operand))
        return operand;
    return *copy = report_result(call, tell_copied(call, tensor_to_dense(operand), operand));
}

static inline void release_dense_copy(XTensor **copy) {
    if (*copy)
        xm_release(*copy);
}

#define MAKE_DENSE(operand)                                                       \
    __attribute__((cleanup(release_dense_copy))) XTensor *dense_##operand = NULL; \
    (operand) = dense_operand(__func__, operand, &dense_##operand)

/* The same for a list that has been checked, in a function that returns `failure` if a copy fails. */
typedef struct {
    XTensor **tensors; /* NULL if none was sparse; else copies, and views of the others */
    size_t count;
} DenseList;

XStatus dense_list(const char *call, XTensor *const **operands, size_t count, DenseList *list);

static inline void release_dense_list(DenseList *list) {
    list_release(list->tensors, list->count);
}

#define MAKE_LIST_DENSE(operands, count, failure)                                     \
    __attribute__((cleanup(release_dense_list))) DenseList dense_##operands = {NULL}; \
    if (REPORT(dense_list(__func__, &(operands), count, &dense_##operands)) != XM_OK) \
    return failure

#endif
