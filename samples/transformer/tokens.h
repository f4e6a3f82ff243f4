/* A text as a vector of token ids on the host, and the windows of it that a model sees. */
#ifndef TRANSFORMER_TOKENS_H
#define TRANSFORMER_TOKENS_H

#include <stdbool.h>

#include <xmem.h>

/* Whether the file is NumPy's, by its name or its first bytes. In any other, each byte is a token. */
bool tokens_are_ids(const char *path);

/* Complains and returns NULL unless there are `least` tokens or more, all within the vocabulary. */
XTensor *tokens_load(const char *path, int64_t vocabulary, int64_t least);

/* Windows of tokens, as i64 [2, rows, length] in `pool`: what the model reads, and what it is to predict. */
enum { INPUTS, LABELS };

/* The numbers `first` and up of an endless series of windows, whose places in the text follow from the seed.
 */
XTensor *tokens_draw(const XTensor *tokens, uint64_t seed, uint64_t first, int64_t rows, int64_t length,
                     XMem *pool);

/* Windows side by side, from the token `start` on. */
XTensor *tokens_cut(const XTensor *tokens, int64_t start, int64_t rows, int64_t length, XMem *pool);

#endif
