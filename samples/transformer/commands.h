/* What the programs do with a model and a text, once both are loaded. */
#ifndef TRANSFORMER_COMMANDS_H
#define TRANSFORMER_COMMANDS_H

#include "model.h"
#include "options.h"
#include "progress.h"

bool train(Model *model, XTensor *tokens, const Options *options, Progress *progress);
bool score(const Model *model, XTensor *tokens, const Options *options, Progress *progress);
bool generate(const Model *model, XTensor *prompt, const Options *options, Progress *progress);

static inline int64_t lesser(int64_t a, int64_t b) {
    return a < b ? a : b;
}

#endif
