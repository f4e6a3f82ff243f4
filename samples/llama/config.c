/* The config.json of Llama, Mistral and Qwen2. An absent member has transformers' default for that family. */
#include "../transformer/network.h"

/* The members that choose a variant, and the values that mean ours. An absent one does too. */
static const char VARIANTS[] = "{\"model_type\": [\"llama\", \"mistral\", \"qwen2\"],"
                               " \"hidden_act\": [\"silu\", \"swish\"],"
                               " \"quantization_config\": [null],"
                               " \"per_layer_config\": [null, {}],"
                               " \"is_causal\": [null, true],"
                               " \"partial_rotary_factor\": [null, 1, 1.0]}";

static const Config LLAMA = {
    "LlamaForCausalLM", 32, 4096, 32, 32000, 2048, 11008, .end_tokens = {2}, .end_count = 1,
};
static const Config MISTRAL = {
    "MistralForCausalLM", 32, 4096, 32, 32000, 131072, 14336, 8, .end_tokens = {2}, .end_count = 1,
};
static const Config QWEN2 = {"Qwen2ForCausalLM", 32, 4096, 32, 151936, 32768, 22016, 32, .qkv_bias = true};

static const double EPSILON = 1e-6;
static const double BASE = 10000;
enum { WINDOW = 4096, FULL_QWEN2_LAYERS = 28 };

static bool is_null(Members file, const char *key) {
    return json_is_null(json_object_get(file.object, key));
}

static bool read_sizes(Members file, Config *config) {
    if (is_null(file, "num_key_value_heads"))
        config->key_heads = 0;
    return member_size(file, "num_hidden_layers", MOST_LAYERS, &config->layers) &&
           member_size(file, "hidden_size", MOST_SIZE, &config->width) &&
           member_size(file, "intermediate_size", MOST_SIZE, &config->inner) &&
           member_size(file, "num_attention_heads", MOST_SIZE, &config->heads) &&
           member_size(file, "num_key_value_heads", MOST_SIZE, &config->key_heads) &&
           member_size(file, "head_dim", XM_MAX_HEAD_WIDTH, &config->head_width) &&
           member_size(file, "vocab_size", MOST_SIZE, &config->vocabulary) &&
           member_size(file, "max_position_embeddings", INT32_MAX, &config->positions);
}

/* A negative token counts from the end, as in PyTorch. */
static void read_padding(Members file, Config *config) {
    const json_t *token = member(file, "pad_token_id");
    int64_t id = json_integer_value(token);
    config->pads = json_is_integer(token) && id >= -config->vocabulary && id < config->vocabulary;
    config->padding = id < 0 ? id + config->vocabulary : id;
}

/* ---- rotary positions ---- */

static bool read_factor(Members scaling, const char *key, double *factor) {
    return member_real(scaling, key, 0, factor) &&
           (*factor > 0 || member_refuse(scaling, key, "will not do for llama3's scaling"));
}

static bool read_llama3(Members file, Members scaling, Config *config) {
    Rotary *rotary = &config->rotary;
    rotary->first_context = (double)config->positions;
    return read_factor(scaling, "factor", &rotary->factor) &&
           read_factor(scaling, "low_freq_factor", &rotary->few_turns) &&
           read_factor(scaling, "high_freq_factor", &rotary->many_turns) &&
           (rotary->many_turns >= rotary->few_turns ||
            member_refuse(scaling, "high_freq_factor", "is below low_freq_factor")) &&
           member_real(scaling, "original_max_position_embeddings", 1, &rotary->first_context) &&
           member_real(file, "original_max_position_embeddings", 1, &rotary->first_context);
}

/* Each kind of layer may have an object of its own. */
static bool is_nested(json_t *object) {
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(object, key, value) {
        if (json_is_object(value))
            return true;
    }
    return false;
}

/* The old spelling has the base beside "rope_scaling", and the new one has all in "rope_parameters". Where
 * both are given, the old object counts. */
