/* The command line. `gpt2 --help` says what each option means. */
#ifndef GPT2_OPTIONS_H
#define GPT2_OPTIONS_H

#include <stdbool.h>

#include "model.h"

enum { MOST_OPTIONS = 32, LONGEST_VALUE = 32 };

typedef struct {
    bool trains;
    const char *text;
    const char *model, *resume, *save, *logits;
    Config config; /* of a model from random */
    int64_t batch, context, seed, steps, warmup, save_every;
    double rate, decay, clip, limit;
    bool tf32, bytes, cpu, help;
    uint32_t given; /* a bit for each option on the command line */
} Options;

bool options_parse(int argc, char **argv, Options *options);
void options_explain(FILE *file);

/* The options that decide the course of a run, as the metadata of a file: a name, its value, and so on. */
typedef struct {
    const char *pairs[2 * MOST_OPTIONS + 1];
    char values[MOST_OPTIONS][LONGEST_VALUE];
} Recipe;

void options_write_recipe(const Options *options, Recipe *recipe);

/* Takes over those that the command line leaves out. */
bool options_follow_recipe(Options *options, const char *const *pairs);

#endif
