/* A model's weights, and the state of their training. */
#ifndef TRANSFORMER_MODEL_H
#define TRANSFORMER_MODEL_H

#include "tiers.h"

enum { MOST_IN_BLOCK = 9, LONGEST_NAME = 64, MOST_LOSS_SCALE = 1 << 24 };

typedef struct {
    XTensor *weight;
    XTensor *bias; /* or XM_NONE */
} Layer;

/* A layer's weight and how it is drawn at the start, and the length of its bias, if it has one. */
typedef struct {
    XShape shape;
    double mean, deviation;
    int64_t bias;
} Form;

typedef struct {
    char name[LONGEST_NAME]; /* Hugging Face's, without the network's prefix */
    Form form;
    XTensor **place; /* in its layer */
} Parameter;

/* What a backward pass computes again, so that the tape need not keep it. */
typedef struct {
    bool cheap;     /* the results of norms and activations */
    int64_t blocks; /* and so many whole blocks */
} Recomputation;

/* The lists belong to the model, and all tensors to the scope in which they were made. */
typedef struct {
    Config config;
    XMem *pool;
    XDType dtype;       /* of products and activations; in training the weights are f32 all the same */
    const Tiers *tiers; /* of which that pool is the first, for loading and training */

    Layer words, places, last_norm, output;
    Layer (*blocks)[MOST_IN_BLOCK];
    XTensor *cosines, *sines; /* of rotary positions */

    size_t count;
    Parameter *parameters;
    XTensor **weights, **gradients;
    XTensor **means, **squares; /* AdamW's running averages; the second list follows the first */
    int64_t step;               /* the last that was taken */
    double loss_scale;          /* in f16; 0 before the first such step */
    Recomputation recomputed;
    bool steps_early; /* each weight, as soon as the backward pass is done with it */
} Model;

/* Makes the lists, without tensors. The model must stay at its address. */
bool model_new(Model *model, Config config, XMem *pool, XDType dtype);
void model_free(Model *model);

/* Adds a layer's parameters to the lists. */
void model_declare(Model *model, Layer *layer, Form form, const char *name, ...)
    __attribute__((format(printf, 4, 5)));

/* The number of weights, from the config alone. */
double model_size(const Model *model);

/* Tells the layers of the tensors that have been put in the list of weights. */
void model_place_weights(Model *model);

XStatus model_draw_weights(Model *model, XDType dtype, uint64_t seed);
XStatus model_start_averages(Model *model);

/* Complains unless all weights are. A step may ruin them after its own loss was finite. */
bool model_is_finite(const Model *model);

#endif
