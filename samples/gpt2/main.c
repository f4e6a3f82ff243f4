/* Trains GPT-2, or scores a text with it, on a GPU if there is one and else on the CPU:
 *
 *     gpt2 train --steps 500 --save run text.txt
 *     gpt2 score --model run --limit 64 other.txt
 *
 * The options of one pool, in main, are all that it says about memory. */
#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "complain.h"
#include "config.h"
#include "folder.h"
#include "progress.h"
#include "tokens.h"

/* ---- training ---- */

/* Returns the loss, without waiting for the device. */
static XTensor *take_step(Model *model, const XTensor *tokens, const Options *options) {
    XTensor *windows = tokens_draw(tokens, (uint64_t)options->seed, model->step * options->batch,
                                   options->batch, options->context, model->pool);
    memset(model->gradients, 0, model->count * sizeof(XTensor *));
    XTape *tape = xm_tape_begin(model->weights, model->count);
    XTensor *loss = model_loss(model, windows);
    if (xm_backward(tape, loss, model->gradients) != XM_OK)
        return NULL;
    if (options->clip > 0 && !xm_clip_norm(model->gradients, model->count, options->clip))
        return NULL;

    model->step++;
    double warmth = model->step < options->warmup ? (double)model->step / (double)options->warmup : 1;
    XAdamW adamw = {.rate = options->rate * warmth,
                    .beta1 = 0.9,
                    .beta2 = 0.999,
                    .epsilon = 1e-8,
                    .weight_decay = options->decay};
    XStatus status = xm_adamw(model->weights, model->gradients, model->means, model->squares, model->count,
                              model->step, adamw);
    return status == XM_OK ? loss : NULL;
}

static bool save(const char *folder, const Model *model, const Options *options, Progress *progress) {
    return progress_catch_up(progress) && model_is_finite(model) && folder_save_run(folder, model, options);
}

static bool train(Model *model, const XTensor *tokens, const Options *options, Progress *progress) {
    const char *folder = options->resume ? options->resume : options->save;
    if (model->step >= options->steps) {
        printf("The run is at step %" PRId64 " already; --steps takes it further.\n", model->step);
        return true;
    }
    if (options->save && !folder_begin_run(folder, &model->config, options->model))
        return false;
    if (!(options->resume ? folder_load_averages(folder, model) : ok(model_start_averages(model))))
        return false;
    if (folder)
        folder_tidy(folder, model->step); /* a save that was cut short would take the next one's room */

    while (model->step < options->steps) {
        XScope scope = xm_scope_begin();
        bool stepped =
            progress_add(progress, take_step(model, tokens, options), options->batch * options->context);
        xm_scope_end(scope);
        if (!stepped || !ok(xm_pool_step(model->pool)))
            return false;

        bool saves =
            options->save_every && model->step % options->save_every == 0 && model->step < options->steps;
        if (saves && !save(folder, model, options, progress))
            return false;
    }
    return progress_sum_up(progress) && (!folder || save(folder, model, options, progress));
}

/* ---- scoring ---- */

static int64_t lesser(int64_t a, int64_t b) {
    return a < b ? a : b;
}

/* Into the rows of `all` from `start` on. */
static XStatus copy_logits(const Model *model, XTensor *windows, XTensor *all, int64_t start, int64_t count) {
    XTensor *logits = model_logits(model, windows);
    XTensor *place = logits ? xm_reshape(xm_slice(all, 0, start, start + count, 1), xm_shape(logits)) : NULL;
    return xm_copy_many(&place, &logits, 1);
}

/* So that a mistyped path fails before the work, and does not cost the text. */
static bool could_write_logits(const Options *options) {
    struct stat logits;
    struct stat text;
    if (stat(options->logits, &logits) == 0 && stat(options->text, &text) == 0 &&
        logits.st_dev == text.st_dev && logits.st_ino == text.st_ino)
        return complain("--logits would replace the text, %s", options->text);
    Path path;
    snprintf(path.text, sizeof path.text, "%s", options->logits);
    return access(dirname(path.text), W_OK) == 0 ||
           complain("cannot write %s: %s", options->logits, strerror(errno));
}

/* Each token but the first is predicted once: in whole windows, and what remains in a shorter one. */
static bool score(const Model *model, const XTensor *tokens, const Options *options, Progress *progress) {
    int64_t total = xm_element_count(tokens) - 1;
    XTensor *logits = NULL;
    if (options->logits &&
        !(could_write_logits(options) &&
          made(logits = xm_empty(xm_pool(XM_CPU), XM_F32, XM_SHAPE(total, model->config.vocabulary)))))
        return false;

    for (int64_t done = 0, count = 0; done < total; done += count) {
        int64_t length = lesser(options->context, total - done);
        int64_t rows = lesser(options->batch, (total - done) / length);
        count = rows * length;

        XScope scope = xm_scope_begin();
        XTensor *windows = tokens_cut(tokens, done, rows, length, model->pool);
        bool scored = progress_add(progress, model_loss(model, windows), count) &&
                      (!logits || ok(copy_logits(model, windows, logits, done, count)));
        xm_scope_end(scope);
        if (!scored || !ok(xm_pool_step(model->pool)))
            return false;
    }
    if (!progress_sum_up(progress))
        return false;
    double loss = progress->nats / progress->tokens;
    printf("\nScored %.0f tokens: loss %#.9g nats, perplexity %.6g\n", progress->tokens, loss, exp(loss));
    return !logits || ok(xm_save_npy(options->logits, logits));
}

