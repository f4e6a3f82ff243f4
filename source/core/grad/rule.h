/* How an operation gets a gradient. Its public function records it, and the backward pass calls its rule:
 *
 *     static XStatus multiply_backward(Node *node) {
 *         if (wants_gradient(node, 0))
 *             TRY(gradient_add(node, 0, xm_multiply(node->gradient, node->saved[1])));
 *         ...
 *     }
 *
 *     return DELIVER(RECORD(result, multiply_backward, .input = {a, b},
 *                           .saved = {is_recorded(b) ? a : NULL, is_recorded(a) ? b : NULL}));
 *
 * A rule runs in a scope of its own with no tape open, so it may chain public calls. It gives a gradient,
 * once, to every input that wants one. It is called only if one does, and neither that input nor the result
 * is empty. Views need no rules: the tape follows storages, and an input is a layout within one. */
#ifndef XMEM_CORE_GRAD_RULE_H
#define XMEM_CORE_GRAD_RULE_H

#include "tensor/tape_hook.h"
#include "xmem/custom.h"

enum { MAX_NODE_INPUTS = 3, MAX_SAVED = 26 /* a formula's operands */, MAX_SETTINGS = 2 };

/* What a rule works with. The tensors lie on the operation's device, and the pass releases them. */
typedef struct {
    XTensor *gradient; /* of the result: dense, with any strides, and not to be written */
    XTensor **saved;   /* as they were; a rule may release one early, and leave NULL */
    double number[MAX_SETTINGS];
    int64_t whole[MAX_SETTINGS];
    const char *text;
    XBackward *custom;
    const void *settings;
    size_t input_count, saved_count;
    XMem *pool;        /* for temporaries */
    int64_t uses_left; /* for the pass: the inputs that have yet to give this result a gradient */
} Node;

typedef XStatus Backward(Node *node);

/* ---- recording ---- */

typedef struct {
    const char *name;                      /* NULL if the text is */
    Backward *backward;                    /* NULL if there is no rule: the loss must not depend on it */
    const XTensor *input[MAX_NODE_INPUTS]; /* any may be NULL; nothing of them is kept but their layouts */
    const XTensor *saved[MAX_SAVED];       /* any may be NULL; the tape takes views of its own */
    double number[MAX_SETTINGS];
    int64_t whole[MAX_SETTINGS];
    const char *text;     /* copied */
    XTensor *const *list; /* any number of inputs, in place of `input` */
    size_t count;
    XBackward *custom;    /* the user's rule, */
    const void *settings; /* and what it gets, of which so many bytes are copied */
    size_t settings_bytes;
    bool saves_list; /* in place of `saved` */
} Operation;

static inline bool tape_is_open(void) {
    return __builtin_expect(tape_hook != NULL, false);
}

/* Whether the thread has a tape open, and the tensor depends on one of its sources. False for NULL. */
bool is_recorded(const XTensor *tensor);

/* Whether it is so, and has been made by an operation with this rule. */
bool is_made_by(const XTensor *tensor, Backward *rule);

/* Records a new result, if it is not NULL and one of the inputs is recorded, and returns it. It cannot fail:
 * a tape that runs out of memory fails its backward pass. The macro takes an Operation's fields from
 * `backward` on, and evaluates them only under a tape. */
XTensor *tape_record(XTensor *result, const Operation *operation);
#define RECORD(result, ...) \
    (tape_is_open() ? tape_record(result, &(Operation){__func__, __VA_ARGS__}) : (result))

/* The inputs of a product, each of which is saved if the other wants a gradient. */
#define FACTORS(a, b) .input = {a, b}, .saved = {is_recorded(b) ? (a) : NULL, is_recorded(a) ? (b) : NULL}

/* Passes on the status of a call that has written `dst` in place from up to three inputs. If any of these was
 * recorded, the loss must not depend on `dst` from now on. */
XStatus tape_record_write(XStatus status, const char *name, const XTensor *dst,
                          const XTensor *const input[MAX_NODE_INPUTS]);
#define RECORD_WRITE(status, dst, ...)                                                               \
    (tape_is_open()                                                                                  \
         ? tape_record_write(status, __func__, dst, (const XTensor *[MAX_NODE_INPUTS]){__VA_ARGS__}) \
         : (status))

/* ---- within a rule ---- */

bool wants_gradient(const Node *node, size_t input);

/* Whether a sparse one would spare the memory of a dense one. */
bool wants_sparse_gradient(const Node *node, size_t input);

XShape input_shape(const Node *node, size_t input);
XDType input_dtype(const Node *node, size_t input);

/* The node that made an input, if it has this rule and one input; else NULL. A rule that can do the work of
 * both more cheaply gives that node's input its gradient, in place of its own input. */
Node *maker_of(const Node *node, size_t input, Backward *rule);

/* Whether nothing else sees node->gradient and it is row-major, so that the rule may write over it. */
bool gradient_is_spare(const Node *node);

/* There are three ways to give an input its gradient.
 *
 * 1. Add a dense or sparse tensor of its shape, or of one to which it was broadcast; for an f32 input it may
 * be narrower. The first one that a value gets is shared, not copied, so it must not be written afterwards.
 * NULL fails with the noted cause. An input that wants no gradient ignores any other. gradient_give also
 * releases the tensor. */
XStatus gradient_add(Node *node, size_t input, const XTensor *gradient);
XStatus gradient_give(Node *node, size_t input, XTensor *gradient);

/* 2. Write every element of this tensor, or fail if it is NULL. It has the input's shape, and where it can be
 * the final place, the input's strides too. The pass releases it. */
XTensor *gradient_target(Node *node, size_t input);

/* 3. The same, for a rule that can add to what is there. It does so unless *fresh becomes true, and then
 * there are no values yet. Otherwise the tensor may be f32 for a narrower input. */
XTensor *gradient_accumulator(Node *node, size_t input, bool *fresh);

#endif
