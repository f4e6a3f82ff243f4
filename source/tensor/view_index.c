/* Each space has a bounding interval hierarchy: a binary tree whose every node orders its views along a
 * projection of its own. Addresses tell rows apart, addresses modulo the length of a row tell columns apart,
 * and so on. Views that meet do so in every projection, so a poor choice only costs time. */
#include "tensor/view_index.h"

#include <stdlib.h>

enum { LEAF = 8, SAMPLES = 8, MOST_MODULI = 4 };

typedef struct {
    size_t first, last;
} Interval;

/* Without moduli, a byte's address. With them, an element's distance from `origin`, modulo each in turn. */
typedef struct {
    size_t origin;
    uint32_t element_bytes;
    int count;
    int64_t modulus[MOST_MODULI];
} Projection;

/* The middle one of a range of more than LEAF is the root of the halves beside it. */
typedef struct ViewNode {
    Extent extent;
    Projection projection;
    Interval own, left, right; /* the last two hold the halves */
    bool is_removed;
    bool is_all_removed; /* with both its halves */
} ViewNode;

/* All views of a sparse tensor have all its entries, so one byte stands for them. */
static Extent extent_at(const void *space, size_t begin, const XTensor *tensor, size_t id) {
    size_t span = (size_t)strides_span(tensor->rank, tensor_dims(tensor), tensor_strides(tensor));
    size_t bytes = tensor_is_sparse(tensor) ? 1 : span * tensor->element_bytes;
    return (Extent){space, begin, tensor_count(tensor) > 0 ? begin + bytes : begin, tensor, id};
}

Extent extent_within(const Storage *storage, const XTensor *tensor, size_t id) {
    return extent_at(storage, tensor_start(tensor) - storage_offset(storage), tensor, id);
}

Extent extent_by_address(const XTensor *tensor, size_t id) {
    uintptr_t address = (uintptr_t)storage_state(storage_root(tensor->storage)).address;
    return extent_at(tensor_device(tensor), address + tensor_start(tensor), tensor, id);
}

static bool lies_on_grid(const Extent *extent, size_t origin, uint32_t element_bytes) {
    return !tensor_is_sparse(extent->tensor) && extent->tensor->element_bytes == element_bytes &&
           (int64_t)(extent->begin - origin) % element_bytes == 0;
}

static bool extents_meet(const Extent *a, const Extent *b) {
    if (a->end <= b->begin || b->end <= a->begin || a->id == b->id)
        return false;
    uint32_t size = a->tensor->element_bytes;
    return !lies_on_grid(b, a->begin, size) ||
           tensors_meet(a->tensor, b->tensor, (int64_t)(b->begin - a->begin) / size);
}

/* An interval that holds the projections of all the view's elements. */
static Interval project(const Projection *projection, const Extent *extent) {
    const Interval all = {0, SIZE_MAX};
    if (projection->count == 0)
        return (Interval){extent->begin, extent->end - 1};
    if (!lies_on_grid(extent, projection->origin, projection->element_bytes))
        return all;
    const XTensor *tensor = extent->tensor;
    int64_t first = (int64_t)(extent->begin - projection->origin) / projection->element_bytes;
    int64_t reach = 0;
    for (int level = 0; level < projection->count; level++) {
        int64_t modulus = projection->modulus[level];
        first %= modulus;
        first += first < 0 ? modulus : 0;
        reach = 0;
        for (int axis = 0; axis < tensor->rank; axis++) {
            int64_t stride = tensor_strides(tensor)[axis];
            for (int outer = 0; outer <= level; outer++)
                stride %= projection->modulus[outer];
            reach += stride * (tensor_dims(tensor)[axis] - 1);
        }
        if (reach >= modulus - first)
            return all;
    }
    return (Interval){(size_t)first, (size_t)(first + reach)};
}

static bool intervals_meet(Interval a, Interval b) {
    return a.first <= b.last && b.first <= a.last;
}

/* ---- choosing a node's projection ---- */

typedef struct {
    const Extent *sample[SAMPLES];
    Projection best;
    int collisions; /* the pairs of samples that it cannot tell apart */
} Choice;

