#include "model.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "complain.h"
#include "seed.h"

/* The list of weights has the two embeddings, then the blocks, then the last norm. Each layer takes two
 * places: its weight and its bias. */
enum { WORDS, PLACES, FIRST_BLOCK };
enum { NORM_1 = 0, QKV = 2, MIX = 4, NORM_2 = 6, WIDEN = 8, NARROW = 10, PER_BLOCK = 12 };

/* ---- the forward pass ----
 * A failed call returns NULL, and a call given NULL fails for the same cause, so nothing is checked here. */

static XTensor *norm(const Config *config, XTensor *const *layer, const XTensor *x) {
    return xm_layer_norm(x, layer[0], layer[1], config->epsilon);
}

static XTensor *linear(XTensor *const *layer, const XTensor *x) {
    return xm_linear(x, layer[0], layer[1]);
}

static XTensor *attend(const Config *config, XTensor *const *block, const XTensor *x) {
    XShape shape = xm_shape(x);
    XShape by_head = XM_SHAPE(shape.dim[0], shape.dim[1], 3, config->heads, config->width / config->heads);
    XTensor *qkv = xm_reshape(linear(block + QKV, norm(config, block + NORM_1, x)), by_head);
    XTensor *q = xm_select(qkv, 2, 0);
    XTensor *k = xm_select(qkv, 2, 1);
    XTensor *v = xm_select(qkv, 2, 2);
    return linear(block + MIX, xm_reshape(xm_attention(q, k, v, XM_CAUSAL), shape));
}

static XTensor *feed_forward(const Config *config, XTensor *const *block, const XTensor *x) {
    return linear(block + NARROW, xm_gelu_tanh(linear(block + WIDEN, norm(config, block + NORM_2, x))));
}

typedef XTensor *Branch(const Config *config, XTensor *const *block, const XTensor *x);

/* x + branch(x), in place of x. Of the temporaries, only those that a tape needs outlive it. */
static XTensor *add_branch(Branch *branch, const Config *config, XTensor *const *block, XTensor *x) {
    XScope scope = xm_scope_begin();
    XTensor *sum = xm_keep(xm_add(x, branch(config, block, x)));
    xm_scope_end(scope);
    xm_release(x);
    return sum;
}

static XTensor *embed(const Model *model, const XTensor *tokens) {
    XScope scope = xm_scope_begin();
    XTensor *words = xm_gather(model->weights[WORDS], 0, tokens);
    XTensor *places = xm_slice(model->weights[PLACES], 0, 0, xm_shape(tokens).dim[1], 1);
    XTensor *x = xm_keep(xm_add(words, places));
    xm_scope_end(scope);
    return x;
}

static XTensor *last_state(const Model *model, XTensor *windows) {
    const Config *config = &model->config;
    XTensor *const *block = model->weights + FIRST_BLOCK;
    XTensor *x = embed(model, xm_slice(windows, 1, 0, -1, 1));
    for (int64_t layer = 0; layer < config->layers; layer++, block += PER_BLOCK) {
        x = add_branch(attend, config, block, x);
        x = add_branch(feed_forward, config, block, x);
    }
    return norm(config, block, x);
}

XTensor *model_loss(const Model *model, XTensor *windows) {
    XScope scope = xm_scope_begin();
    XTensor *state = last_state(model, windows);
    XTensor *labels = xm_slice(windows, 1, 1, INT64_MAX, 1);
    XTensor *losses = xm_linear_cross_entropy(state, xm_transpose(model->weights[WORDS], 0, 1), labels);
    XTensor *loss = xm_keep(xm_mean(losses, XM_ALL_AXES));
    xm_scope_end(scope);
    return loss;
}

XTensor *model_logits(const Model *model, XTensor *windows) {
    XScope scope = xm_scope_begin();
    XTensor *state = last_state(model, windows);
    XTensor *logits = xm_keep(xm_matmul(state, xm_transpose(model->weights[WORDS], 0, 1)));
    xm_scope_end(scope);
    return logits;
}

/* ---- the weights ---- */

