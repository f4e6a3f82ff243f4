#include "churn.h"

#include <math.h>
#include <stdlib.h>

#include "fail.h"
#include "random.h"
#include "table.h"
#include "timing.h"

enum { SMALLEST_BLOCK = 256, LARGEST_BLOCK = 4 << 20, STEPS_A_SAMPLE = 10000 };
enum { FEW_LIVE = 100, TARGET_LIVE = 1000, MANY_LIVE = 10000 };

static const double budget_seconds = 0.2;
static const double most_spread = 2; /* of the pool's time, over all numbers of live blocks */

typedef struct {
    const Allocator *allocator;
    size_t live;
    void **blocks;
    uint64_t random;
    struct {
        uint32_t victim, bytes;
    } steps[STEPS_A_SAMPLE];
} Churn;

static uint32_t log_uniform_size(uint64_t *random) {
    return (uint32_t)(SMALLEST_BLOCK * pow((double)LARGEST_BLOCK / SMALLEST_BLOCK, random_fraction(random)));
}

static void finish(const Allocator *allocator) {
    if (allocator->finish)
        allocator->finish(allocator->context);
}

static double sample_churn(void *context) {
    Churn *churn = context;
    const Allocator *allocator = churn->allocator;
    for (size_t i = 0; i < STEPS_A_SAMPLE; i++) {
        churn->steps[i].victim = (uint32_t)random_below(&churn->random, churn->live);
        churn->steps[i].bytes = log_uniform_size(&churn->random);
    }

    double start = now();
    for (size_t i = 0; i < STEPS_A_SAMPLE; i++) {
        void **block = &churn->blocks[churn->steps[i].victim];
        allocator->release(allocator->context, *block);
        *block = allocator->allocate(allocator->context, churn->steps[i].bytes);
    }
    finish(allocator);
    return (now() - start) / STEPS_A_SAMPLE;
}

/* The seconds for one free and one allocation. Every allocator meets the same sequence of requests. */
static double measure(const Allocator *allocator, size_t live) {
    Churn churn = {allocator, live, new_array(live, sizeof(void *))};
    for (size_t i = 0; i < live; i++)
        churn.blocks[i] = allocator->allocate(allocator->context, log_uniform_size(&churn.random));
    finish(allocator);

    double seconds = median_seconds(sample_churn, &churn, budget_seconds);

    for (size_t i = 0; i < live; i++)
        allocator->release(allocator->context, churn.blocks[i]);
    finish(allocator);
    free(churn.blocks);
    return seconds;
}

static void *pool_allocate(void *pool, size_t bytes) {
    return made(xm_alloc(pool, bytes));
}

static void pool_release(void *pool, void *block) {
    succeed(xm_free(pool, block));
}

static void pool_finish(void *pool) {
    succeed(xm_sync(xm_pool_dev_id(pool)));
}

static double measure_new_pool(int dev_id, size_t live) {
    XMem *pool = made(xm_pool_new(dev_id, NULL));
    double seconds = measure(&(Allocator){"xmem", pool_allocate, pool_release, pool_finish, pool}, live);
    succeed(xm_pool_free(pool));
    return seconds;
}

void churn_compare(int dev_id, const Allocator *peer, double target) {
    printf("Nanoseconds for one free and one allocation, of sizes log-uniform from %d B to %d MiB.\n",
           SMALLEST_BLOCK, LARGEST_BLOCK >> 20);
    const Column columns[] = {{"Live blocks", 11}, {"xmem", 6},     {peer->name, 15},
                              {"Ratio", 6},        {"Target", -11}, {NULL}};
    Table table = table_begin(columns);

    double fastest = INFINITY;
    double slowest = 0;
    for (size_t live = FEW_LIVE; live <= MANY_LIVE; live *= 10) {
        double ours = measure_new_pool(dev_id, live);
        double theirs = measure(peer, live);
        fastest = fmin(fastest, ours);
        slowest = fmax(slowest, ours);

        table_cell(&table, "%zu", live);
        table_cell(&table, "%.0f", ours * 1e9);
        table_cell(&table, "%.0f", theirs * 1e9);
        table_cell(&table, "%.3f", ours / theirs);
        if (live == TARGET_LIVE)
            table_cell(&table, "%.1f: %s", target, verdict(ours <= target * theirs));
        else
            table_cell(&table, "-");
    }
    printf("\nxmem's slowest time is %.2fx its fastest; the target is %.0fx: %s.\n\n", slowest / fastest,
           most_spread, verdict(slowest <= most_spread * fastest));
}
