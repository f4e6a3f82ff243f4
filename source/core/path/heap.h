/* A binary heap of offers, with the lowest score on top. Its owner sees to it that there is room. */
#ifndef XMEM_CORE_PATH_HEAP_H
#define XMEM_CORE_PATH_HEAP_H

#include <stdint.h>

typedef struct {
    double score;
    int32_t first, second; /* what is offered */
} Offer;

typedef struct {
    Offer *offers;
    int32_t count;
} OfferHeap;

static inline void offer_push(OfferHeap *heap, Offer offer) {
    int32_t at = heap->count++;
    for (; at > 0 && offer.score < heap->offers[(at - 1) / 2].score; at = (at - 1) / 2)
        heap->offers[at] = heap->offers[(at - 1) / 2];
    heap->offers[at] = offer;
}

static inline Offer offer_pop(OfferHeap *heap) {
    Offer *offers = heap->offers;
    const Offer best = offers[0];
    const Offer last = offers[--heap->count];
    int32_t at = 0;
    for (int32_t child = 1; child < heap->count; at = child, child = 2 * at + 1) {
        child += child + 1 < heap->count && offers[child + 1].score < offers[child].score;
        if (last.score <= offers[child].score)
            break;
        offers[at] = offers[child];
    }
    offers[at] = last;
    return best;
}

#endif
