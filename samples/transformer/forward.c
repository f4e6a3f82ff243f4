#include "forward.h"

#include "network.h"
#include "tokens.h"

/* ---- within a block ---- */

XTensor *as_dtype(XTensor *x, XDType dtype) {
    return x && xm_dtype(x) == dtype ? x : xm_cast(x, dtype);
}

XTensor *add_branch(const Block *block, Branch *branch, XTensor *x) {
    if (!x)
        return NULL;
    XScope scope = xm_scope_begin();
    XTensor *sum = xm_keep(xm_add(x, branch(block, x)));
    xm_scope_end(scope);
    return sum;
}

/* The cache's positions up to the last of `fresh`. */
static XTensor *append(XTensor *cache, int64_t start, const XTensor *fresh) {
    int64_t end = start + xm_shape(fresh).dim[1];
    return fresh && xm_assign(xm_slice(cache, 1, start, end, 1), fresh) == XM_OK
               ? xm_slice(cache, 1, 0, end, 1)
               : NULL;
}

XTensor *attend_causally(const Block *block, XTensor *q, XTensor *k, XTensor *v) {
    if (block->cache) {
        k = append(block->cache->keys, block->start, k);
        v = append(block->cache->values, block->start, v);
    }
    XShape shape = xm_shape(q);
    return xm_reshape(xm_attention(q, k, v, XM_CAUSAL),
                      XM_SHAPE(shape.dim[0], shape.dim[1], shape.dim[2] * shape.dim[3]));
}

XTensor *cheaply(const Block *block, XFunction *function, XTensor *const *inputs, size_t count) {
    const Config *config = &block->model->config;
    return block->drops_cheap ? xm_recompute(function, inputs, count, config, 0) : function(inputs, config);
}

/* ---- through the blocks ---- */

static XTensor *call_block(XTensor *const *x, const void *block) {
    return network_block(block, *x);
}

/* The blocks that are recomputed lie evenly among the others, which gives the bus steady work. */
static XTensor *pass_block(Block block, int64_t index, XTensor *x) {
    const Model *model = block.model;
    Recomputation recomputed = model->recomputed;
    bool is_whole = index * recomputed.blocks % model->config.layers < recomputed.blocks;
    block.layers = model->blocks[index];
    block.cache = block.cache ? block.cache + index : NULL;
    block.drops_cheap = recomputed.cheap && !is_whole;
    XScope scope = xm_scope_begin();
    XTensor *y =
        xm_keep(is_whole ? xm_recompute(call_block, &x, 1, &block, sizeof block) : network_block(&block, x));
    xm_scope_end(scope);
    xm_release(x);
    return y;
}

static XTensor *pass_blocks(Block first, XTensor *tokens) {
    const Model *model = first.model;
    XScope scope = xm_scope_begin();
    XTensor *x = tokens ? xm_keep(as_dtype(network_embed(model, tokens, first.start), model->dtype)) : NULL;
    xm_scope_end(scope);
    for (int64_t i = 0; x && i < model->config.layers; i++)
        x = pass_block(first, i, x);
    XTensor *state = network_last_norm(model, x);
    xm_release(x);
    return state;
}

XTensor *forward_state(const Model *model, XTensor *tokens, int64_t start, const Cache *caches) {
    return pass_blocks((Block){model, .start = start, .cache = caches}, tokens);
}

XTensor *forward_state_loss(const Model *model, const XTensor *state, const XTensor *labels) {
    return xm_linear_cross_entropy_with(state, xm_transpose(model->output.weight, 0, 1), labels,
                                        (XLoss){.mean = true});
}

XTensor *forward_loss(const Model *model, XTensor *windows) {
    XScope scope = xm_scope_begin();
    XTensor *state = pass_blocks((Block){model, .is_taped = true}, xm_select(windows, 0, INPUTS));
    XTensor *loss = xm_keep(forward_state_loss(model, state, xm_select(windows, 0, LABELS)));
    xm_scope_end(scope);
    return loss;
}
