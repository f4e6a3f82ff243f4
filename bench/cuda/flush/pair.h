/* A cell's list twice over, on the host and on the GPU, for calls that copy rather than move. */
#ifndef BENCH_FLUSH_PAIR_H
#define BENCH_FLUSH_PAIR_H

#include "cell.h"
#include "common/tensors.h"

typedef struct {
    Tensors source, destination;
} Pair;

Pair pair_new(const Cell *cell);
void pair_free(Pair *pair);

#endif
