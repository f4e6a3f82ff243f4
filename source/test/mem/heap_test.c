/* The placement core, without any memory. */
#include "mem/heap.h"

#include "test/harness.h"

SUITE("mem/heap", ON_CPU);

enum { UNIT = 16, RANGES = 3, MOST_TAKEN = 300 };

/* A taken block, as its holder remembers it. */
typedef struct {
    Block *block;
    size_t offset, size;
    uint64_t tag;
} Taken;

typedef struct {
    Heap heap;
    struct {
        Block *first;
        size_t offset, size;
    } ranges[RANGES];
    size_t range_count;
    Taken taken[MOST_TAKEN];
    size_t taken_count;
    size_t free_count, largest_free; /* as of the latest check */
} Model;

static void add_range(Model *model, size_t offset, size_t size) {
    CHECK(heap_stock(&model->heap, 1));
    model->ranges[model->range_count].first = heap_add_range(&model->heap, offset, size);
    model->ranges[model->range_count].offset = offset;
    model->ranges[model->range_count++].size = size;
}

/* ---- the invariants ---- */

/* Each range is covered exactly by its chain, in which no two free blocks touch. */
static void check_chains(Model *model) {
    size_t taken = 0;
    model->free_count = model->largest_free = 0;
    for (size_t i = 0; i < model->range_count; i++) {
        size_t offset = model->ranges[i].offset;
        const Block *before = NULL;
        for (const Block *block = model->ranges[i].first; block; before = block, block = block->after) {
            CHECK(block->offset == offset && block->before == before);
            CHECK(block->size > 0 && block->size % UNIT == 0);
            CHECK(!(block->free && before && before->free));
            offset += block->size;
            taken += !block->free;
            model->free_count += block->free;
            model->largest_free = max_size(model->largest_free, block->free ? block->size : 0);
        }
        CHECK_EQUAL(offset, model->ranges[i].offset + model->ranges[i].size);
    }
    CHECK_EQUAL(taken, model->taken_count);
}

/* The lists hold all free blocks, in narrow classes of rising size, and the bitmaps tell which hold any. */
static void check_lists(const Model *model) {
    const Heap *heap = &model->heap;
    size_t listed = 0;
    size_t largest_so_far = 0;
    for (size_t level = 0; level < HEAP_LEVELS; level++) {
        uint32_t classes = 0;
        for (size_t class = 0; class < HEAP_CLASSES_A_LEVEL; class ++) {
            size_t below = largest_so_far;
            const Block *first = heap->lists[level * HEAP_CLASSES_A_LEVEL + class];
            for (const Block *block = first; block; block = block->next) {
                CHECK(block->free && block->size > below && ++listed <= model->free_count);
                CHECK(!block->next || block->next->previous == block);
                CHECK(max_size(block->size, first->size) - min_size(block->size, first->size) <=
                      first->size / HEAP_CLASSES_A_LEVEL);
                largest_so_far = max_size(largest_so_far, block->size);
                classes |= 1U << class;
            }
        }
        CHECK(heap->classes[level] == classes && (heap->levels >> level & 1) == (classes != 0));
    }
    CHECK_EQUAL(listed, model->free_count);
}

static void check_model(Model *model) {
    check_chains(model);
    check_lists(model);

    size_t walked = 0;
    for (const Block *block = NULL; (block = heap_next_free(&model->heap, block));)
        CHECK(block->free && ++walked <= model->free_count);
    CHECK_EQUAL(walked, model->free_count);

    for (const Taken *taken = model->taken; taken < model->taken + model->taken_count; taken++) {
        const Block *block = taken->block;
        CHECK(!block->free && block->offset == taken->offset && block->size == taken->size &&
              block->tag == taken->tag);
    }
}

/* ---- calls on the heap and the model ---- */

static Block *take(Model *model, size_t size) {
    CHECK(heap_stock(&model->heap, 1));
    Block *block = heap_find(&model->heap, size);
    if (!block)
        return NULL;
    CHECK(block->free && block->size >= size);
    Taken taken = {block, block->offset, size, random_bits()};
    heap_take(&model->heap, block, size);
    block->tag = taken.tag;
    model->taken[model->taken_count++] = taken;
    return block;
}

static void forget(Model *model, const Block *block) {
    size_t i = 0;
    while (model->taken[i].block != block)
        i++;
    model->taken[i] = model->taken[--model->taken_count];
}

