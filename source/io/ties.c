#include "io/ties.h"

#include <stdlib.h>

#include "tensor/acquire.h"

/* The bytes that a tensor reaches over. Memory whose address the user has may be wrapped any number of times,
 * so its extents count within their device. All others count within their root storage. */
typedef struct {
    const XTensor *tensor;
    size_t place; /* in the list */
    const void *space;
    size_t begin, end;
    size_t low, high; /* the same, or what they come to within a period */
    size_t group;
} Extent;

/* Under the ledger's lock. */
static Extent extent_of(const XTensor *tensor, size_t place) {
    Storage *root = storage_root(tensor->storage);
    Extent extent = {tensor, place, root, .end = 1};
    if (tensor_is_sparse(tensor))
        return extent;
    if (tensor_count(tensor) == 0)
        return (Extent){tensor, place};
    extent.begin = tensor_start(tensor);
    if (tensor_is_borrowed(tensor) || (root->locks > 0 && !storage_is_shared(root))) {
        extent.space = tensor_device(tensor);
        extent.begin += (size_t)place_address(root->data);
    }
    int64_t span = strides_span(tensor->rank, tensor_dims(tensor), tensor_strides(tensor));
    extent.end = extent.begin + (size_t)span * tensor->element_bytes;
    return extent;
}

/* Zero if the two could be views of one tensor. */
static int compare_kinds(const Extent *a, const Extent *b) {
    if (a->space != b->space)
        return compare_sizes((size_t)a->space, (size_t)b->space);
    if (a->tensor->dtype != b->tensor->dtype)
        return compare_sizes(a->tensor->dtype, b->tensor->dtype);
    return compare_sizes(a->begin % a->tensor->element_bytes, b->begin % b->tensor->element_bytes);
}

static int compare_lows(const void *left, const void *right) {
    const Extent *a = left;
    const Extent *b = right;
    int kinds = compare_kinds(a, b);
    return kinds != 0 ? kinds : compare_sizes(a->low, b->low);
}

static int compare_groups(const void *left, const void *right) {
    const Extent *a = left;
    const Extent *b = right;
    return a->group != b->group ? compare_sizes(a->group, b->group) : compare_sizes(a->place, b->place);
}

static int64_t elements_between(size_t from, const Extent *to) {
    return (int64_t)((to->begin - from) / to->tensor->element_bytes);
}

/* ---- groups: a forest, in which `group` leads towards each one's root ---- */

static size_t find_root(Extent *extents, size_t at) {
    while (extents[at].group != at)
        at = extents[at].group = extents[extents[at].group].group;
    return at;
}

static bool share_elements(const Extent *a, const Extent *b) {
    if (tensor_is_sparse(a->tensor))
        return true;
    return a->begin <= b->begin ? tensors_meet(a->tensor, b->tensor, elements_between(a->begin, b))
                                : tensors_meet(b->tensor, a->tensor, elements_between(b->begin, a));
}

/* Compares the pairs of a sorted run that overlap, and gives each group the place of one of its members. */
static void join_pairs(Extent *run, size_t count) {
    for (size_t i = 0; i < count; i++)
        run[i].group = i;
    size_t joined = 0; /* those from i up to here are of one group already */
    for (size_t i = 0; i < count; i++) {
        size_t root = find_root(run, i);
        joined = max_size(joined, i + 1);
        for (size_t j = joined; j < count && run[j].low < run[i].high; j++) {
            size_t other = find_root(run, j);
            if (other == root || share_elements(&run[i], &run[j])) {
                run[other].group = root;
                joined += j == joined;
            }
        }
    }
    for (size_t i = 0; i < count; i++)
        run[i].group = find_root(run, i);
    for (size_t i = 0; i < count; i++)
        run[i].group = run[run[i].group].place;
}

/* Where a tensor's bytes fall if memory is cut into rows of `period` elements, one of which starts at
 * `origin`. Tensors that are apart there share nothing, however they interleave. A period of 0 cuts nothing.
 */
static void fold(Extent *extent, size_t origin, int64_t period) {
    extent->low = extent->begin;
    extent->high = extent->end;
    if (period == 0)
        return;
    const XTensor *tensor = extent->tensor;
    size_t low = (size_t)(elements_between(origin, extent) % period);
    size_t high = low + 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        high += (size_t)((tensor_dims(tensor)[axis] - 1) * (tensor_strides(tensor)[axis] % period));
    extent->low = high <= (size_t)period ? low : 0;
    extent->high = min_size(high, (size_t)period);
}

static void sort_folded(Extent *run, size_t count, int64_t period) {
    size_t origin = SIZE_MAX;
    for (size_t i = 0; i < count; i++)
        origin = min_size(origin, run[i].begin);
    for (size_t i = 0; i < count; i++)
        fold(&run[i], origin, period);
    qsort(run, count, sizeof *run, compare_lows);
}

/* The greatest stride of a dense run that is below `bound` and above 1, or 0. */
static int64_t next_period(const Extent *run, size_t count, int64_t bound) {
    int64_t period = 0;
    for (size_t i = 0; i < count && !tensor_is_sparse(run->tensor); i++) {
        for (int axis = 0; axis < run[i].tensor->rank; axis++) {
            int64_t stride = tensor_strides(run[i].tensor)[axis];
            if (tensor_dims(run[i].tensor)[axis] > 1 && stride > 1 && stride < bound && stride > period)
                period = stride;
        }
    }
    return period;
}

/* Comparing all columns of a matrix in pairs would take quadratic time. So the list is first split into runs
 * that lie apart, and those again as they lie within each of their strides. */
