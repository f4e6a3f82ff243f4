/* Attention and its gradients by plain loops in f64, and the checks against them that two suites share. */
#ifndef XMEM_TEST_CORE_ATTENTION_CHECK_H
#define XMEM_TEST_CORE_ATTENTION_CHECK_H

#include "test/core/reference.h"

enum { Q, K, V, INPUTS };

typedef struct {
    int sequences, queries, keys, heads, width;
    int key_heads; /* 0 for as many as the heads */
} Size;

/* The other arguments of xm_attention_with, but NULL for XM_NONE. */
typedef struct {
    XAttention keys;
    XTensor *mask, *lengths;
    double scale;
} Options;

#define CAUSAL ((Options){XM_CAUSAL})
#define ALL_KEYS ((Options){XM_ALL_KEYS})

/* The gradients are those of the sum of d_result * result. A bias's comes last. */
typedef struct {
    Array result, gradient[INPUTS + 1];
} Expected;

typedef struct {
    XTensor *result, *gradient[INPUTS + 1];
} Outcome;

/* A dtype and a width that lead a GPU to a kernel of their own. */
typedef struct {
    XDType dtype;
    int width;
    bool in_tf32;
    double tolerance;
} Variant;

enum { VARIANTS = 10 };
extern const Variant variants[VARIANTS];

#define EACH_VARIANT(variant) \
    for (const Variant *(variant) = variants; (variant) < variants + VARIANTS; (variant)++)

XShape shape_of(Size size, int input);
XTensor *random_tensor(XDType dtype, XShape shape, double scale);

/* The scores' standard deviation is a third of `sharpness`. */
void draw_inputs(XDType dtype, Size size, double sharpness, XTensor **inputs);

/* For a head that is counted through all sequences. */
Value *row_of(Array array, int head, int row);

XTensor *positions(XTensor *tensor, int begin, int end);

Expected work_out(Options options, XTensor *const *inputs, const XTensor *d_result);

/* With the gradients of `count` sources. */
Outcome attend(XTensor *const *sources, size_t count, XTensor *const *inputs, Options options,
               const XTensor *d_result);
Outcome attend_as(Variant variant, XTensor *const *inputs, Options options, const XTensor *d_result);

/* The result and all gradients. */
void check_inputs(XTensor *const *inputs, Options options, double tolerance);

#endif
