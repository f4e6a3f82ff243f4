#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "complain.h"
#include "folder.h"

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

/* ---- tensors by name ---- */

static const char *without(const char *prefix, const char *name) {
    return strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : name;
}

static bool find(const XFile *file, const char *prefix, const char *name, XFileEntry *entry) {
    for (size_t i = 0; i < xm_file_count(file); i++)
        if (xm_file_entry(file, i, entry) == XM_OK && strcmp(without(prefix, entry->name), name) == 0)
            return true;
    return false;
}

static bool fits(const XFileEntry *entry, XShape shape) {
    return entry->shape.rank == shape.rank &&
           memcmp(entry->shape.dim, shape.dim, (size_t)shape.rank * sizeof *shape.dim) == 0;
}

static bool load_parameter(const XFile *file, const char *path, const char *prefix,
                           const Parameter *parameter, XMem *pool, XTensor **tensor) {
    XFileEntry entry;
    /* Of two tied tensors, a file may keep either. */
    if (!find(file, prefix, parameter->name, &entry) &&
        !(strcmp(parameter->name, "wte.weight") == 0 && find(file, "", "lm_head.weight", &entry)))
        return complain("%s has no tensor %s", path, parameter->name);
    if (!fits(&entry, parameter->shape))
        return complain("%s: %s does not have the shape that config.json implies", path, entry.name);
    if (entry.dtype < XM_F16 || entry.dtype > XM_F64 || entry.sparse)
        return complain("%s: %s is not a dense tensor of f16, bf16, f32 or f64", path, entry.name);

    XTensor *stored = NULL;
    if (!ok(xm_file_load(file, &entry.name, 1, pool, &stored)))
        return false;
    *tensor = entry.dtype == XM_F32 ? stored : xm_cast(stored, XM_F32);
    if (*tensor != stored)
        xm_release(stored);
    return made(*tensor);
}

/* The names may begin with `prefix`. */
static bool load_list(const XFile *file, const char *path, const char *prefix, const Model *model,
                      XTensor **list) {
    for (size_t i = 0; i < model->count; i++) {
        Parameter parameter = model_parameter(model, i);
        if (!load_parameter(file, path, prefix, &parameter, model->pool, &list[i]))
            return false;
    }
    return true;
}

/* ---- the weights ---- */

/* Older files hold the causal mask, and some a second copy of the embedding. */
static bool is_redundant(const char *name) {
    const char *ending = strstr(name, ".attn.");
    return strcmp(name, "lm_head.weight") == 0 ||
           (ending && (strcmp(ending, ".attn.bias") == 0 || strcmp(ending, ".attn.masked_bias") == 0));
}

static bool is_parameter(const Model *model, const char *name) {
    for (size_t i = 0; i < model->count; i++)
        if (strcmp(model_parameter(model, i).name, name) == 0)
            return true;
    return false;
}

static bool has_nothing_else(const XFile *file, const char *path, const Model *model) {
    XFileEntry entry;
    for (size_t i = 0; i < xm_file_count(file) && xm_file_entry(file, i, &entry) == XM_OK; i++)
        if (!is_redundant(entry.name) && !is_parameter(model, without("transformer.", entry.name)))
            return complain("%s has %s, which the model of config.json lacks", path, entry.name);
    return true;
}

bool folder_load_weights(const char *folder, Model *model) {
    if (!folder_has(folder, WEIGHTS_FILE) && !folder_has(folder, INDEX_FILE))
        return complain("%s has neither " WEIGHTS_FILE " nor " INDEX_FILE, folder);
    Path path = path_in(folder, folder_has(folder, WEIGHTS_FILE) ? WEIGHTS_FILE : INDEX_FILE);
    XFile *file = xm_file_open(path.text);
    bool loaded = made(file) && has_nothing_else(file, path.text, model) &&
                  load_list(file, path.text, "transformer.", model, model->weights);
    xm_file_close(file);
    return loaded;
}

/* ---- the rest of a run ---- */

bool folder_recall_run(const char *folder, Model *model, Options *options) {
    XFile *weights = xm_file_open(path_in(folder, WEIGHTS_FILE).text);
    if (!made(weights))
        return false;
    for (const char *const *pair = xm_file_metadata(weights); *pair; pair += 2)
        if (strcmp(*pair, "step") == 0)
            model->step = strtoll(pair[1], NULL, 10);
    xm_file_close(weights);
    if (model->step < 1)
        return complain("%s holds no saved run; to start one from a model's weights, use --model", folder);

    XFile *optimizer = xm_file_open(path_of_optimizer(folder, model->step).text);
    bool recalled = made(optimizer) && options_follow_recipe(options, xm_file_metadata(optimizer));
    xm_file_close(optimizer);
    return recalled;
}

bool folder_load_averages(const char *folder, Model *model) {
    Path path = path_of_optimizer(folder, model->step);
    XFile *file = xm_file_open(path.text);
    bool loaded = made(file) && load_list(file, path.text, "mean.", model, model->means) &&
                  load_list(file, path.text, "square.", model, model->squares);
    xm_file_close(file);
    return loaded;
}
