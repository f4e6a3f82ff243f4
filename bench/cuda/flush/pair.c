#include "pair.h"

static Tensors packed_by_flush(const List *list, XMem *from, XMem *to) {
    Tensors tensors = tensors_new(list, from);
    tensors_flush(&tensors, to);
    return tensors;
}

Pair pair_new(const Cell *cell) {
    XMem *host_pool = cell_host_pool(cell);
    Tensors gpu = packed_by_flush(cell->list, host_pool, cell->rig->gpu);
    Tensors host = cell_is_scattered(cell) ? tensors_new(cell->list, host_pool)
                                           : packed_by_flush(cell->list, cell->rig->gpu, host_pool);
    return cell->direction == UP ? (Pair){host, gpu} : (Pair){gpu, host};
}

void pair_free(Pair *pair) {
    tensors_free(&pair->source);
    tensors_free(&pair->destination);
}
