#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "complain.h"
#include "folder.h"
#include "network.h"
#include "progress.h"
#include "stored.h"

Path path_in(const char *folder, const char *name) {
    Path path;
    snprintf(path.text, sizeof path.text, "%s/%s", folder, name);
    return path;
}

Path path_of_optimizer(const char *folder, int64_t step) {
    Path path;
    snprintf(path.text, sizeof path.text, "%s/optimizer-%" PRId64 ".safetensors", folder, step);
    return path;
}

bool folder_has(const char *folder, const char *name) {
    return access(path_in(folder, name).text, F_OK) == 0;
}

bool folder_has_tokenizer(const char *folder) {
    for (const char *const *name = (const char *[]){TOKENIZER_FILES, NULL}; *name; name++)
        if (folder_has(folder, *name))
            return true;
    return false;
}

bool folder_load_config(const char *folder, Config *config, bool generates) {
    return config_load(path_in(folder, CONFIG_FILE).text, config) &&
           (!generates || !folder_has(folder, GENERATION_FILE) ||
            config_load_end_tokens(path_in(folder, GENERATION_FILE).text, config));
}

/* ---- tensors by name ---- */

static const char *without(const char *prefix, const char *name) {
    return strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : name;
}

/* An open file, in which names may begin with a prefix. */
typedef struct {
    XFile *file;
    const char *path, *prefix;
    bool rereads;
} Source;

static bool find(Source source, const char *name, XFileEntry *entry) {
    for (size_t i = 0; i < xm_file_count(source.file); i++)
        if (xm_file_entry(source.file, i, entry) == XM_OK &&
            strcmp(without(source.prefix, entry->name), name) == 0)
            return true;
    return false;
}

static bool fits(Source source, const XFileEntry *entry, XShape shape) {
    if (entry->missing)
        return true; /* loading it names the shard */
    if (entry->shape.rank != shape.rank ||
        memcmp(entry->shape.dim, shape.dim, (size_t)shape.rank * sizeof *shape.dim) != 0)
        return complain("%s: %s does not have the shape that config.json implies", source.path, entry->name);
    return (entry->dtype >= XM_F16 && entry->dtype <= XM_F64 && !entry->sparse) ||
           complain("%s: %s is not a dense tensor of f16, bf16, f32 or f64", source.path, entry->name);
}

static bool load_parameter(Source source, const Model *model, size_t index, XDType dtype, XTensor **tensor) {
    const Parameter *parameter = &model->parameters[index];
    bool is_tied = model->config.tied && parameter->place == &model->words.weight;
    XFileEntry entry;
    /* Of two tied tensors, a file may keep either. */
    if (!find(source, parameter->name, &entry) && !(is_tied && find(source, OUTPUT_WEIGHT, &entry)))
        return complain("%s has no tensor %s", source.path, parameter->name);
    return fits(source, &entry, parameter->form.shape) &&
           (*tensor = stored_load((Stored){source.file, model->tiers, source.rereads}, &entry, dtype));
}

/* After a second, a terminal sees how far it has come. A complaint would overwrite that line. */
static bool load_list(Source source, const Model *model, XDType dtype, XTensor **list) {
    double start = seconds_now();
    double done = 0;
    for (size_t i = 0; i < model->count; i++) {
        if (!load_parameter(source, model, i, dtype, &list[i]))
            return false;
        done += (double)xm_element_count(list[i]);
        if (seconds_now() - start >= 1 && isatty(STDERR_FILENO))
            fprintf(stderr, "Loading: %.0f%%%c", 100 * done / model_size(model),
                    i + 1 < model->count ? '\r' : '\n');
    }
    return true;
}

/* ---- the weights ---- */

static bool is_known(const Model *model, const char *name) {
    for (size_t i = 0; i < model->count; i++)
        if (strcmp(model->parameters[i].name, name) == 0)
            return true;
    for (const char *const *pattern = NETWORK.buffers; *pattern; pattern++)
        if (fnmatch(*pattern, name, 0) == 0)
            return true;
    return strcmp(name, OUTPUT_WEIGHT) == 0;
}

