/* Chooses between recomputing activations and spilling them. No choice changes a bit of any result. */
#ifndef TRANSFORMER_RECOMPUTE_H
#define TRANSFORMER_RECOMPUTE_H

#include "model.h"
#include "options.h"

/* Gives the model what --recompute names, or else what should make a step fastest; and whether it steps
 * early. */
bool recomputation_choose(Model *model, const Options *options);

void recomputation_print(const Model *model);

#endif
