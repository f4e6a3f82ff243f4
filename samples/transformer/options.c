#include "options.h"

#include <getopt.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "complain.h"
#include "network.h"

typedef enum { SWITCH, WHOLE, REAL, PATH, DTYPE, EXTENT } Kind;

/* An option that names no command is for all. */
enum {
    TRAINING = 1 << TRAIN,
    SCORING = 1 << SCORE,
    GENERATING = 1 << GENERATE,
    COMMANDS = TRAINING | SCORING | GENERATING,
    RANDOM_MODEL = 8,
    VARIANT = 16, /* only for a network that has those */
    IN_RECIPE = 32
};

typedef struct {
    const char *name;
    size_t offset;
    Kind kind;
    int traits;
    const char *meaning;
    const char *usual;
    double least, most;
} Option;

#define AT(field) offsetof(Options, field)

static const char *const commands[] = {[TRAIN] = "train", [SCORE] = "score", [GENERATE] = "generate"};

static const Option table[] = {
    {"model", AT(model), PATH, 0, "load this Hugging Face folder; without it the weights are random"},
    {"layers", AT(config.layers), WHOLE, RANDOM_MODEL, "of a random model", "4", 1, MOST_LAYERS},
    {"width", AT(config.width), WHOLE, RANDOM_MODEL, "of a random model", "128", 1, MOST_SIZE},
    {"inner", AT(config.inner), WHOLE, RANDOM_MODEL, "width of its feed-forward layers, or 0 for the usual",
     "0", 0, MOST_SIZE},
    {"heads", AT(config.heads), WHOLE, RANDOM_MODEL, "of a random model", "4", 1, MOST_SIZE},
    {"key-heads", AT(config.key_heads), WHOLE, RANDOM_MODEL | VARIANT, "that they share, or 0 for one each",
     "0", 0, MOST_SIZE},
    {"head-width", AT(config.head_width), WHOLE, RANDOM_MODEL | VARIANT, "or 0 to divide the width", "0", 0,
     XM_MAX_HEAD_WIDTH},
    {"vocabulary", AT(config.vocabulary), WHOLE, RANDOM_MODEL, "of a random model", "256", 1, MOST_SIZE},
    {"positions", AT(config.positions), WHOLE, RANDOM_MODEL, "of a random model", "128", 1, MOST_SIZE},
    {"tied", AT(config.tied), SWITCH, RANDOM_MODEL | VARIANT, "make its embedding its output layer too"},
    {"limit", AT(limit), REAL, 0, "most MiB to hold on the device, or 0; the rest is spilled", "0", 0, 1e9},
    {"spill-folder", AT(spill_folder), PATH, 0,
     "spill to the disk here, through the host's memory if on a GPU"},
    {"host-limit", AT(host_limit), REAL, 0,
     "most MiB in between, or 0: half of what is free, and none for the CPU", "0", 0, 1e9},
    {"reread", AT(reread), SWITCH, 0,
     "read unchanged weights from their checkpoint again, and spill no copy"},
    {"cpu", AT(cpu), SWITCH, 0, "leave the GPU alone"},
    {"dtype", AT(dtype), DTYPE, IN_RECIPE, "compute in f32, f16 or bf16 (gpt2: f32, llama: the folder's)"},
    {"tf32", AT(tf32), SWITCH, IN_RECIPE, "let a GPU round the factors of f32 products to TF32"},
    {"bytes", AT(bytes), SWITCH, IN_RECIPE, "feed the bytes of a text even to a model with other tokens"},
    {"seed", AT(seed), WHOLE, IN_RECIPE, "of the random weights, the batches and the draws", "1", 0, 1e15},
    {"batch", AT(batch), WHOLE, TRAINING | SCORING | IN_RECIPE, "windows in a pass", "4", 1, MOST_SIZE},
    {"context", AT(context), WHOLE, TRAINING | SCORING | IN_RECIPE,
     "tokens in a window, or 0 for all positions, or for many of a published Llama's", "0", 0, MOST_SIZE},
    {"steps", AT(steps), WHOLE, TRAINING | IN_RECIPE, "train up to this step", "100", 1, 1e9},
    {"accumulate", AT(accumulate), WHOLE, TRAINING | IN_RECIPE, "passes in a step", "1", 1, 1e6},
    {"rate", AT(rate), REAL, TRAINING | IN_RECIPE, "AdamW's learning rate", "3e-4", 0, 1e9},
    {"warmup", AT(warmup), WHOLE, TRAINING | IN_RECIPE, "steps over which the rate rises", "0", 0, 1e9},
    {"decay", AT(decay), REAL, TRAINING | IN_RECIPE, "AdamW's weight decay", "0.01", 0, 1e9},
    {"clip", AT(clip), REAL, TRAINING | IN_RECIPE, "the greatest norm of the gradient, or 0", "0", 0, 1e9},
    {"recompute", AT(recompute), EXTENT, TRAINING,
     "nothing, cheap results, also N blocks, or what is fastest", "fastest", 1, MOST_LAYERS},
    {"save", AT(save), PATH, TRAINING, "save the run in this folder, which holds no model yet"},
    {"save-every", AT(save_every), WHOLE, TRAINING | IN_RECIPE, "steps, or 0 for the end alone", "0", 0, 1e9},
    {"resume", AT(resume), PATH, TRAINING, "go on with the run in this folder, with its options"},
    {"logits", AT(logits), PATH, SCORING, "write the logits of the scored text to this .npy file"},
    {"tokens", AT(tokens), WHOLE, GENERATING, "generate at most so many", "256", 1, MOST_SIZE},
    {"endless", AT(endless), SWITCH, GENERATING, "go on past an end token"},
    {"temperature", AT(temperature), REAL, GENERATING,
     "of the draws, or 0 for the likeliest token (0, or 1 with --top-k or --top-p)", NULL, 0, 1e9},
    {"top-k", AT(top_k), WHOLE, GENERATING, "draw from so many of the likeliest, or 0 for all", "0", 0, 1e9},
    {"top-p", AT(top_p), REAL, GENERATING, "and of those from the fewest that have this share", "1", 0, 1},
    {"output", AT(output), PATH, GENERATING, "write the generated tokens to this .npy file"},
    {"help", AT(help), SWITCH, 0, "show this"},
};
enum { COUNT = sizeof table / sizeof *table };
_Static_assert((int)COUNT < (int)MOST_OPTIONS,
               "each option has a bit in `given`, and a recipe has room left");