Parameter model_parameter(const Model *model, size_t index) {
    const Config *config = &model->config;
    const int64_t width = config->width;
    const double usual = 0.02;
    if (index == WORDS)
        return (Parameter){"wte.weight", XM_SHAPE(config->vocabulary, width), .deviation = usual};
    if (index == PLACES)
        return (Parameter){"wpe.weight", XM_SHAPE(config->positions, width), .deviation = usual};

    /* The layers that add to the residual stream share the usual variance between them. */
    const double shared = usual / sqrt(2 * (double)config->layers);
    const Parameter layers[PER_BLOCK / 2] = {
        {"ln_1", XM_SHAPE(width), .mean = 1},
        {"attn.c_attn", XM_SHAPE(width, 3 * width), .deviation = usual},
        {"attn.c_proj", XM_SHAPE(width, width), .deviation = shared},
        {"ln_2", XM_SHAPE(width), .mean = 1},
        {"mlp.c_fc", XM_SHAPE(width, config->inner), .deviation = usual},
        {"mlp.c_proj", XM_SHAPE(config->inner, width), .deviation = shared},
    };
    int block = (int)((index - FIRST_BLOCK) / PER_BLOCK);
    const Parameter *layer = &layers[(index - FIRST_BLOCK) % PER_BLOCK / 2];
    bool is_bias = index % 2;
    const char *part = is_bias ? "bias" : "weight";
    Parameter parameter = *layer;
    if (is_bias)
        parameter = (Parameter){.shape = XM_SHAPE(layer->shape.dim[layer->shape.rank - 1])};
    if (block < config->layers)
        snprintf(parameter.name, sizeof parameter.name, "h.%d.%.16s.%s", block, layer->name, part);
    else
        snprintf(parameter.name, sizeof parameter.name, "ln_f.%s", part);
    return parameter;
}

double model_size(const Model *model) {
    double size = 0;
    for (size_t i = 0; i < model->count; i++) {
        XShape shape = model_parameter(model, i).shape;
        size += (double)shape.dim[0] * (double)(shape.rank == 2 ? shape.dim[1] : 1);
    }
    return size;
}

bool model_new(Model *model, Config config, XMem *pool) {
    if (config.width % config.heads != 0)
        return complain("a width of %" PRId64 " cannot be divided among %" PRId64 " heads", config.width,
                        config.heads);
    size_t count = FIRST_BLOCK + (size_t)config.layers * PER_BLOCK + 2;
    XTensor **lists = calloc(4 * count, sizeof(XTensor *));
    if (!lists)
        return complain("there is no memory for the list of weights");
    *model = (Model){config, pool, count, lists, lists + count, lists + 2 * count, lists + 3 * count};
    return true;
}

void model_free(Model *model) {
    free(model->weights);
}

XStatus model_draw_weights(Model *model, uint64_t seed) {
    XStatus status = XM_OK;
    for (size_t i = 0; i < model->count && status == XM_OK; i++) {
        Parameter parameter = model_parameter(model, i);
        model->weights[i] = xm_empty(model->pool, XM_F32, parameter.shape);
        status = xm_fill_normal(model->weights[i], parameter.mean, parameter.deviation, seed_at(~seed, i));
    }
    return status;
}

XStatus model_start_averages(Model *model) {
    for (size_t i = 0; i < model->count; i++) {
        model->means[i] = xm_zeros(model->pool, XM_F32, xm_shape(model->weights[i]));
        model->squares[i] = xm_zeros(model->pool, XM_F32, xm_shape(model->weights[i]));
        if (!model->means[i] || !model->squares[i])
            return xm_last_status();
    }
    return XM_OK;
}

bool model_is_finite(const Model *model) {
    bool finite = true;
    for (size_t i = 0; finite && i < model->count; i++) {
        float largest = 0;
        XTensor *norm = xm_norm(model->weights[i], XM_ALL_AXES, XM_NORM_MAX);
        finite = ok(xm_read(norm, &largest, sizeof largest)) &&
                 (isfinite(largest) || complain("after step %" PRId64 ", %s is not finite", model->step,
                                                model_parameter(model, i).name));
        xm_release(norm);
    }
    return finite;
}
