/* The specs of xmem/einsum.h, matched with their operands. */
#ifndef XMEM_CORE_EINSUM_SPEC_H
#define XMEM_CORE_EINSUM_SPEC_H

#include "core/map/formula.h"
#include "tensor/tensor.h"

/* A label is a letter's ASCII code or, for an axis of "...", its number from the last one, which is less. */
typedef uint8_t AxisLabel;
enum { LABELS = 128 };

typedef struct {
    int count;
    AxisLabel at[LABELS];
} Labels;

static inline void labels_add(Labels *labels, AxisLabel label) {
    labels->at[labels->count++] = label;
}

bool labels_contain(const Labels *labels, AxisLabel label);

/* An operand by its labels. It has each at most once, since a diagonal is one axis whose stride is a sum. It
 * has none for an axis of length 1, so that it broadcasts there as along any label that it lacks. */
typedef struct {
    const XTensor *tensor;
    Labels labels;
    int64_t stride[LABELS]; /* 0 for those that it lacks */
} Term;

typedef struct {
    Term term[2];
    Labels output;
    int64_t length[LABELS];
} Spec;

/* What becomes of a label that the output lacks; it also decides the output of a spec without an arrow. */
typedef enum { SUMS_LABELS, KEEPS_LABELS } SpecKind;

/* Checks the text, and that the operands are dense, alike and fit it. */
XStatus spec_parse(Spec *spec, SpecKind kind, const char *text, const XTensor *a, const XTensor *b);

/* For any number of operands: checks that they fit the text, and lists the labels of each one's axes, in
 * lists that are empty at first, and of the result's. */
XStatus spec_label_axes(const char *text, const XTensor *const *operands, size_t count, Labels *axes,
                        Labels *output);

/* The lengths of at most XM_MAX_RANK labels. */
XShape spec_shape(const Spec *spec, const Labels *labels);

/* Lays a term out with an axis for each of at most XM_MAX_RANK labels, among which are all its own. */
void term_layout(const Spec *spec, const Term *term, const Labels *labels, Layout *layout);

/* A view with that layout. */
XTensor *term_view(const Spec *spec, const Term *term, const Labels *labels);

/* The term of a tensor whose axes have these labels. */
void term_set(Term *term, const XTensor *tensor, const Labels *axes);

/* For a spec that sums no label: an element-wise operation on its terms, laid out as the result is. */
XTensor *spec_combine(const Spec *spec, FormulaId formula);

#endif
