/* GPT-2's config.json. */
#include "../transformer/network.h"

/* The members that choose a variant, and the values that mean ours. An absent one does too. */
static const char VARIANTS[] =
    "{\"model_type\": [\"gpt2\"],"
    " \"activation_function\": [\"gelu_new\", \"gelu_fast\", \"gelu_pytorch_tanh\"],"
    " \"scale_attn_weights\": [true],"
    " \"scale_attn_by_inverse_layer_idx\": [false],"
    " \"add_cross_attention\": [false],"
    " \"tie_word_embeddings\": [true],"
    " \"pruned_heads\": [{}]}";

void network_complete_config(Config *config) {
    config->architecture = "GPT2LMHeadModel";
    config->epsilon = 1e-5;
    config->tied = true;
    if (!config->inner)
        config->inner = 4 * config->width;
}

bool network_read_config(Members file, Config *config) {
    /* The defaults are those of transformers. */
    *config = (Config){NULL, 12, 768, 12, 50257, 1024, .end_tokens = {50256}, .end_count = 1};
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
    bool read = members_are_among(file, VARIANTS);
    for (size_t i = 0; read && i < sizeof sizes / sizeof *sizes; i++)
        read = member_size(file, sizes[i].key, sizes[i].most, sizes[i].size);
    network_complete_config(config);
    return read && member_real(file, "layer_norm_epsilon", 0, &config->epsilon);
}

json_t *network_write_config(const Config *config) {
    return json_pack("{ss sI sI sI sI sI sI sf ss sf sf sf sn sn}", "model_type", "gpt2", "n_layer",
                     (json_int_t)config->layers, "n_embd", (json_int_t)config->width, "n_head",
                     (json_int_t)config->heads, "vocab_size", (json_int_t)config->vocabulary, "n_positions",
                     (json_int_t)config->positions, "n_inner", (json_int_t)config->inner,
                     "layer_norm_epsilon", config->epsilon, "activation_function", "gelu_new", "attn_pdrop",
                     0.0, "embd_pdrop", 0.0, "resid_pdrop", 0.0, "bos_token_id", "eos_token_id");
}
