/* Llama (Touvron et al., 2023) and its relatives: RMS norms, rotary positions, heads that share their keys,
 * and a gated feed-forward layer. Its matrices are stored as [outputs, inputs]. */
#include "../transformer/network.h"

#include <math.h>

const Network NETWORK = {
    .program = "llama",
    .prefix = "model.",
    .buffers = (const char *const[]){"*rotary_emb.inv_freq", NULL},
    .is_rotary = true,
    .is_gated = true,
    .has_variants = true,
};

enum { NORM_1, QUERY, KEY, VALUE, MIX, NORM_2, GATE, UP, DOWN };

/* ---- the forward pass ---- */

static XTensor *rms_norm(XTensor *const *inputs, const void *config) {
    return xm_rms_norm(inputs[0], inputs[1], ((const Config *)config)->epsilon);
}

static XTensor *gated_silu(XTensor *const *inputs, const void *config) {
    (void)config;
    return xm_gated_silu(inputs[0], inputs[1]);
}

static XTensor *norm(const Block *block, int layer, XTensor *x) {
    return cheaply(block, rms_norm, (XTensor *[]){x, block->layers[layer].weight}, 2);
}

static XTensor *linear(const Block *block, int layer, const XTensor *x) {
    return xm_linear(x, xm_transpose(block->layers[layer].weight, 0, 1), block->layers[layer].bias);
}

static XTensor *by_head(const Block *block, int layer, const XTensor *x) {
    XShape shape = xm_shape(x);
    return xm_reshape(linear(block, layer, x),
                      XM_SHAPE(shape.dim[0], shape.dim[1], -1, block->model->config.head_width));
}

static XTensor *rotated(const Block *block, int layer, const XTensor *x) {
    int64_t end = block->start + xm_shape(x).dim[1];
    XScope scope = xm_scope_begin();
    XTensor *y =
        xm_keep(xm_rotary(by_head(block, layer, x), xm_slice(block->model->cosines, 0, block->start, end, 1),
                          xm_slice(block->model->sines, 0, block->start, end, 1), XM_HALVES));
    xm_scope_end(scope);
    return y;
}

static XTensor *attend(const Block *block, XTensor *x) {
    x = norm(block, NORM_1, x);
    XTensor *q = rotated(block, QUERY, x);
    XTensor *k = rotated(block, KEY, x);
    XTensor *v = by_head(block, VALUE, x);
    return linear(block, MIX, attend_causally(block, q, k, v));
}

/* This is a pass's peak of memory. Only a tape needs the gate again. */
static XTensor *widen(const Block *block, XTensor *x) {
    x = norm(block, NORM_2, x);
    XTensor *gate = linear(block, GATE, x);
    XTensor *up = linear(block, UP, x);
    if (block->is_taped)
        return cheaply(block, gated_silu, (XTensor *[]){gate, up}, 2);
    return xm_gated_silu_into(gate, gate, up) == XM_OK ? gate : NULL;
}

static XTensor *feed_forward(const Block *block, XTensor *x) {
    XScope scope = xm_scope_begin();
    XTensor *wide = xm_keep(widen(block, x));
    xm_scope_end(scope);
    return linear(block, DOWN, wide);
}

XTensor *network_embed(const Model *model, const XTensor *tokens, int64_t start) {
    (void)start;
    XTensor *x = xm_gather(model->words.weight, 0, tokens);
    if (!model->config.pads)
        return x;
    XTensor *is_padding = xm_equal(tokens, xm_scalar_like(tokens, (double)model->config.padding));
    return xm_where(xm_unsqueeze(is_padding, -1), xm_stop_gradient(x), x);
}

XTensor *network_block(const Block *block, XTensor *x) {
    return add_branch(block, feed_forward, add_branch(block, attend, x));
}

XTensor *network_last_norm(const Model *model, XTensor *x) {
    return xm_rms_norm(x, model->last_norm.weight, model->config.epsilon);
}

/* ---- the weights ---- */

static Form matrix(int64_t outputs, int64_t inputs, bool has_bias) {
    return (Form){XM_SHAPE(outputs, inputs), .deviation = 0.02, .bias = has_bias ? outputs : 0};
}

void network_declare(Model *model) {
    const Config *config = &model->config;
    const int64_t width = config->width;
    const Form words = matrix(config->vocabulary, width, false);
    const Form gains = {XM_SHAPE(width), .mean = 1};
    const Form queries = matrix(config->heads * config->head_width, width, config->qkv_bias);
    const Form keys = matrix(config->key_heads * config->head_width, width, config->qkv_bias);
    const Form mix = matrix(width, config->heads * config->head_width, config->mix_bias);
    const Form up = matrix(config->inner, width, config->feed_forward_bias);
    const Form down = matrix(width, config->inner, config->feed_forward_bias);

    model_declare(model, &model->words, words, "embed_tokens");
    for (int i = 0; i < config->layers; i++) {
        Layer *block = model->blocks[i];
        model_declare(model, block + NORM_1, gains, "layers.%d.input_layernorm", i);
        model_declare(model, block + QUERY, queries, "layers.%d.self_attn.q_proj", i);
        model_declare(model, block + KEY, keys, "layers.%d.self_attn.k_proj", i);
        model_declare(model, block + VALUE, keys, "layers.%d.self_attn.v_proj", i);
        model_declare(model, block + MIX, mix, "layers.%d.self_attn.o_proj", i);
        model_declare(model, block + NORM_2, gains, "layers.%d.post_attention_layernorm", i);
        model_declare(model, block + GATE, up, "layers.%d.mlp.gate_proj", i);
        model_declare(model, block + UP, up, "layers.%d.mlp.up_proj", i);
        model_declare(model, block + DOWN, down, "layers.%d.mlp.down_proj", i);
    }
    model_declare(model, &model->last_norm, gains, "norm");
    if (!config->tied)
        model_declare(model, &model->output, words, "lm_head");
}

/* ---- positions ---- */

/* In radians a position, for the pair of channels at this fraction of a head. The models were trained with
 * angles in f32, whose rounding shows at far positions. */
static float frequency(const Rotary *rotary, float fraction) {
    float plain = 1 / powf((float)rotary->base, fraction);
    if (rotary->factor == 0)
        return plain;
    double turns = rotary->first_context * plain / (2 * M_PI);
    double kept = fmin(fmax((turns - rotary->few_turns) / (rotary->many_turns - rotary->few_turns), 0), 1);
    return (float)(plain * (kept + (1 - kept) / rotary->factor));
}

XStatus network_prepare(Model *model, int64_t positions) {
    int64_t pairs = model->config.head_width / 2;
    float frequencies[XM_MAX_HEAD_WIDTH / 2];
    for (int64_t i = 0; i < pairs; i++)
        frequencies[i] = frequency(&model->config.rotary, (float)i / (float)pairs);

    XScope scope = xm_scope_begin();
    XTensor *places = xm_unsqueeze(xm_range(model->pool, XM_F32, 0, (double)positions, 1), 1);
    XTensor *angles = xm_multiply(places, xm_from_host(model->pool, XM_F32, XM_SHAPE(pairs), frequencies));
    model->cosines = xm_keep(xm_cos(angles));
    model->sines = xm_keep(xm_sin(angles));
    xm_scope_end(scope);
    return model->cosines && model->sines ? XM_OK : xm_last_status();
}
