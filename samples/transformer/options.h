/* The command line. --help says what each option means. */
#ifndef TRANSFORMER_OPTIONS_H
#define TRANSFORMER_OPTIONS_H

#include "config.h"

enum { MOST_OPTIONS = 64, LONGEST_VALUE = 32 };

typedef enum { TRAIN, SCORE, GENERATE, COMMAND_COUNT } Command;

/* The values of --recompute, below those that count blocks. */
enum { RECOMPUTE_FASTEST = -2, RECOMPUTE_NOTHING, RECOMPUTE_CHEAP };

typedef struct {
    Command command;
    const char *text;
    const char *model, *resume, *save, *logits, *output, *spill_folder;
    Config config; /* of a model from random */
    XDType dtype;
    int64_t batch, context, seed, steps, accumulate, warmup, save_every, recompute, tokens, top_k;
    double rate, decay, clip, limit, host_limit, temperature, top_p;
    bool tf32, bytes, cpu, reread, endless, help;
    uint64_t given; /* a bit for each option on the command line */
} Options;

bool options_parse(int argc, char **argv, Options *options);
void options_explain(FILE *file);

/* The options that decide the course of a run, as the metadata of a file: a name, its value, and so on. */
typedef struct {
    size_t count;
    const char *pairs[2 * MOST_OPTIONS + 1];
    char values[MOST_OPTIONS][LONGEST_VALUE];
} Recipe;

void options_write_recipe(const Options *options, Recipe *recipe);
void recipe_add(Recipe *recipe, const char *name, double number);

/* Takes over those that the command line leaves out. */
bool options_follow_recipe(Options *options, const char *const *pairs);

#endif
