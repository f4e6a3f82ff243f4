/* Models in Hugging Face's folders. A saved run adds optimizer-STEP.safetensors to one. */
#ifndef TRANSFORMER_FOLDER_H
#define TRANSFORMER_FOLDER_H

#include <limits.h>

#include "model.h"
#include "options.h"

typedef struct {
    char text[PATH_MAX + NAME_MAX]; /* a path that is cut off here is too long to be opened */
} Path;

Path path_in(const char *folder, const char *name);
Path path_of_optimizer(const char *folder, int64_t step);
bool folder_has(const char *folder, const char *name);

#define CONFIG_FILE "config.json"
#define WEIGHTS_FILE "model.safetensors"
#define GENERATION_FILE "generation_config.json"
#define INDEX_FILE "model.safetensors.index.json"
#define TOKENIZER_FILES                                                                         \
    "vocab.json", "merges.txt", "tokenizer.json", "tokenizer_config.json", "added_tokens.json", \
        "special_tokens_map.json", "chat_template.jinja", "tokenizer.model"
#define COPIED_FILES TOKENIZER_FILES, GENERATION_FILE

#define OUTPUT_WEIGHT "lm_head.weight"
#define LOSS_SCALE_KEY "loss-scale"

/* ---- load.c ---- */

bool folder_has_tokenizer(const char *folder);

/* To generate, also with the end tokens of its generation_config.json. */
bool folder_load_config(const char *folder, Config *config, bool generates);

/* That of its config, or else of its weights. */
XDType folder_dtype(const char *folder, const Config *config);

/* Gives the model the step and the loss's scale of a saved run, and `options` those of that run. */
bool folder_recall_run(const char *folder, Model *model, Options *options);

/* They fill a new model's lists. */
bool folder_load_weights(const char *folder, Model *model, XDType dtype, bool rereads);
bool folder_load_averages(const char *folder, Model *model, bool rereads);

/* ---- save.c ---- */

/* Makes a folder ready for a new run, with the config, and the tokenizer of the folder `origin` unless that
 * is NULL. It refuses one that holds a model, or a file that it would replace, unless that is left from a run
 * that never saved. */
bool folder_begin_run(const char *folder, const Config *config, const char *origin);

/* Frees the disk of all optimizers' files but that of the step. */
void folder_tidy(const char *folder, int64_t step);

/* Whenever this is cut short, the folder holds the whole of either this save or the one before. */
bool folder_save_run(const char *folder, const Model *model, const Options *options);

#endif
