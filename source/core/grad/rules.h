/* The rules in rules/, each with what its operation records beside its inputs. */
#ifndef XMEM_CORE_GRAD_RULES_H
#define XMEM_CORE_GRAD_RULES_H

#include "core/grad/rule.h"
#include "core/map/map.h"

/* As tape_record, for the result of any formula. */
XTensor *record_map(const char *call, XTensor *result, const Map *map);

Backward dropout_backward; /* number: the rate; whole: the seed */

/* The inputs of a product, each of which is saved if the other wants a gradient. */
#define FACTORS(a, b) .input = {a, b}, .saved = {is_recorded(b) ? (a) : NULL, is_recorded(a) ? (b) : NULL}

/* As tape_record, for the result of xm_matmul. */
XTensor *record_matmul(XTensor *result, const XTensor *a, const XTensor *b);

Backward dot_backward;           /* FACTORS; whole: the AxisMask */
Backward einsum_backward;        /* FACTORS; text: the spec */
Backward add_by_labels_backward; /* text: the spec */

/* whole: the AxisMask; number: what the sum was divided by */
Backward sum_backward;
Backward variance_backward; /* saved: x */
Backward extreme_backward;  /* saved: x and the result */

Backward sum_to_backward;
Backward norm_backward; /* saved: x and the result; whole: the AxisMask, and the XNorm */

/* whole: the axis */
Backward concatenate_backward;
Backward stack_backward;
Backward gather_backward; /* saved: the indices */
Backward sort_backward;   /* saved: the places that the values came from */

Backward to_csr_backward;   /* saved: the row starts and the columns */
Backward from_csr_backward; /* saved: the result */

/* The keys of a sparse tensor, as a new vector in the rule's scope. */
XTensor *keys_of(const XTensor *sparse, XMem *pool);

#endif
