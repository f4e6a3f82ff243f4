/* A model's config.json, as transformers reads and writes it. */
#ifndef GPT2_CONFIG_H
#define GPT2_CONFIG_H

#include "model.h"

/* Refuses a variant of the architecture that model.c does not implement. */
bool config_load(const char *path, Config *config);

/* The text of the file, for the caller to free. It keeps the members of the file `original`, if any. */
char *config_text(const Config *config, const char *original);

/* Whether the file holds such a text. */
bool config_is_saved_one(const char *path);

#endif
