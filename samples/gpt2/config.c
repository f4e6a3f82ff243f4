#include "config.h"

#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "complain.h"

/* The members that choose a variant, and the values that mean ours. An absent one does too. */
static const char VARIANTS[] =
    "{\"model_type\": [\"gpt2\"],"
    " \"activation_function\": [\"gelu_new\", \"gelu_fast\", \"gelu_pytorch_tanh\"],"
    " \"scale_attn_weights\": [true],"
    " \"scale_attn_by_inverse_layer_idx\": [false],"
    " \"add_cross_attention\": [false],"
    " \"tie_word_embeddings\": [true],"
    " \"pruned_heads\": [{}]}";

static const char SIGNATURE[] = "saved_by_xmem";

/* Windows' editors may put a byte order mark first. */
static json_t *load_object(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) {
        complain("%s: %s", path, strerror(errno));
        return NULL;
    }
    char mark[3];
    if (fread(mark, sizeof mark, 1, file) != 1 || memcmp(mark, "\xef\xbb\xbf", sizeof mark) != 0)
        fseek(file, 0, SEEK_SET);
    json_error_t error;
    json_t *object = json_loadf(file, 0, &error);
    fclose(file);
    if (json_is_object(object))
        return object;
    if (object)
        complain("%s is not a JSON object", path);
    else
        complain("%s is not JSON in UTF-8: line %d: %s", path, error.line, error.text);
    json_decref(object);
    return NULL;
}

static bool refuse(const char *path, const char *key, const json_t *value, const char *problem) {
    char *text = json_dumps(value, JSON_ENCODE_ANY);
    complain("%s: \"%s\" is %.100s, which %s", path, key, text ? text : "a value", problem);
    free(text);
    return false;
}

static bool is_among(const json_t *value, const json_t *choices) {
    for (size_t i = 0; i < json_array_size(choices); i++)
        if (json_equal(value, json_array_get(choices, i)))
            return true;
    return false;
}

static bool is_our_variant(const char *path, const json_t *object) {
    json_t *variants = json_loads(VARIANTS, 0, NULL);
    bool ours = variants || complain("there is no memory to read %s", path);
    const char *key = NULL;
    json_t *choices = NULL;
    json_object_foreach(variants, key, choices) {
        const json_t *value = json_object_get(object, key);
        ours = ours && (!value || is_among(value, choices) ||
                        refuse(path, key, value, "this program does not implement"));
    }
    json_decref(variants);
    return ours;
}

/* An absent member, or null, leaves the size as it is. */
static bool read_size(const char *path, const json_t *object, const char *key, int64_t most, int64_t *size) {
    const json_t *value = json_object_get(object, key);
    if (!value || json_is_null(value))
        return true;
    *size = json_integer_value(value);
    char problem[64];
    snprintf(problem, sizeof problem, "is not a whole number from 1 to %d", (int)most);
    return (*size >= 1 && *size <= most) || refuse(path, key, value, problem);
}

static bool read_epsilon(const char *path, const json_t *object, const char *key, double *epsilon) {
    const json_t *value = json_object_get(object, key);
    if (value)
        *epsilon = json_is_number(value) ? json_number_value(value) : -1;
    return *epsilon >= 0 || refuse(path, key, value, "is not a number from 0 up");
}

bool config_load(const char *path, Config *config) {
    *config = (Config){12, 768, 12, 50257, 1024, .epsilon = 1e-5}; /* the defaults of transformers */
    /* Four sizes have a second name, which counts where both are given. */
    const struct {
        const char *key;
        int64_t most, *size;
    } sizes[] = {
        {"n_layer", MOST_LAYERS, &config->layers},
        {"num_hidden_layers", MOST_LAYERS, &config->layers},
        {"n_embd", MOST_SIZE, &config->width},
        {"hidden_size", MOST_SIZE, &config->width},
        {"n_head", MOST_SIZE, &config->heads},
        {"num_attention_heads", MOST_SIZE, &config->heads},
        {"n_positions", MOST_SIZE, &config->positions},
        {"max_position_embeddings", MOST_SIZE, &config->positions},
        {"vocab_size", MOST_SIZE, &config->vocabulary},
        {"n_inner", 4L * MOST_SIZE, &config->inner},
    };
    json_t *object = load_object(path);
    bool read = object && is_our_variant(path, object) &&
                read_epsilon(path, object, "layer_norm_epsilon", &config->epsilon);
    for (size_t i = 0; read && i < sizeof sizes / sizeof *sizes; i++)
        read = read_size(path, object, sizes[i].key, sizes[i].most, sizes[i].size);
    if (!config->inner)
        config->inner = 4 * config->width;
    json_decref(object);
    return read;
}

bool config_is_saved_one(const char *path) {
    json_t *object = json_load_file(path, 0, NULL);
    bool is_saved = json_is_true(json_object_get(object, SIGNATURE));
    json_decref(object);
    return is_saved;
}

static json_t *describe(const Config *config) {
    return json_pack("{ss sI sI sI sI sI sI sf ss sf sf sf sn sn}", "model_type", "gpt2", "n_layer",
                     (json_int_t)config->layers, "n_embd", (json_int_t)config->width, "n_head",
                     (json_int_t)config->heads, "vocab_size", (json_int_t)config->vocabulary, "n_positions",
                     (json_int_t)config->positions, "n_inner", (json_int_t)config->inner,
                     "layer_norm_epsilon", config->epsilon, "activation_function", "gelu_new", "attn_pdrop",
                     0.0, "embd_pdrop", 0.0, "resid_pdrop", 0.0, "bos_token_id", "eos_token_id");
}

char *config_text(const Config *config, const char *original) {
    json_t *object = original ? load_object(original) : describe(config);
    json_t *ours = json_pack("{s[s] ss ss sb}", "architectures", "GPT2LMHeadModel", "dtype", "float32",
                             "torch_dtype", "float32", SIGNATURE, true);
    char *text = json_object_update(object, ours) == 0
                     ? json_dumps(object, JSON_INDENT(2) | JSON_SORT_KEYS | JSON_REAL_PRECISION(15))
                     : NULL;
    json_decref(ours);
    json_decref(object);
    return text;
}
