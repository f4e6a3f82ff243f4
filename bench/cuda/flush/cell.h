/* One cell of the flush benchmark, and the ways to measure it. Each way rewrites every byte of its source
 * before every run, times the run until the GPU is idle, checks the last run's bytes, and returns the median
 * in seconds. */
#ifndef BENCH_FLUSH_CELL_H
#define BENCH_FLUSH_CELL_H

#include "common/list.h"
#include "cuda/gpu.h"

typedef enum { UP, DOWN, DIRECTION_COUNT } Direction;

/* The tensors on the host. On the GPU they always lie as a flush packed them. */
typedef enum {
    PACKED,    /* pinned, as a flush packed them */
    SCATTERED, /* pinned, each in a place of its own; downward, the call is xm_copy_many */
    PAGEABLE,  /* scattered as a source, and packed by the flush as a destination */
    SIDE_COUNT
} Side;

typedef enum { COPY_EACH, COPY_BATCH, PACK_INTO_MALLOC, PEER_COUNT } Peer;

/* What all cells share. */
typedef struct {
    XMem *gpu, *pinned, *pageable;
    cudaStream_t stream; /* for the limit and the peers */
    double budget;       /* seconds for one median; xmem's take longer if they lack samples */
} Rig;

typedef struct {
    const Rig *rig;
    const List *list;
    Direction direction;
    Side side;
} Cell;

static inline XMem *cell_host_pool(const Cell *cell) {
    return cell->side == PAGEABLE ? cell->rig->pageable : cell->rig->pinned;
}

static inline bool cell_is_scattered(const Cell *cell) {
    return cell->side == SCATTERED || (cell->side == PAGEABLE && cell->direction == UP);
}

static inline enum cudaMemcpyKind cell_copy_kind(const Cell *cell) {
    return cell->direction == UP ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost;
}

double measure_xmem(const Cell *cell);

/* One pinned copy of the list's bytes, whatever the cell's side. */
double measure_limit(const Cell *cell);

/* The peers copy between tensors that exist already and lie as xmem's do. One that CUDA lacks gets 0. */
void measure_peers(const Cell *cell, double seconds[PEER_COUNT]);

#endif