static bool has_nothing_else(Source source, const Model *model) {
    XFileEntry entry;
    for (size_t i = 0; i < xm_file_count(source.file) && xm_file_entry(source.file, i, &entry) == XM_OK; i++)
        if (!is_known(model, without(source.prefix, entry.name)))
            return complain("%s has %s, which the model of config.json lacks", source.path, entry.name);
    return true;
}

/* Where a file has both of two tied tensors and they differ, transformers would untie them. */
static bool is_tied_as_said(Source source, const Model *model) {
    const Parameter *words = &model->parameters[0];
    XFileEntry input;
    XFileEntry output;
    if (!model->config.tied || !find(source, words->name, &input) || !find(source, OUTPUT_WEIGHT, &output))
        return true;
    if (!fits(source, &input, words->form.shape) || !fits(source, &output, words->form.shape))
        return false;
    bool differ = false;
    return stored_compare((Stored){source.file, model->tiers}, &input, &output, &differ) &&
           (!differ || complain("%s: " OUTPUT_WEIGHT " differs from %s, but \"tie_word_embeddings\" "
                                "is true in config.json",
                                source.path, input.name));
}

static Path path_of_weights(const char *folder) {
    return path_in(folder, folder_has(folder, WEIGHTS_FILE) ? WEIGHTS_FILE : INDEX_FILE);
}

XDType folder_dtype(const char *folder, const Config *config) {
    if (config->dtype)
        return config->dtype;
    XFile *file = xm_file_open(path_of_weights(folder).text);
    XFileEntry entry = {0};
    for (size_t i = 0; i < xm_file_count(file) && entry.shape.rank != 2; i++)
        xm_file_entry(file, i, &entry);
    xm_file_close(file);
    return entry.dtype == XM_F16 || entry.dtype == XM_BF16 ? entry.dtype : XM_F32;
}

bool folder_load_weights(const char *folder, Model *model, XDType dtype, bool rereads) {
    if (!folder_has(folder, WEIGHTS_FILE) && !folder_has(folder, INDEX_FILE))
        return complain("%s has neither " WEIGHTS_FILE " nor " INDEX_FILE, folder);
    Path path = path_of_weights(folder);
    Source source = {xm_file_open(path.text), path.text, NETWORK.prefix, rereads};
    bool loaded = made(source.file) && has_nothing_else(source, model) && is_tied_as_said(source, model) &&
                  load_list(source, model, dtype, model->weights) && ok(xm_pool_trim(xm_pool(XM_CPU)));
    xm_file_close(source.file);
    model_place_weights(model);
    return loaded;
}

/* ---- the rest of a run ---- */

/* "0" if the file has no such key. */
static const char *metadata(const XFile *file, const char *key) {
    for (const char *const *pair = xm_file_metadata(file); *pair; pair += 2)
        if (strcmp(*pair, key) == 0)
            return pair[1];
    return "0";
}

bool folder_recall_run(const char *folder, Model *model, Options *options) {
    XFile *weights = xm_file_open(path_in(folder, WEIGHTS_FILE).text);
    if (!made(weights))
        return false;
    model->step = strtoll(metadata(weights, "step"), NULL, 10);
    xm_file_close(weights);
    if (model->step < 1)
        return complain("%s holds no saved run; to start one from a model's weights, use --model", folder);

    XFile *optimizer = xm_file_open(path_of_optimizer(folder, model->step).text);
    bool recalled = made(optimizer) && options_follow_recipe(options, xm_file_metadata(optimizer));
    model->loss_scale = fmin(fmax(strtod(metadata(optimizer, LOSS_SCALE_KEY), NULL), 0), MOST_LOSS_SCALE);
    xm_file_close(optimizer);
    return recalled;
}

bool folder_load_averages(const char *folder, Model *model, bool rereads) {
    Path path = path_of_optimizer(folder, model->step);
    XFile *file = xm_file_open(path.text);
    bool loaded = made(file) &&
                  load_list((Source){file, path.text, "mean.", rereads}, model, XM_F32, model->means) &&
                  load_list((Source){file, path.text, "square.", rereads}, model, XM_F32, model->squares);
    xm_file_close(file);
    return loaded;
}
