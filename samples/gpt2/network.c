/* GPT-2 (Radford et al., 2019), without dropout. Its matrices are stored as [inputs, outputs]. */
#include "../transformer/network.h"

#include <math.h>

const Network NETWORK = {
    .program = "gpt2",
    .prefix = "transformer.",
    .buffers = (const char *const[]){"*.attn.bias", "*.attn.masked_bias", NULL},
    .dtype = XM_F32,
};

enum { NORM_1, QKV, MIX, NORM_2, WIDEN, NARROW };

/* ---- the forward pass ---- */

static XTensor *layer_norm(XTensor *const *inputs, const void *config) {
    return xm_layer_norm(inputs[0], inputs[1], inputs[2], ((const Config *)config)->epsilon);
}

static XTensor *gelu(XTensor *const *inputs, const void *config) {
    (void)config;
    return xm_gelu_tanh(inputs[0]);
}

static XTensor *norm(const Block *block, int layer, XTensor *x) {
    return cheaply(block, layer_norm,
                   (XTensor *[]){x, block->layers[layer].weight, block->layers[layer].bias}, 3);
}

static XTensor *linear(const Block *block, int layer, const XTensor *x) {
    return xm_linear(x, block->layers[layer].weight, block->layers[layer].bias);
}

static XTensor *attend(const Block *block, XTensor *x) {
    const Config *config = &block->model->config;
    XShape shape = xm_shape(x);
    XShape by_head = XM_SHAPE(shape.dim[0], shape.dim[1], 3, config->heads, config->head_width);
    XTensor *qkv = xm_reshape(linear(block, QKV, norm(block, NORM_1, x)), by_head);
    XTensor *q = xm_select(qkv, 2, 0);
    XTensor *k = xm_select(qkv, 2, 1);
    XTensor *v = xm_select(qkv, 2, 2);
    return linear(block, MIX, attend_causally(block, q, k, v));
}

static XTensor *feed_forward(const Block *block, XTensor *x) {
    XTensor *wide = linear(block, WIDEN, norm(block, NORM_2, x));
    return linear(block, NARROW, cheaply(block, gelu, &wide, 1));
}

XTensor *network_embed(const Model *model, const XTensor *tokens, int64_t start) {
    XTensor *words = xm_gather(model->words.weight, 0, tokens);
    return xm_add(words, xm_slice(model->places.weight, 0, start, start + xm_shape(tokens).dim[1], 1));
}

XTensor *network_block(const Block *block, XTensor *x) {
    return add_branch(block, feed_forward, add_branch(block, attend, x));
}

XTensor *network_last_norm(const Model *model, XTensor *x) {
    return xm_layer_norm(x, model->last_norm.weight, model->last_norm.bias, model->config.epsilon);
}

/* ---- the weights ---- */

static Form matrix(int64_t inputs, int64_t outputs, double deviation) {
    return (Form){XM_SHAPE(inputs, outputs), .deviation = deviation, .bias = outputs};
}

void network_declare(Model *model) {
    const Config *config = &model->config;
    const int64_t width = config->width;
    const Form gains = {XM_SHAPE(width), .mean = 1, .bias = width};
    const double usual = 0.02;
    /* The layers that add to the residual stream share the usual variance between them. */
    const double shared = usual / sqrt(2 * (double)config->layers);

    model_declare(model, &model->words, (Form){XM_SHAPE(config->vocabulary, width), .deviation = usual},
                  "wte");
    model_declare(model, &model->places, (Form){XM_SHAPE(config->positions, width), .deviation = usual},
                  "wpe");
    for (int i = 0; i < config->layers; i++) {
        Layer *block = model->blocks[i];
        model_declare(model, block + NORM_1, gains, "h.%d.ln_1", i);
        model_declare(model, block + QKV, matrix(width, 3 * width, usual), "h.%d.attn.c_attn", i);
        model_declare(model, block + MIX, matrix(width, width, shared), "h.%d.attn.c_proj", i);
        model_declare(model, block + NORM_2, gains, "h.%d.ln_2", i);
        model_declare(model, block + WIDEN, matrix(width, config->inner, usual), "h.%d.mlp.c_fc", i);
        model_declare(model, block + NARROW, matrix(config->inner, width, shared), "h.%d.mlp.c_proj", i);
    }
    model_declare(model, &model->last_norm, gains, "ln_f");
}

/* Its positions are weights. */
XStatus network_prepare(Model *model, int64_t positions) {
    (void)model;
    (void)positions;
    return XM_OK;
}