/* ---- setting up ---- */

/* A host grants more memory than it has, and kills whoever uses it. */
static bool could_fit(const Model *model, const Options *options) {
    XDeviceInfo host;
    XDeviceInfo gpu = {0};
    int device = xm_pool_dev_id(model->pool);
    if (!ok(xm_device_info(XM_CPU, &host)) || (device != XM_CPU && !ok(xm_device_info(device, &gpu))))
        return false;
    double needed = model_size(model) * sizeof(float) * (options->trains ? 4 : 1);
    double present = (double)(host.total_bytes + gpu.total_bytes);
    return needed <= present || complain("the model takes at least %.1f GB, and this machine has %.1f",
                                         needed / 1e9, present / 1e9);
}

static bool plan_model(Model *model, const char *folder, Options *options, XMem *pool) {
    Config config = options->config;
    return (!folder || config_load(path_in(folder, CONFIG_FILE).text, &config)) &&
           model_new(model, config, pool) && could_fit(model, options) &&
           (!options->resume || folder_recall_run(folder, model, options));
}

static bool get_weights(Model *model, const char *folder, const Options *options) {
    return folder ? folder_load_weights(folder, model)
                  : ok(model_draw_weights(model, (uint64_t)options->seed));
}

static XTensor *load_text(const Model *model, const char *folder, Options *options) {
    const Config *config = &model->config;
    if (!options->context)
        options->context = config->positions;
    if (options->context > config->positions) {
        complain("--context is %" PRId64 ", but the model has %" PRId64 " positions", options->context,
                 config->positions);
        return NULL;
    }
    XTensor *tokens =
        tokens_load(options->text, config->vocabulary, options->trains ? options->context + 1 : 2);
    if (!tokens || tokens_are_ids(options->text))
        return tokens;
    if (folder && !options->bytes && (config->vocabulary > 256 || folder_has_tokenizer(folder))) {
        complain(
            "the tokens of %s are not bytes; make an .npy file of %s with samples/gpt2/encode.py, or insist "
            "with --bytes",
            folder, options->text);
        return NULL;
    }
    options->bytes = true; /* for when the run is resumed */
    return tokens;
}

static void introduce(const Model *model, const XTensor *tokens, const Options *options) {
    printf("%.0f parameters on %s; %" PRId64 " tokens, %" PRId64 " x %" PRId64 " at a time\n",
           model_size(model), xm_pool_dev_id(model->pool) == XM_CPU ? "the CPU" : "GPU 0",
           xm_element_count(tokens), options->batch, options->context);
}

static bool run(Options *options, XMem *pool, XMem *host) {
    const char *folder = options->resume ? options->resume : options->model;
    Model model = {0};
    XScope scope = xm_scope_begin();
    XTensor *tokens = plan_model(&model, folder, options, pool) ? load_text(&model, folder, options) : NULL;
    Progress progress = {options->trains ? "step" : "pass", pool, host, .earlier = model.step};
    bool done = false;
    if (tokens && get_weights(&model, folder, options)) {
        introduce(&model, tokens, options);
        xm_allow_tf32(options->tf32);
        done = options->trains ? train(&model, tokens, options, &progress)
                               : score(&model, tokens, options, &progress);
        progress_catch_up(&progress); /* after a failure */
    }
    xm_scope_end(scope);
    model_free(&model);
    return done;
}

int main(int argc, char **argv) {
    Options options = {0};
    if (!options_parse(argc, argv, &options))
        return 2;
    if (options.help) {
        options_explain(stdout);
        return EXIT_SUCCESS;
    }
    int device = options.cpu || xm_gpu_count() == 0 ? XM_CPU : 0;
    size_t limit = (size_t)ceil(options.limit * (1 << 20));
    XMem *host = xm_pool_new(XM_CPU, XM_POOL_OPTIONS(.kind = device == XM_CPU ? XM_PLAIN : XM_PINNED));
    XMem *pool =
        host ? xm_pool_new(device, XM_POOL_OPTIONS(.limit = limit, .spill_to = limit ? host : NULL)) : NULL;

    bool done = made(pool) && run(&options, pool, host) && ok(xm_pool_free(pool)) && ok(xm_pool_free(host)) &&
                ((fflush(stdout) == 0 && !ferror(stdout)) || complain("cannot write to standard output"));
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
}
