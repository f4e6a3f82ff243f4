/* GPT-2 in float32, without dropout. Its output layer is its embedding, transposed. */
#ifndef GPT2_MODEL_H
#define GPT2_MODEL_H

#include <stdbool.h>

#include <xmem.h>

enum { MOST_LAYERS = 1 << 10, MOST_SIZE = 1 << 24 };

typedef struct {
    int64_t layers, width, heads, vocabulary, positions;
    int64_t inner;  /* the width within a feed-forward layer */
    double epsilon; /* of the layer norms */
} Config;

/* The lists belong to the model, and their tensors to the scope in which they were made. */
typedef struct {
    Config config;
    XMem *pool;
    size_t count;
    XTensor **weights, **gradients;
    XTensor **means, **squares; /* AdamW's running averages; the second list follows the first */
    int64_t step;               /* the last that was taken */
} Model;

/* One tensor of weights: Hugging Face's name for it, and how it is drawn at the start. */
typedef struct {
    char name[48];
    XShape shape;
    double mean, deviation;
} Parameter;

Parameter model_parameter(const Model *model, size_t index);

/* The number of weights, from the config alone. */
double model_size(const Model *model);

/* Makes the lists, with NULL in every place. */
bool model_new(Model *model, Config config, XMem *pool);
void model_free(Model *model);

XStatus model_draw_weights(Model *model, uint64_t seed);
XStatus model_start_averages(Model *model);

/* Complains unless all weights are. A step may ruin them after its own loss was finite. */
bool model_is_finite(const Model *model);

/* For windows of tokens, [rows, length + 1], the model predicts each token but the first from those before
 * it. These are its mean loss in nats, and its logits, [rows, length, vocabulary]. */
XTensor *model_loss(const Model *model, XTensor *windows);
XTensor *model_logits(const Model *model, XTensor *windows);

#endif
