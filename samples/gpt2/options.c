#include "options.h"

#include <getopt.h>
#include <inttypes.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "complain.h"

typedef enum { SWITCH, WHOLE, REAL, PATH } Kind;

enum { TRAINING = 1, SCORING = 2, RANDOM_MODEL = 4, IN_RECIPE = 8 };

typedef struct {
    const char *name;
    Kind kind;
    size_t offset;
    int traits;
    const char *meaning;
    const char *usual;
    double least, most;
} Option;

#define AT(field) offsetof(Options, field)

static const Option table[] = {
    {"model", PATH, AT(model), 0, "load this Hugging Face folder; without it the weights are random"},
    {"layers", WHOLE, AT(config.layers), RANDOM_MODEL, "of a random model", "4", 1, MOST_LAYERS},
    {"width", WHOLE, AT(config.width), RANDOM_MODEL, "of a random model", "128", 1, MOST_SIZE},
    {"heads", WHOLE, AT(config.heads), RANDOM_MODEL, "of a random model", "4", 1, MOST_SIZE},
    {"vocabulary", WHOLE, AT(config.vocabulary), RANDOM_MODEL, "of a random model", "256", 1, MOST_SIZE},
    {"positions", WHOLE, AT(config.positions), RANDOM_MODEL, "of a random model", "128", 1, MOST_SIZE},
    {"limit", REAL, AT(limit), 0, "most MiB to hold on the device, or 0; the rest is spilled", "0", 0, 1e9},
    {"cpu", SWITCH, AT(cpu), 0, "leave the GPU alone"},
    {"tf32", SWITCH, AT(tf32), IN_RECIPE, "let a GPU round the factors of products to TF32"},
    {"bytes", SWITCH, AT(bytes), IN_RECIPE, "feed the bytes of a text even to a model with other tokens"},
    {"batch", WHOLE, AT(batch), IN_RECIPE, "windows in a pass", "4", 1, MOST_SIZE},
    {"context", WHOLE, AT(context), IN_RECIPE, "tokens in a window, or 0 for all positions", "0", 0,
     MOST_SIZE},
    {"seed", WHOLE, AT(seed), IN_RECIPE, "of the random weights and the batches", "1", 0, 1e15},
    {"steps", WHOLE, AT(steps), TRAINING | IN_RECIPE, "train up to this step", "100", 1, 1e9},
    {"rate", REAL, AT(rate), TRAINING | IN_RECIPE, "AdamW's learning rate", "3e-4", 0, 1e9},
    {"warmup", WHOLE, AT(warmup), TRAINING | IN_RECIPE, "steps over which the rate rises", "0", 0, 1e9},
    {"decay", REAL, AT(decay), TRAINING | IN_RECIPE, "AdamW's weight decay", "0.01", 0, 1e9},
    {"clip", REAL, AT(clip), TRAINING | IN_RECIPE, "the greatest norm of the gradient, or 0", "0", 0, 1e9},
    {"save", PATH, AT(save), TRAINING, "save the run in this folder, which holds no model yet"},
    {"save-every", WHOLE, AT(save_every), TRAINING | IN_RECIPE, "steps, or 0 for the end alone", "0", 0, 1e9},
    {"resume", PATH, AT(resume), TRAINING, "go on with the run in this folder, with its options"},
    {"logits", PATH, AT(logits), SCORING, "write the logits of the scored text to this .npy file"},
    {"help", SWITCH, AT(help), 0, "show this"},
};
enum { COUNT = sizeof table / sizeof *table };
_Static_assert((int)COUNT <= (int)MOST_OPTIONS, "each option has a bit in `given`");

void options_explain(FILE *file) {
    static const char *const values[] = {[SWITCH] = "", [WHOLE] = "N", [REAL] = "X", [PATH] = "PATH"};
    fputs("usage: gpt2 train [OPTION]... FILE\n       gpt2 score [OPTION]... FILE\n\n"
          "FILE is an .npy file of token ids, or any other file, whose bytes are then the tokens.\n\n",
          file);
    for (const Option *option = table; option < table + COUNT; option++) {
        fprintf(file, "  --%s %-*s%s", option->name, 14 - (int)strlen(option->name), values[option->kind],
                option->meaning);
        fprintf(file, option->usual ? " (%s)\n" : "\n", option->usual);
    }
}

