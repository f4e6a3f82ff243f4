/* Trains a language model, scores a text with it or continues one, on a GPU if there is one and else on the
 * CPU. The network is that of gpt2/ or of llama/.
 *
 *     gpt2 train --steps 500 --save run text.txt
 *     llama generate --model folder --limit 64 prompt.npy */
#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "commands.h"
#include "complain.h"
#include "folder.h"
#include "network.h"
#include "tokens.h"

/* ---- the model ---- */

static XDType dtype_of_weights(const Model *model, const Options *options) {
    return options->command == TRAIN ? XM_F32 : model->dtype;
}

/* A host grants more memory than it has, and kills whoever uses it. A full disk says so. */
static bool could_fit(const Model *model, const Options *options) {
    XDeviceInfo host;
    XDeviceInfo gpu = {0};
    int device = xm_pool_dev_id(model->pool);
    if (options->spill_folder)
        return true;
    if (!ok(xm_device_info(XM_CPU, &host)) || (device != XM_CPU && !ok(xm_device_info(device, &gpu))))
        return false;
    double needed = model_size(model) * (double)xm_dtype_size(dtype_of_weights(model, options)) *
                    (options->command == TRAIN ? 4 : 1);
    double present = (double)(host.total_bytes + gpu.total_bytes);
    return needed <= present || complain("the model takes at least %.1f GB, and this machine has %.1f",
                                         needed / 1e9, present / 1e9);
}

static bool plan_model(Model *model, const char *folder, Options *options, const Tiers *tiers) {
    Config config = options->config;
    if (!folder)
        network_complete_config(&config);
    else if (!folder_load_config(folder, &config, options->command == GENERATE))
        return false;
    config.pads = config.pads && options->command == TRAIN;
    if (!model_new(model, config, tiers->pool, XM_F32) ||
        (options->resume && !folder_recall_run(folder, model, options)))
        return false;

    model->tiers = tiers;
    if (!options->dtype)
        options->dtype = NETWORK.dtype;
    if (!options->dtype)
        options->dtype = folder ? folder_dtype(folder, &config) : XM_F32;
    model->dtype = options->dtype;
    return could_fit(model, options) &&
           (model->config.head_width <= XM_MAX_HEAD_WIDTH ||
            complain("a head is %" PRId64 " wide, and attention takes at most %d", model->config.head_width,
                     XM_MAX_HEAD_WIDTH));
}

static bool get_weights(Model *model, const char *folder, const Options *options) {
    XDType dtype = dtype_of_weights(model, options);
    return folder ? folder_load_weights(folder, model, dtype, options->reread)
                  : ok(model_draw_weights(model, dtype, (uint64_t)options->seed));
}

/* ---- the text ---- */

/* Published models with rotary positions allow windows that few machines have the memory for. */
static int64_t usual_context(const Config *config, const char *folder, Command command) {
    enum { MOST_TO_TRAIN = 2048, MOST_TO_SCORE = 8192 };
    if (!folder || !NETWORK.is_rotary)
        return config->positions;
    return lesser(config->positions, command == TRAIN ? MOST_TO_TRAIN : MOST_TO_SCORE);
}

static bool suits_bytes(const Config *config, const char *folder, Options *options) {
    if (folder && !options->bytes && (config->vocabulary > 256 || folder_has_tokenizer(folder)))
        return complain("the tokens of %s are not bytes; make an .npy file of %s with "
                        "samples/transformer/encode.py, or insist with --bytes",
                        folder, options->text);
    options->bytes = true; /* for when the run is resumed */
    return true;
}

static XTensor *load_text(const Config *config, const char *folder, Options *options) {
    if (!options->context)
        options->context = usual_context(config, folder, options->command);
    if (options->context > config->positions) {
        complain("--context is %" PRId64 ", but the model has %" PRId64 " positions", options->context,
                 config->positions);
        return NULL;
    }
    int64_t least = options->command == TRAIN ? options->context + 1 : 1 + (options->command == SCORE);
    XTensor *tokens = tokens_load(options->text, config->vocabulary, least);
    return tokens && (tokens_are_ids(options->text) || suits_bytes(config, folder, options)) ? tokens : NULL;
}

