/* Trains with AdamW. In f16 or bf16, the weights, their gradients and the averages stay in f32. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "commands.h"
#include "complain.h"
#include "folder.h"
#include "forward.h"
#include "recompute.h"
#include "tokens.h"

/* ---- gradients ---- */

static XTensor *times(XTensor *x, double factor) {
    return factor == 1 ? x : xm_scale(x, factor);
}

static XTensor *draw_windows(const Model *model, const XTensor *tokens, const Options *options,
                             int64_t pass) {
    uint64_t first = (uint64_t)(model->step * options->accumulate + pass) * (uint64_t)options->batch;
    return tokens_draw(tokens, (uint64_t)options->seed, first, options->batch, options->context, model->pool);
}

/* The step's mean loss. The gradients are those of `scale` times that, summed over the step's passes. */
static XTensor *find_gradients(Model *model, const XTensor *tokens, const Options *options, double scale) {
    double share = 1 / (double)options->accumulate;
    memset(model->gradients, 0, model->count * sizeof(XTensor *));
    XTensor *sum = NULL;
    for (int64_t pass = 0; pass < options->accumulate; pass++) {
        XTensor *windows = draw_windows(model, tokens, options, pass);
        XTape *tape = xm_tape_begin(model->weights, model->count);
        XTensor *loss = forward_loss(model, windows);
        if (xm_backward(tape, times(loss, scale * share), model->gradients) != XM_OK ||
            !(sum = sum ? xm_add(sum, loss) : loss))
            return NULL;
        xm_release(windows);
    }
    return times(sum, share);
}

/* Small gradients would vanish in f16, so the loss is scaled up by a power of two. Now and then that doubles.
 * Where a gradient overflows it halves, and the step is tried again, for which the device is waited for. */
static XTensor *find_f16_gradients(Model *model, const XTensor *tokens, const Options *options) {
    enum { FIRST_SCALE = 1 << 16, STEPS_TO_DOUBLE = 256 };
    if (model->loss_scale == 0)
        model->loss_scale = FIRST_SCALE;
    else if (model->step % STEPS_TO_DOUBLE == 0)
        model->loss_scale = fmin(2 * model->loss_scale, MOST_LOSS_SCALE);

    XTensor *loss = NULL;
    for (;;) {
        float norm = 0;
        if (!(loss = find_gradients(model, tokens, options, model->loss_scale)) ||
            xm_read(xm_clip_norm(model->gradients, model->count, INFINITY), &norm, sizeof norm) != XM_OK)
            return NULL;
        if (isfinite(norm) || model->loss_scale <= 1) /* then this loss or the next ends the run */
            break;
        for (size_t i = 0; i < model->count; i++)
            xm_release(model->gradients[i]);
        model->loss_scale /= 2;
    }
    for (size_t i = 0; i < model->count; i++)
        if (xm_scale_into(model->gradients[i], model->gradients[i], 1 / model->loss_scale) != XM_OK)
            return NULL;
    return loss;
}

/* ---- steps ---- */

typedef struct {
    const Model *model;
    int64_t number;
    XAdamW adamw;
} Step;

static Step next_step(const Model *model, const Options *options) {
    int64_t number = model->step + 1;
    double warmth = number < options->warmup ? (double)number / (double)options->warmup : 1;
    XAdamW adamw = {.rate = options->rate * warmth,
                    .beta1 = 0.9,
                    .beta2 = 0.999,
                    .epsilon = 1e-8,
                    .weight_decay = options->decay};
    return (Step){model, number, adamw};
}

static XStatus update(const Step *step, XTensor *const *gradients, size_t first, size_t count) {
    const Model *model = step->model;
    return xm_adamw(model->weights + first, gradients, model->means + first, model->squares + first, count,
                    step->number, step->adamw);
}

static XStatus update_one(size_t index, XTensor *gradient, void *step) {
    return update(step, &gradient, index, 1);
}

/* These two give the same bits, and return the loss. */
static XTensor *step_after_pass(Model *model, const XTensor *tokens, const Options *options, Step step) {
    XTensor *loss = model->dtype == XM_F16 ? find_f16_gradients(model, tokens, options)
                                           : find_gradients(model, tokens, options, 1);
    if (!loss || (options->clip > 0 && !xm_clip_norm(model->gradients, model->count, options->clip)))
        return NULL;
    return update(&step, model->gradients, 0, model->count) == XM_OK ? loss : NULL;
}

static XTensor *step_within_pass(Model *model, const XTensor *tokens, const Options *options, Step step) {
    XTensor *windows = draw_windows(model, tokens, options, 0);
    XTape *tape = xm_tape_begin(model->weights, model->count);
    XTensor *loss = forward_loss(model, windows);
    return xm_backward_each(tape, loss, update_one, &step) == XM_OK ? loss : NULL;
}

static XTensor *take_step(Model *model, const XTensor *tokens, const Options *options) {
    XTensor *loss = (model->steps_early ? step_within_pass : step_after_pass)(model, tokens, options,
                                                                              next_step(model, options));
    model->step++;
    return loss;
}

static bool save(const char *folder, const Model *model, const Options *options, Progress *progress) {
    return progress_catch_up(progress) && model_is_finite(model) && folder_save_run(folder, model, options);
}

static bool begin(const char *folder, Model *model, const Options *options) {
    if (model->config.dropout > 0)
        return complain("\"attention_dropout\" is %g in config.json, but this program trains without dropout",
                        model->config.dropout);
    if (!recomputation_choose(model, options) ||
        (options->save && !folder_begin_run(folder, &model->config, options->model)) ||
        !(options->resume ? folder_load_averages(folder, model, options->reread)
                          : ok(model_start_averages(model))))
        return false;
    if (folder)
        folder_tidy(folder, model->step); /* a save that was cut short would take the next one's room */
    return true;
}

bool train(Model *model, XTensor *tokens, const Options *options, Progress *progress) {
    const char *folder = options->resume ? options->resume : options->save;
    if (model->step >= options->steps) {
        printf("The run is at step %" PRId64 " already; --steps takes it further.\n", model->step);
        return true;
    }
    if (!begin(folder, model, options))
        return false;

    while (model->step < options->steps) {
        XScope scope = xm_scope_begin();
        bool stepped = progress_add(progress, take_step(model, tokens, options),
                                    options->accumulate * options->batch * options->context);
        xm_scope_end(scope);
        if (!stepped || !ok(xm_pool_step(model->pool)))
            return false;

        bool saves =
            options->save_every && model->step % options->save_every == 0 && model->step < options->steps;
        if (saves && !save(folder, model, options, progress))
            return false;
    }
    if (!progress_sum_up(progress))
        return false;
    recomputation_print(model);
    return !folder || save(folder, model, options, progress);
}