static void give(Model *model, Block *block) {
    size_t offset = block->offset;
    size_t end = offset + block->size;
    forget(model, block);
    const Block *merged = heap_give(&model->heap, block);
    CHECK(merged->free && merged->offset <= offset && end <= merged->offset + merged->size);
}

static void split(Model *model, Taken *taken) {
    size_t size = UNIT * (1 + random_below(taken->size / UNIT - 1));
    CHECK(heap_stock(&model->heap, 1));
    Block *rest = heap_split(&model->heap, taken->block, size);
    model->taken[model->taken_count++] = (Taken){rest, taken->offset + size, taken->size - size, taken->tag};
    taken->size = size;
}

static void join(Model *model, Taken *taken) {
    Block *block = taken->block;
    taken->size += block->after->size;
    forget(model, block->after);
    heap_join(&model->heap, block);
}

static void random_call(Model *model, unsigned size_bits) {
    size_t choice = random_below(10);
    bool has_room = model->taken_count < MOST_TAKEN;
    if (model->taken_count == 0 || (choice < 5 && has_room)) {
        size_t size = UNIT * (1 + random_below((size_t)2 << random_below(size_bits)));
        /* It may pass over a block of the request's own class, but none that is clearly large enough. */
        CHECK(take(model, size) || model->largest_free < size + size / 16);
        return;
    }
    Taken *taken = &model->taken[random_below(model->taken_count)];
    if (choice == 5 && has_room && taken->size > UNIT)
        split(model, taken);
    else if (choice == 6 && taken->block->after && !taken->block->after->free)
        join(model, taken);
    else
        give(model, taken->block);
}

static void empty_and_destroy(Model *model) {
    while (model->taken_count > 0)
        give(model, model->taken[random_below(model->taken_count)].block);
    check_model(model);
    CHECK_EQUAL(model->free_count, model->range_count);
    while (model->range_count > 0)
        heap_remove_range(&model->heap, model->ranges[--model->range_count].first);
    check_model(model);
    CHECK(!heap_find(&model->heap, UNIT));
    heap_destroy(&model->heap);
}

TEST(random_calls_keep_every_invariant) {
    const unsigned scales[] = {6, 16, 50};
    for (size_t i = 0; i < COUNT_OF(scales); i++) {
        Model *model = test_buffer(sizeof *model);
        /* The ranges touch, and must not merge. */
        size_t size = (size_t)UNIT << (scales[i] + 1);
        for (size_t range = 0; range < RANGES; range++)
            add_range(model, 4 * KIB + range * size, size);
        for (int round = 0; round < 4000; round++) {
            test_context("call %d with sizes of %u bits", round, scales[i]);
            check_model(model);
            random_call(model, scales[i]);
        }
        empty_and_destroy(model);
    }
}

TEST(a_hole_of_the_requests_own_size_is_filled) {
    Model *model = test_buffer(sizeof *model);
    add_range(model, 0, 1024 * GIB);
    for (int round = 0; round < 100; round++) {
        size_t size = UNIT * (1 + random_below((size_t)2 << random_below(26)));
        Block *hole = take(model, size);
        CHECK(hole && take(model, UNIT));
        size_t offset = hole->offset;
        give(model, hole);
        const Block *block = take(model, size);
        CHECK(block && block->offset == offset);
    }
    empty_and_destroy(model);
}

TEST(a_range_is_served_to_its_last_byte) {
    Model *model = test_buffer(sizeof *model);
    add_range(model, 0, 1000 * MIB + UNIT);
    CHECK(!take(model, 1000 * MIB + 2 * (size_t)UNIT));
    CHECK(take(model, 1000 * MIB + UNIT));
    CHECK(!take(model, UNIT));
    empty_and_destroy(model);
}

TEST(a_lack_of_records_is_reported_before_anything_changes) {
    Model *model = test_buffer(sizeof *model);
    add_range(model, 0, MIB);
    malloc_fail_nth(1);
    CHECK(!heap_stock(&model->heap, model->heap.spare_count + 1));
    CHECK(malloc_stop_failing());
    CHECK(heap_stock(&model->heap, 100000));
    CHECK(model->heap.spare_count >= 100000);
    empty_and_destroy(model);
}
