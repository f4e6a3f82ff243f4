#include "bound.h"

#include <math.h>
#include <stdlib.h>

#include "common/fail.h"

/* The pool starts empty, and what comes into it first is not counted. So the mean over many passes nears the
 * true minimum from below. */
enum { PASSES = 64 };

/* Bytes that are not needed before a moment. */
typedef struct {
    size_t until;
    int64_t bytes;
} Idle;

/* ---- a heap, with the bytes that are needed last on top ---- */

typedef struct {
    Idle *items;
    size_t count;
} Heap;

static void push(Heap *heap, Idle idle) {
    size_t at = heap->count++;
    for (; at > 0 && heap->items[(at - 1) / 2].until < idle.until; at = (at - 1) / 2)
        heap->items[at] = heap->items[(at - 1) / 2];
    heap->items[at] = idle;
}

static void pop(Heap *heap) {
    Idle last = heap->items[--heap->count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < heap->count; at = child) {
        child += child + 1 < heap->count && heap->items[child + 1].until > heap->items[child].until;
        if (heap->items[child].until <= last.until)
            break;
        heap->items[at] = heap->items[child];
    }
    heap->items[at] = last;
}

/* ---- Belady's rule ---- */

typedef struct {
    Heap idle;
    int64_t away, fetched;
    int64_t *returning; /* at each moment of all passes */
} Pool;

static void start_empty(Pool *pool, const Pass *pass) {
    for (size_t i = 0; i < pass->count; i++) {
        size_t next = pass_next_moment(pass, i);
        if (pass->visits[i].next != NO_VISIT && next >= pass->moments) {
            pool->away += (int64_t)pass->visits[i].bytes;
            pool->returning[next - pass->moments] += (int64_t)pass->visits[i].bytes;
        }
    }
}

static void evict(Pool *pool, size_t moment, int64_t excess) {
    while (excess > 0) {
        Idle *top = pool->idle.items;
        if (pool->idle.count == 0 || top->until <= moment)
            fail("one operation needs more than the budget");
        int64_t bytes = excess < top->bytes ? excess : top->bytes;
        excess -= bytes;
        pool->away += bytes;
        pool->fetched += bytes;
        pool->returning[top->until] += bytes;
        top->bytes -= bytes;
        if (top->bytes == 0)
            pop(&pool->idle);
    }
}

double fewest_bytes_fetched(const Pass *pass, size_t budget) {
    size_t moments = pass->moments;
    int64_t *load = pass_load(pass, NULL);
    Pool pool = {{new_array(PASSES * pass->count, sizeof(Idle))},
                 .returning = new_array((PASSES + 1) * moments, sizeof(int64_t))};
    start_empty(&pool, pass);
    for (size_t start = 0; start < PASSES * moments; start += moments) {
        for (size_t moment = 0, i = 0; moment < moments; moment++) {
            pool.away -= pool.returning[start + moment];
            evict(&pool, start + moment, load[moment] - pool.away - (int64_t)budget);
            for (; i < pass->count && pass->visits[i].moment == moment; i++)
                push(&pool.idle, (Idle){start + pass_next_moment(pass, i), (int64_t)pass->visits[i].bytes});
        }
    }
    free(pool.idle.items);
    free(pool.returning);
    free(load);
    return fmax((double)pool.fetched / PASSES, (double)pass_peak(pass, NULL) - (double)budget);
}
