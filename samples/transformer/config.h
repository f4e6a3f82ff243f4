/* What a model is apart from its weights, and its config.json as transformers reads and writes it. */
#ifndef TRANSFORMER_CONFIG_H
#define TRANSFORMER_CONFIG_H

#include <stdbool.h>

#include <xmem.h>

enum { MOST_LAYERS = 1 << 10, MOST_SIZE = 1 << 24, MOST_END_TOKENS = 64 };

/* Llama 3 slows a pair of channels by `factor` if it turns less than `few_turns` times within the context of
 * its first training, not at all above `many_turns`, and by degrees in between. */
typedef struct {
    double base;
    double factor; /* 0 for plain positions */
    double few_turns, many_turns, first_context;
} Rotary;

typedef struct {
    const char *architecture; /* transformers' class */
    int64_t layers, width, heads, vocabulary, positions;
    int64_t inner; /* the width within a feed-forward layer */
    int64_t key_heads, head_width;
    double epsilon; /* of the norms */
    bool tied;      /* the output layer is the embedding */
    XDType dtype;   /* 0 if the file names none */
    int64_t end_tokens[MOST_END_TOKENS];
    int end_count;

    /* For the Llama family alone. */
    Rotary rotary;
    bool qkv_bias, mix_bias, feed_forward_bias;
    bool pads; /* looking up the token `padding` teaches its embedding nothing */
    int64_t padding;
    int64_t window; /* past so many positions the model would need a sliding window; or 0 */
    double dropout; /* that its training would need */
} Config;

/* Refuses a variant of the architecture that the network does not implement. */
bool config_load(const char *path, Config *config);

/* Takes the end tokens of a generation_config.json, if it names any, and warns of its penalties. */
bool config_load_end_tokens(const char *path, Config *config);

/* The text of the file, for the caller to free. It keeps the members of the file `original`, if any. */
char *config_text(const Config *config, const char *original);

/* Whether the file holds such a text. */
bool config_is_saved_one(const char *path);

#endif
