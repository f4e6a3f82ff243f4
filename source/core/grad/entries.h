/* Gradients that follow the entries of a sparse tensor. One that has been made from a vector of values is 0
 * elsewhere whatever the sources are, so only the gradient at its entries is ever needed. */
#ifndef XMEM_CORE_GRAD_ENTRIES_H
#define XMEM_CORE_GRAD_ENTRIES_H

#include "core/grad/rule.h"

/* The rule for such a tensor, which is row-major. Its input is the vector, and it has saved the tensor. */
Backward entries_backward;

/* Records a new row-major tensor as made from its values, and those as the operation's result. A failure
 * releases it. */
XTensor *record_entries(XTensor *sparse, const Operation *operation);

/* For the pass: the gradient that this rule is given, which is a vector too. */
XTensor *gradient_at_entries(Node *node);

/* The way there: sample_at_entries, recorded under the name of a call. Its gradient is sparse. */
XTensor *recorded_sample(const char *call, const XTensor *source, const XTensor *pattern);

#endif