static bool is_offered(const Option *option) {
    return NETWORK.has_variants || !(option->traits & VARIANT);
}

void options_explain(FILE *file) {
    static const char *const values[] = {
        [SWITCH] = "", [WHOLE] = "N", [REAL] = "X", [PATH] = "PATH", [DTYPE] = "TYPE", [EXTENT] = "WHAT"};
    fprintf(file,
            "usage: %s train|score|generate [OPTION]... FILE\n\n"
            "FILE is an .npy file of token ids, or any other file, whose bytes are then the tokens.\n\n",
            NETWORK.program);
    for (const Option *option = table; option < table + COUNT; option++) {
        if (!is_offered(option))
            continue;
        fprintf(file, "  --%s %-*s%s", option->name, 15 - (int)strlen(option->name), values[option->kind],
                option->meaning);
        fprintf(file, option->usual ? " (%s)\n" : "\n", option->usual);
    }
}

/* ---- values ---- */

static bool set_dtype(XDType *dtype, const char *text) {
    for (*dtype = XM_F16; *dtype <= XM_F32; ++*dtype)
        if (strcmp(text, xm_dtype_name(*dtype)) == 0)
            return true;
    return complain("--dtype takes f32, f16 or bf16, not \"%s\"", text);
}

static bool set_extent(int64_t *extent, const char *text) {
    static const char *const words[] = {"fastest", "nothing", "cheap"};
    for (*extent = RECOMPUTE_FASTEST; *extent <= RECOMPUTE_CHEAP; ++*extent)
        if (strcmp(text, words[*extent - RECOMPUTE_FASTEST]) == 0)
            return true;
    return complain("--recompute takes nothing, cheap, fastest or a number of blocks, not \"%s\"", text);
}

/* A switch takes "0" or "1". */
static bool set(Options *options, const Option *option, const char *text) {
    void *field = (char *)options + option->offset;
    char *rest = NULL;
    double number = strtod(text, &rest);
    bool in_range = rest != text && !*rest && number >= option->least && number <= option->most;
    if (option->kind == SWITCH)
        *(bool *)field = number != 0;
    else if (option->kind == DTYPE)
        return set_dtype(field, text);
    else if (option->kind == PATH && *text)
        *(const char **)field = text;
    else if (option->kind == PATH)
        return complain("--%s needs a path", option->name);
    else if (option->kind == REAL && in_range)
        *(double *)field = number;
    else if (in_range && number == (double)(int64_t)number)
        *(int64_t *)field = (int64_t)number;
    else if (option->kind == EXTENT)
        return set_extent(field, text);
    else
        return complain("--%s takes a %snumber from %.0f to %.0f, not \"%s\"", option->name,
                        option->kind == WHOLE ? "whole " : "", option->least, option->most, text);
    return true;
}