/* Cuts the context to the positions that the command will see, and prepares the network for those. */
static bool prepare_positions(Model *model, int64_t count, Options *options) {
    const Config *config = &model->config;
    bool generates = options->command == GENERATE;
    if (generates && count > config->positions)
        return complain("%s has %" PRId64 " tokens, but the model has %" PRId64 " positions", options->text,
                        count, config->positions);
    if (generates)
        options->context = lesser(count + options->tokens - 1, config->positions);
    int64_t positions = generates ? options->context : lesser(options->context, count - 1);
    if (config->window && positions > config->window)
        return complain("this takes %" PRId64 " positions, and past %" PRId64 " the model has a "
                        "\"sliding_window\", which " NOT_IMPLEMENTED "; lower %s",
                        positions, config->window, generates ? "--tokens" : "--context");
    return ok(network_prepare(model, positions));
}

/* So that a mistyped path fails before the work, and does not cost the text. */
static bool could_write(const char *option, const char *path, const char *text_path) {
    struct stat result;
    struct stat text;
    if (!path)
        return true;
    if (stat(path, &result) == 0 && stat(text_path, &text) == 0 && result.st_dev == text.st_dev &&
        result.st_ino == text.st_ino)
        return complain("%s would replace the text, %s", option, text_path);
    Path copy;
    snprintf(copy.text, sizeof copy.text, "%s", path);
    return access(dirname(copy.text), W_OK) == 0 || complain("cannot write %s: %s", path, strerror(errno));
}

/* ---- the run ---- */

static void introduce(const Model *model, const XTensor *tokens, const Options *options) {
    printf("%.0f parameters on %s; %" PRId64 " tokens", model_size(model),
           xm_pool_dev_id(model->pool) == XM_CPU ? "the CPU" : "GPU 0", xm_element_count(tokens));
    if (options->command != GENERATE)
        printf(", %" PRId64 " x %" PRId64 " at a time", options->batch, options->context);
    printf(model->dtype == XM_F32 ? "\n" : ", in %s\n", xm_dtype_name(model->dtype));
}

static bool obey(Model *model, XTensor *tokens, const Options *options, XMem *host) {
    Progress progress = {options->command == TRAIN ? "step" : "pass", model->tiers, host,
                         .earlier = model->step};
    introduce(model, tokens, options);
    xm_allow_tf32(options->tf32);
    bool done = false;
    if (options->command == TRAIN)
        done = train(model, tokens, options, &progress);
    else
        done = (options->command == SCORE ? score : generate)(model, tokens, options, &progress);
    progress_catch_up(&progress); /* after a failure */
    return done;
}

static bool run(Options *options, const Tiers *tiers, XMem *host) {
    const char *folder = options->resume ? options->resume : options->model;
    Model model = {0};
    XScope scope = xm_scope_begin();
    XTensor *tokens =
        plan_model(&model, folder, options, tiers) ? load_text(&model.config, folder, options) : NULL;
    bool done = tokens && could_write("--logits", options->logits, options->text) &&
                could_write("--output", options->output, options->text) &&
                prepare_positions(&model, xm_element_count(tokens), options) &&
                get_weights(&model, folder, options) && obey(&model, tokens, options, host);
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
    Tiers tiers;
    if (!tiers_new(&tiers, &options))
        return EXIT_FAILURE;
    XMem *host = host_pool_new(xm_pool_dev_id(tiers.pool), 0, NULL); /* for the losses */
    bool done = made(host) && run(&options, &tiers, host) && tiers_free(&tiers) && ok(xm_pool_free(host)) &&
                ((fflush(stdout) == 0 && !ferror(stdout)) || complain("cannot write to standard output"));
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
}