static void consider(Choice *choice, const Projection *projection) {
    Interval seen[SAMPLES];
    int collisions = 0;
    for (int i = 0; i < SAMPLES && collisions < choice->collisions; i++) {
        seen[i] = project(projection, choice->sample[i]);
        for (int earlier = 0; earlier < i; earlier++)
            collisions += intervals_meet(seen[earlier], seen[i]);
    }
    if (collisions < choice->collisions) {
        choice->best = *projection;
        choice->collisions = collisions;
    }
}

/* The greatest stride below `bound` that the tensor steps by, or 0. */
static int64_t stride_below(const XTensor *tensor, int64_t bound) {
    int64_t found = 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t stride = tensor_strides(tensor)[axis];
        if (tensor_dims(tensor)[axis] > 1 && stride < bound && stride > found)
            found = stride;
    }
    return found;
}

/* The moduli are the tensor's strides from the greatest down. One that the next divides is not needed. */
static void consider_strides(Choice *choice, const XTensor *tensor, size_t origin) {
    Projection trial = {origin, tensor->element_bytes};
    for (int64_t stride = INT64_MAX; (stride = stride_below(tensor, stride)) > 1;) {
        if (trial.count > 0 && trial.modulus[trial.count - 1] % stride == 0)
            trial.count--;
        if (trial.count == MOST_MODULI)
            return;
        trial.modulus[trial.count++] = stride;
        consider(choice, &trial);
    }
}

/* A view that straddles the origin cannot be told from any other. Keeping the parent's adds no such view. */
static size_t choose_origin(const ViewNode *nodes, size_t count, const Projection *parent) {
    if (parent->count > 0)
        return parent->origin;
    size_t origin = SIZE_MAX;
    for (size_t i = 0; i < count; i++)
        origin = min_size(origin, nodes[i].extent.begin);
    return origin;
}

/* The samples are spread by the golden ratio, which falls in step with no grid. */
static Projection choose_projection(const ViewNode *nodes, size_t count, size_t origin) {
    Choice choice = {.collisions = SAMPLES * SAMPLES};
    for (size_t i = 0; i < SAMPLES; i++)
        choice.sample[i] = &nodes[i * (count / SAMPLES) + (i * 0x9e3779b9U) % (count / SAMPLES)].extent;
    consider(&choice, &(Projection){0});
    int64_t common = 0; /* for columns that each have a step of their own */
    for (int i = 0; i < SAMPLES && choice.collisions > 0; i++) {
        consider_strides(&choice, choice.sample[i]->tensor, origin);
        common = greatest_common_divisor(common, stride_below(choice.sample[i]->tensor, INT64_MAX));
    }
    if (common > 1)
        consider(&choice, &(Projection){origin, nodes->extent.tensor->element_bytes, 1, {common}});
    return choice.best;
}

/* ---- building ---- */

static int compare_nodes(const void *left, const void *right) {
    const ViewNode *a = left;
    const ViewNode *b = right;
    return a->extent.space != b->extent.space
               ? compare_sizes((uintptr_t)a->extent.space, (uintptr_t)b->extent.space)
               : compare_sizes(a->own.first, b->own.first);
}

static void sort_nodes(ViewNode *nodes, size_t count) {
    size_t sorted = 1;
    while (sorted < count && compare_nodes(&nodes[sorted - 1], &nodes[sorted]) <= 0)
        sorted++;
    if (sorted < count)
        qsort(nodes, count, sizeof *nodes, compare_nodes);
}

static Interval bounds_of(const ViewNode *sorted, size_t count) {
    Interval bounds = sorted->own;
    for (size_t i = 1; i < count; i++)
        bounds.last = max_size(bounds.last, sorted[i].own.last);
    return bounds;
}

