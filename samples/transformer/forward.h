/* The forward pass, as far as all networks share it. A failed call returns NULL, and a call given NULL fails
 * for the same cause, so nothing is checked on the way. */
#ifndef TRANSFORMER_FORWARD_H
#define TRANSFORMER_FORWARD_H

#include "model.h"

/* One block's keys and values, [rows, positions, key heads, head width]. */
typedef struct {
    XTensor *keys, *values;
} Cache;

/* ---- for the commands ---- */

/* The last norm's result, [rows, length, width], for tokens [rows, length] at the positions from `start` on.
 * `caches` is NULL, or has one for each block, which holds the earlier positions and receives these. */
XTensor *forward_state(const Model *model, XTensor *tokens, int64_t start, const Cache *caches);

/* The mean loss in nats, in f32, with which that state predicts the labels. */
XTensor *forward_state_loss(const Model *model, const XTensor *state, const XTensor *labels);

/* The same from the windows of tokens.h. Only this may run on a tape. */
XTensor *forward_loss(const Model *model, XTensor *windows);

/* ---- for the networks ---- */

/* One block in one pass. */
typedef struct {
    const Model *model;
    const Layer *layers;
    int64_t start;
    const Cache *cache;
    bool is_taped, drops_cheap;
} Block;

typedef XTensor *Branch(const Block *block, XTensor *x);

/* x + branch(x). Of the temporaries, only those that a tape needs outlive it. */
XTensor *add_branch(const Block *block, Branch *branch, XTensor *x);

/* Causal attention over the cache and these keys and values, with the heads side by side in the result. */
XTensor *attend_causally(const Block *block, XTensor *q, XTensor *k, XTensor *v);

/* Calls a function that may be faster to compute again than to keep. Its settings are the config. */
XTensor *cheaply(const Block *block, XFunction *function, XTensor *const *inputs, size_t count);

/* x itself if it has the dtype. */
XTensor *as_dtype(XTensor *x, XDType dtype);

#endif
