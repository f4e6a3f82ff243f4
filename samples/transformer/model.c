#include "model.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>

#include "complain.h"
#include "network.h"
#include "seed.h"

static bool complete_heads(Config *config) {
    if (!config->head_width && config->width % config->heads != 0)
        return complain("a width of %" PRId64 " cannot be divided among %" PRId64 " heads", config->width,
                        config->heads);
    if (!config->head_width)
        config->head_width = config->width / config->heads;
    if (!config->key_heads)
        config->key_heads = config->heads;
    if (config->heads % config->key_heads != 0)
        return complain("%" PRId64 " heads cannot be divided among %" PRId64
                        " key heads (num_key_value_heads)",
                        config->heads, config->key_heads);
    return !NETWORK.is_rotary || config->head_width % 2 == 0 ||
           complain("a head (head_dim) is %" PRId64 " wide, but rotary positions turn pairs",
                    config->head_width);
}

bool model_new(Model *model, Config config, XMem *pool, XDType dtype) {
    if (!complete_heads(&config))
        return false;
    size_t most = ((size_t)config.layers + 1) * MOST_IN_BLOCK * 2;
    *model = (Model){config, pool, dtype};
    model->blocks = calloc((size_t)config.layers, sizeof *model->blocks);
    model->parameters = calloc(most, sizeof *model->parameters);
    model->weights = calloc(4 * most, sizeof(XTensor *));
    if (!model->blocks || !model->parameters || !model->weights)
        return complain("there is no memory for the list of weights");
    network_declare(model);
    model->gradients = model->weights + model->count;
    model->means = model->gradients + model->count;
    model->squares = model->means + model->count;
    return true;
}

void model_free(Model *model) {
    free(model->weights);
    free(model->parameters);
    free(model->blocks);
}

static void add_parameter(Model *model, XTensor **place, Form form, const char *layer, const char *part) {
    Parameter *parameter = &model->parameters[model->count++];
    *parameter = (Parameter){.form = form, .place = place};
    snprintf(parameter->name, sizeof parameter->name, "%.56s.%s", layer, part);
}

void model_declare(Model *model, Layer *layer, Form form, const char *name, ...) {
    char text[LONGEST_NAME];
    va_list arguments;
    va_start(arguments, name);
    vsnprintf(text, sizeof text, name, arguments);
    va_end(arguments);

    add_parameter(model, &layer->weight, form, text, "weight");
    layer->bias = XM_NONE;
    if (form.bias)
        add_parameter(model, &layer->bias, (Form){XM_SHAPE(form.bias)}, text, "bias");
}

double model_size(const Model *model) {
    double size = 0;
    for (size_t i = 0; i < model->count; i++) {
        const XShape *shape = &model->parameters[i].form.shape;
        size += (double)shape->dim[0] * (double)(shape->rank == 2 ? shape->dim[1] : 1);
    }
    return size;
}

void model_place_weights(Model *model) {
    for (size_t i = 0; i < model->count; i++)
        *model->parameters[i].place = model->weights[i];
    if (model->config.tied)
        model->output = model->words;
}

XStatus model_draw_weights(Model *model, XDType dtype, uint64_t seed) {
    XStatus status = XM_OK;
    for (size_t i = 0; i < model->count && status == XM_OK; i++) {
        const Form *form = &model->parameters[i].form;
        model->weights[i] = xm_empty(model->pool, dtype, form->shape);
        status = xm_fill_normal(model->weights[i], form->mean, form->deviation, seed_at(~seed, i));
    }
    model_place_weights(model);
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
                                                model->parameters[i].name));
        xm_release(norm);
    }
    return finite;
}