// NOLINTNEXTLINE(misc-no-recursion): log n deep
static void build_tree(ViewNode *nodes, size_t count, const Projection *parent) {
    if (count <= LEAF)
        return;
    Projection projection = choose_projection(nodes, count, choose_origin(nodes, count, parent));
    for (size_t i = 0; i < count; i++)
        nodes[i].own = project(&projection, &nodes[i].extent);
    sort_nodes(nodes, count);
    ViewNode *root = &nodes[count / 2];
    root->projection = projection;
    root->left = bounds_of(nodes, count / 2);
    root->right = bounds_of(root + 1, (count - 1) / 2);
    build_tree(nodes, count / 2, &projection);
    build_tree(root + 1, (count - 1) / 2, &projection);
}

XStatus view_index_init(ViewIndex *index, size_t count) {
    *index = (ViewIndex){malloc(max_size(count, 1) * sizeof(ViewNode))};
    return index->nodes ? XM_OK : fail_records();
}

void view_index_add(ViewIndex *index, Extent extent) {
    if (extent.begin < extent.end)
        index->nodes[index->count++] = (ViewNode){extent, .own = {extent.begin}};
}

void view_index_build(ViewIndex *index) {
    ViewNode *nodes = index->nodes;
    sort_nodes(nodes, index->count);
    for (size_t first = 0, end = 0; first < index->count; first = end) {
        while (end < index->count && nodes[end].extent.space == nodes[first].extent.space)
            end++;
        build_tree(nodes + first, end - first, &(Projection){0});
    }
}

void view_index_clear(ViewIndex *index) {
    index->count = 0;
}

void view_index_free(ViewIndex *index) {
    free(index->nodes);
}

/* ---- searching ---- */

typedef struct {
    const Extent *sought;
    ExtentVisitor *visit;
    void *context;
    size_t steps;
    bool has_stopped;
} Search;

static void examine(ViewNode *node, Search *search) {
    if (search->has_stopped || node->is_removed || !extents_meet(&node->extent, search->sought))
        return;
    VisitResult next = search->visit(&node->extent, search->context);
    node->is_removed = next == VISIT_REMOVE;
    search->has_stopped = next == VISIT_STOP;
}

static bool is_all_removed(const ViewNode *nodes, size_t count) {
    if (count > LEAF)
        return nodes[count / 2].is_all_removed;
    while (count > 0 && nodes[count - 1].is_removed)
        count--;
    return count == 0;
}

// NOLINTNEXTLINE(misc-no-recursion): log n deep
static void search_tree(ViewNode *nodes, size_t count, Search *search) {
    if (search->has_stopped || is_all_removed(nodes, count))
        return;
    if (count <= LEAF) {
        search->steps += count;
        for (size_t i = 0; i < count; i++)
            examine(&nodes[i], search);
        return;
    }
    search->steps++;
    ViewNode *root = &nodes[count / 2];
    Interval sought = project(&root->projection, search->sought);
    if (intervals_meet(root->own, sought))
        examine(root, search);
    if (intervals_meet(root->left, sought))
        search_tree(nodes, count / 2, search);
    if (intervals_meet(root->right, sought))
        search_tree(root + 1, (count - 1) / 2, search);
    root->is_all_removed =
        root->is_removed && is_all_removed(nodes, count / 2) && is_all_removed(root + 1, (count - 1) / 2);
}

/* How many nodes lie in spaces below this one. */
static size_t count_below(const ViewIndex *index, uintptr_t space) {
    size_t first = 0;
    for (size_t end = index->count; first < end;) {
        size_t middle = (first + end) / 2;
        if ((uintptr_t)index->nodes[middle].extent.space < space)
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}

size_t view_index_search(const ViewIndex *index, const Extent *sought, ExtentVisitor *visit, void *context) {
    if (sought->begin == sought->end)
        return 0;
    size_t first = count_below(index, (uintptr_t)sought->space);
    size_t end = count_below(index, (uintptr_t)sought->space + 1);
    Search search = {sought, visit, context};
    search_tree(index->nodes + first, end - first, &search);
    return search.steps;
}

static VisitResult keep_first(const Extent *found, void *context) {
    *(const Extent **)context = found;
    return VISIT_STOP;
}

const Extent *view_index_find(const ViewIndex *index, const Extent *sought) {
    const Extent *found = NULL;
    view_index_search(index, sought, keep_first, &found);
    return found;
}