static bool read_rotary(Members file, Config *config) {
    const json_t *old = member(file, "rope_scaling");
    const char *key =
        old && (!json_is_object(old) || json_object_size(old)) ? "rope_scaling" : "rope_parameters";
    Members scaling = {file.path, member(file, key)};
    if (scaling.object && (!json_is_object(scaling.object) || is_nested(scaling.object)))
        return member_refuse(file, key, NOT_IMPLEMENTED);
    const char *type = member(scaling, "rope_type") ? "rope_type" : "type";
    bool is_llama3 = member_is(scaling, type, "llama3");
    if (member(scaling, type) && !is_llama3 && !member_is(scaling, type, "default")) {
        char problem[80];
        snprintf(problem, sizeof problem, NOT_IMPLEMENTED " for \"%s\"", key);
        return member_refuse(scaling, type, problem);
    }
    config->rotary.base = BASE;
    return members_are_among(scaling, "{\"partial_rotary_factor\": [null, 1, 1.0]}") &&
           member_real(file, "rope_theta", 1, &config->rotary.base) &&
           member_real(scaling, "rope_theta", 1, &config->rotary.base) &&
           (!is_llama3 || read_llama3(file, scaling, config));
}

/* ---- what the families add ---- */

static bool read_biases(Members file, Config *config) {
    return member_switch(file, "attention_bias", &config->qkv_bias) &&
           member_switch(file, "attention_bias", &config->mix_bias) &&
           member_switch(file, "mlp_bias", &config->feed_forward_bias);
}

static bool read_window(Members file, Config *config) {
    config->window = is_null(file, "sliding_window") ? 0 : WINDOW;
    return member_size(file, "sliding_window", INT32_MAX, &config->window);
}

/* Most of Qwen2's files name a window that no layer uses. */
static bool read_qwen2_window(Members file, Config *config) {
    const json_t *types = member(file, "layer_types");
    const json_t *full = member(file, "max_window_layers");
    bool slides = !types && config->layers > (full ? json_integer_value(full) : FULL_QWEN2_LAYERS);
    json_t *full_type = json_string("full_attention");
    for (size_t i = 0; i < json_array_size(types); i++)
        slides = slides || !json_equal(json_array_get(types, i), full_type);
    json_decref(full_type);

    bool is_used = false;
    if (!member_switch(file, "use_sliding_window", &is_used))
        return false;
    if (slides && types && !is_used)
        return member_refuse(file, "layer_types", NOT_IMPLEMENTED);
    return !slides || !is_used || read_window(file, config);
}

static bool read_family(Members file, Config *config) {
    if (member_is(file, "model_type", "mistral")) {
        *config = MISTRAL;
        return read_sizes(file, config) && read_window(file, config);
    }
    if (member_is(file, "model_type", "qwen2")) {
        *config = QWEN2;
        return read_sizes(file, config) && read_qwen2_window(file, config);
    }
    *config = LLAMA;
    return read_sizes(file, config) && read_biases(file, config);
}

bool network_read_config(Members file, Config *config) {
    if (!members_are_among(file, VARIANTS) || !read_family(file, config))
        return false;
    config->epsilon = EPSILON;
    read_padding(file, config);
    return read_rotary(file, config) && member_real(file, "rms_norm_eps", 0, &config->epsilon) &&
           member_real(file, "attention_dropout", 0, &config->dropout) &&
           member_switch(file, "tie_word_embeddings", &config->tied);
}

/* ---- random models ---- */

void network_complete_config(Config *config) {
    config->architecture = LLAMA.architecture;
    config->epsilon = EPSILON;
    config->rotary.base = BASE;
    if (!config->inner) /* about as many weights as a layer of four times the width without a gate */
        config->inner = (config->width + 2) / 3 * 8;
}

json_t *network_write_config(const Config *config) {
    return json_pack("{ss sI sI sI sI sI sI sI sI sf sf ss sb sn sn}", "model_type", "llama",
                     "num_hidden_layers", (json_int_t)config->layers, "hidden_size",
                     (json_int_t)config->width, "intermediate_size", (json_int_t)config->inner,
                     "num_attention_heads", (json_int_t)config->heads, "num_key_value_heads",
                     (json_int_t)config->key_heads, "head_dim", (json_int_t)config->head_width, "vocab_size",
                     (json_int_t)config->vocabulary, "max_position_embeddings", (json_int_t)config->positions,
                     "rms_norm_eps", config->epsilon, "rope_theta", config->rotary.base, "hidden_act", "silu",
                     "tie_word_embeddings", config->tied, "bos_token_id", "eos_token_id");
}