/* A switch takes "0" or "1". */
static bool set(Options *options, const Option *option, const char *text) {
    void *field = (char *)options + option->offset;
    char *rest = NULL;
    double number = strtod(text, &rest);
    bool in_range = rest != text && !*rest && number >= option->least && number <= option->most;
    if (option->kind == SWITCH)
        *(bool *)field = number != 0;
    else if (option->kind == PATH && *text)
        *(const char **)field = text;
    else if (option->kind == PATH)
        return complain("--%s needs a path", option->name);
    else if (option->kind == REAL && in_range)
        *(double *)field = number;
    else if (in_range && number == (double)(int64_t)number)
        *(int64_t *)field = (int64_t)number;
    else
        return complain("--%s takes a %snumber from %.0f to %.0f, not \"%s\"", option->name,
                        option->kind == WHOLE ? "whole " : "", option->least, option->most, text);
    return true;
}

static bool is_given(const Options *options, const Option *option) {
    return options->given >> (option - table) & 1;
}

static bool agree(const Options *options) {
    for (const Option *option = table; option < table + COUNT; option++) {
        int traits = is_given(options, option) ? option->traits : 0;
        if (traits & (options->trains ? SCORING : TRAINING))
            return complain("--%s is for gpt2 %s", option->name, options->trains ? "score" : "train");
        if (traits & RANDOM_MODEL && (options->model || options->resume))
            return complain("--%s is for a random model; a folder gives its own", option->name);
    }
    if (options->resume && (options->model || options->save))
        return complain("--resume loads and saves its own folder, so it takes neither --model nor --save");
    if (options->save_every && !options->save && !options->resume)
        return complain("--save-every needs --save");
    return true;
}

bool options_parse(int argc, char **argv, Options *options) {
    struct option known[COUNT + 1] = {0};
    for (int i = 0; i < COUNT; i++) {
        known[i] = (struct option){table[i].name, table[i].kind != SWITCH, .val = 1 + i};
        if (table[i].usual)
            set(options, &table[i], table[i].usual);
    }
    for (int found; (found = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        if (found > COUNT || !set(options, &table[found - 1], optarg ? optarg : "1"))
            return false;
        options->given |= 1U << (found - 1);
    }
    if (options->help)
        return true;
    if (argc - optind != 2 || (strcmp(argv[optind], "train") != 0 && strcmp(argv[optind], "score") != 0))
        return complain("give train or score, and one file; see gpt2 --help");
    options->trains = strcmp(argv[optind], "train") == 0;
    options->text = argv[optind + 1];
    options->config.inner = 4 * options->config.width;
    options->config.epsilon = 1e-5;
    return agree(options);
}

void options_write_recipe(const Options *options, Recipe *recipe) {
    const char **pair = recipe->pairs;
    for (int i = 0; i < COUNT; i++) {
        if (!(table[i].traits & IN_RECIPE))
            continue;
        const void *field = (const char *)options + table[i].offset;
        double number = table[i].kind == REAL    ? *(const double *)field
                        : table[i].kind == WHOLE ? (double)*(const int64_t *)field
                                                 : *(const bool *)field;
        snprintf(recipe->values[i], LONGEST_VALUE, "%.17g", number);
        *pair++ = table[i].name;
        *pair++ = recipe->values[i];
    }
    *pair = NULL;
}

bool options_follow_recipe(Options *options, const char *const *pairs) {
    for (; *pairs; pairs += 2)
        for (const Option *option = table; option < table + COUNT; option++)
            if (option->traits & IN_RECIPE && !is_given(options, option) &&
                strcmp(option->name, *pairs) == 0 && !set(options, option, pairs[1]))
                return false;
    return true;
}