/* ---- the command line ---- */

static bool is_given(const Options *options, const Option *option) {
    return options->given >> (option - table) & 1;
}

static bool is_given_at(const Options *options, size_t offset) {
    const Option *option = table;
    while (option->offset != offset)
        option++;
    return is_given(options, option);
}

static bool suits_command(const Options *options, const Option *option) {
    int traits = option->traits;
    if (traits & COMMANDS && !(traits & 1 << options->command))
        return complain("--%s is for %s %s%s", option->name, NETWORK.program,
                        commands[__builtin_ctz((unsigned)traits)],
                        traits & TRAINING && traits & SCORING ? " and score" : "");
    if (traits & RANDOM_MODEL && (options->model || options->resume))
        return complain("--%s is for a random model; a folder gives its own", option->name);
    return true;
}

static bool agree(const Options *options) {
    for (const Option *option = table; option < table + COUNT; option++)
        if (is_given(options, option) && !suits_command(options, option))
            return false;
    if (options->resume && (options->model || options->save))
        return complain("--resume loads and saves its own folder, so it takes neither --model nor --save");
    if (options->save_every && !options->save && !options->resume)
        return complain("--save-every needs --save");
    if (options->spill_folder && options->limit == 0)
        return complain("--spill-folder needs --limit");
    if ((options->host_limit > 0 || options->reread) && !options->spill_folder)
        return complain("--%s needs --spill-folder", options->reread ? "reread" : "host-limit");
    if (options->reread && !options->model && !options->resume)
        return complain("--reread needs --model or --resume");
    return true;
}

static bool set_command(Options *options, const char *word) {
    for (options->command = TRAIN; options->command < COMMAND_COUNT; options->command++)
        if (strcmp(word, commands[options->command]) == 0)
            return true;
    return false;
}

bool options_parse(int argc, char **argv, Options *options) {
    struct option known[COUNT + 1] = {0};
    for (int i = 0, offered = 0; i < COUNT; i++) {
        if (is_offered(&table[i]))
            known[offered++] = (struct option){table[i].name, table[i].kind != SWITCH, .val = 1 + i};
        if (table[i].usual)
            set(options, &table[i], table[i].usual);
    }
    for (int found; (found = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        if (found > COUNT || !set(options, &table[found - 1], optarg ? optarg : "1"))
            return false;
        options->given |= UINT64_C(1) << (found - 1);
    }
    if (options->help)
        return true;
    if (argc - optind != 2 || !set_command(options, argv[optind]))
        return complain("give train, score or generate, and one file; see %s --help", NETWORK.program);
    options->text = argv[optind + 1];
    if (!is_given_at(options, AT(temperature)) && (options->top_k || is_given_at(options, AT(top_p))))
        options->temperature = 1;
    return agree(options);
}

/* ---- recipes ---- */

static void add_pair(Recipe *recipe, const char *name, const char *value) {
    const char **pair = &recipe->pairs[2 * recipe->count++];
    pair[0] = name;
    pair[1] = value;
    pair[2] = NULL;
}

void recipe_add(Recipe *recipe, const char *name, double number) {
    snprintf(recipe->values[recipe->count], LONGEST_VALUE, "%.17g", number);
    add_pair(recipe, name, recipe->values[recipe->count]);
}

void options_write_recipe(const Options *options, Recipe *recipe) {
    recipe->count = 0;
    for (const Option *option = table; option < table + COUNT; option++) {
        const void *field = (const char *)options + option->offset;
        if (!(option->traits & IN_RECIPE))
            continue;
        if (option->kind == DTYPE)
            add_pair(recipe, option->name, xm_dtype_name(*(const XDType *)field));
        else if (option->kind == REAL)
            recipe_add(recipe, option->name, *(const double *)field);
        else if (option->kind == WHOLE)
            recipe_add(recipe, option->name, (double)*(const int64_t *)field);
        else
            recipe_add(recipe, option->name, *(const bool *)field);
    }
}

bool options_follow_recipe(Options *options, const char *const *pairs) {
    for (; *pairs; pairs += 2)
        for (const Option *option = table; option < table + COUNT; option++)
            if (option->traits & IN_RECIPE && !is_given(options, option) &&
                strcmp(option->name, *pairs) == 0 && !set(options, option, pairs[1]))
                return false;
    return true;
}