static void find_groups(Extent *extents, size_t count, int64_t period, // NOLINT(misc-no-recursion)
                        int folds_left) {
    sort_folded(extents, count, period);
    for (Extent *run = extents, *end = run; run < extents + count; run = end) {
        size_t high = end++->high;
        for (; end < extents + count && compare_kinds(run, end) == 0 && end->low < high; end++)
            high = max_size(high, end->high);
        size_t length = (size_t)(end - run);
        int64_t finer =
            length > 1 && folds_left > 0 ? next_period(run, length, period > 0 ? period : INT64_MAX) : 0;
        if (finer > 0)
            find_groups(run, length, finer, folds_left - 1);
        else
            join_pairs(run, length);
    }
}

/* ---- views ---- */

/* Sets a zeroed index to the base's element that lies so far past its first, longest strides first. */
static bool index_at(const XTensor *base, int64_t distance, int64_t *index) {
    const int64_t *strides = tensor_strides(base);
    while (distance > 0) {
        int longest = -1;
        for (int axis = 0; axis < base->rank; axis++)
            if (tensor_dims(base)[axis] > 1 && strides[axis] <= distance &&
                (longest < 0 || strides[axis] > strides[longest]))
                longest = axis;
        if (longest < 0)
            return false;
        index[longest] = distance / strides[longest];
        distance %= strides[longest];
    }
    return true;
}

/* Turns a layout over the base's memory into one over a row-major copy of the base. That can be done if each
 * step of the view is a step of the base's index, and none of them leaves the base. */
static bool view_within_copy(const XTensor *base, Layout *view) {
    Layout copy;
    layout_row_major(&copy, base->rank, tensor_dims(base));
    int64_t last[XM_MAX_RANK] = {0};
    for (int axis = -1; axis < view->rank; axis++) {
        int64_t *distance = axis < 0 ? &view->offset : &view->stride[axis];
        int64_t steps = axis < 0 ? 1 : view->dim[axis] - 1;
        int64_t step[XM_MAX_RANK] = {0};
        if (!index_at(base, steps > 0 ? *distance : 0, step))
            return false;
        *distance = 0;
        for (int of_base = 0; of_base < copy.rank; of_base++) {
            last[of_base] += steps * step[of_base];
            if (last[of_base] >= copy.dim[of_base])
                return false;
            *distance += step[of_base] * copy.stride[of_base];
        }
    }
    return true;
}

typedef struct {
    const Extent *members;
    size_t count;
    size_t begin, end;
} Group;

/* Sets each member's view of the group's memory. */
static void follow(const Group *group, const Extent *leader, Tie *ties) {
    for (const Extent *member = group->members; member < group->members + group->count; member++) {
        Tie *tie = &ties[member->place];
        tie->leader = leader->place;
        tie->shares = group->count > 1;
        tensor_layout(member->tensor, &tie->view);
        tie->view.offset = elements_between(group->begin, member);
    }
}

static int count_long_axes(const XTensor *tensor) {
    int count = 0;
    for (int axis = 0; axis < tensor->rank; axis++)
        count += tensor_dims(tensor)[axis] > 1;
    return count;
}

/* A row-major leader is best, since all strides then stay as they are. Else it takes the most elements to
 * hold the others, and the fewer axes those lie on, the fewer steps leave them. */
static bool leads_better(const XTensor *a, const XTensor *b) {
    if (tensor_is_row_major(a) || tensor_is_row_major(b))
        return !tensor_is_row_major(b);
    return tensor_count(a) != tensor_count(b) ? tensor_count(a) > tensor_count(b)
                                              : count_long_axes(a) < count_long_axes(b);
}

/* NULL if no member reaches over all the others. */
static const Extent *choose_leader(const Group *group) {
    const Extent *best = NULL;
    for (const Extent *member = group->members; member < group->members + group->count; member++)
        if (member->begin == group->begin && member->end == group->end && !tensor_repeats(member->tensor) &&
            (!best || leads_better(member->tensor, best->tensor)))
            best = member;
    return best;
}

static bool try_leader(const Group *group, const Extent *leader, Tie *ties) {
    const XTensor *base = leader->tensor;
    follow(group, leader, ties);
    for (size_t i = 0; !tensor_is_row_major(base) && i < group->count; i++)
        if (!view_within_copy(base, &ties[group->members[i].place].view))
            return false;
    return true;
}

static void tie_group(const Group *group, Tie *ties) {
    bool is_plain = group->count == 1 || tensor_is_sparse(group->members->tensor);
    const Extent *leader = is_plain ? NULL : choose_leader(group);
    if (!leader || !try_leader(group, leader, ties))
        follow(group, group->members, ties);
}

static Group group_at(const Extent *first, const Extent *end) {
    Group group = {first, 0, first->begin, first->end};
    for (const Extent *member = first; member < end && member->group == first->group;
         member++, group.count++) {
        group.begin = min_size(group.begin, member->begin);
        group.end = max_size(group.end, member->end);
    }
    return group;
}

XStatus ties_find(XTensor *const *tensors, size_t count, Tie *ties) {
    Extent *extents = calloc(count + 1, sizeof *extents);
    if (!extents)
        return fail_records();
    ledger_lock();
    for (size_t i = 0; i < count; i++)
        extents[i] = extent_of(tensors[i], i);
    ledger_unlock();
    find_groups(extents, count, 0, XM_MAX_RANK);
    qsort(extents, count, sizeof *extents, compare_groups);
    for (size_t done = 0; done < count;) {
        Group group = group_at(&extents[done], &extents[count]);
        tie_group(&group, ties);
        done += group.count;
    }
    free(extents);
    return XM_OK;
}
