#include "io/ties.h"

#include <stdlib.h>

#include "tensor/view_index.h"

/* An extent's id is its tensor's place in the list. Memory whose address the user has may be wrapped any
 * number of times, so its extents count within their device. */
static Extent extent_of(const XTensor *tensor, size_t place) {
    const Storage *root = storage_root(tensor->storage);
    StorageState state = storage_state(root);
    bool is_exposed = tensor_is_borrowed(tensor) || (state.locked && !state.shared);
    return is_exposed && !tensor_is_sparse(tensor) && tensor_count(tensor) > 0
               ? extent_by_address(tensor, place)
               : extent_within(root, tensor, place);
}

/* Zero if the two could be views of one tensor. */
static int compare_kinds(const void *left, const void *right) {
    const Extent *a = left;
    const Extent *b = right;
    if (a->space != b->space)
        return compare_sizes((size_t)a->space, (size_t)b->space);
    if (a->tensor->dtype != b->tensor->dtype)
        return compare_sizes(a->tensor->dtype, b->tensor->dtype);
    return compare_sizes(a->begin % a->tensor->element_bytes, b->begin % b->tensor->element_bytes);
}

static int compare_places(const void *left, const void *right) {
    return compare_sizes(((const Extent *)left)->id, ((const Extent *)right)->id);
}

static int64_t elements_between(size_t from, const Extent *to) {
    return (int64_t)((to->begin - from) / to->tensor->element_bytes);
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
    Extent *members;
    size_t count;
    size_t begin, end;
} Group;

/* Sets each member's view of the group's memory. */
static void follow(const Group *group, const Extent *leader, Tie *ties) {
    for (const Extent *member = group->members; member < group->members + group->count; member++) {
        Tie *tie = &ties[member->id];
        tie->leader = leader->id;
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
        if (!view_within_copy(base, &ties[group->members[i].id].view))
            return false;
    return true;
}

static void tie_group(const Group *group, Tie *ties) {
    bool is_plain = group->count == 1 || tensor_is_sparse(group->members->tensor);
    const Extent *leader = is_plain ? NULL : choose_leader(group);
    if (!leader || !try_leader(group, leader, ties))
        follow(group, group->members, ties);
}

/* ---- groups: the tensors that share elements, directly or through others ---- */

typedef struct {
    ViewIndex ungrouped;
    bool *is_grouped; /* by place */
    Group group;      /* that is being gathered */
} Grouping;

/* A group's first member stays in the index until another finds it. */
static VisitResult join_group(const Extent *found, void *context) {
    Grouping *grouping = context;
    Group *group = &grouping->group;
    if (!grouping->is_grouped[found->id]) {
        grouping->is_grouped[found->id] = true;
        group->members[group->count++] = *found;
        group->begin = min_size(group->begin, found->begin);
        group->end = max_size(group->end, found->end);
    }
    return VISIT_REMOVE;
}

static void gather_group(Grouping *grouping, const Extent *first) {
    Group *group = &grouping->group;
    *group = (Group){group->members, .begin = SIZE_MAX};
    join_group(first, grouping);
    for (size_t i = 0; i < group->count; i++)
        view_index_search(&grouping->ungrouped, &group->members[i], join_group, grouping);
    qsort(group->members, group->count, sizeof *group->members, compare_places);
}

static void tie_one_kind(Grouping *grouping, const Extent *extents, size_t count, Tie *ties) {
    view_index_clear(&grouping->ungrouped);
    for (size_t i = 0; i < count; i++)
        view_index_add(&grouping->ungrouped, extents[i]);
    view_index_build(&grouping->ungrouped);
    for (size_t i = 0; i < count; i++) {
        if (grouping->is_grouped[extents[i].id])
            continue;
        gather_group(grouping, &extents[i]);
        tie_group(&grouping->group, ties);
    }
}

static void tie_all(Grouping *grouping, Extent *extents, size_t count, Tie *ties) {
    qsort(extents, count, sizeof *extents, compare_kinds);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && compare_kinds(&extents[first], &extents[end]) == 0)
            end++;
        tie_one_kind(grouping, extents + first, end - first, ties);
    }
}

XStatus ties_find(XTensor *const *tensors, size_t count, Tie *ties) {
    Extent *extents = calloc(count + 1, sizeof *extents);
    Grouping grouping = {.is_grouped = calloc(count + 1, sizeof(bool)),
                         .group.members = calloc(count + 1, sizeof *extents)};
    XStatus status = extents && grouping.is_grouped && grouping.group.members
                         ? view_index_init(&grouping.ungrouped, count)
                         : fail_records();
    if (status == XM_OK) {
        for (size_t i = 0; i < count; i++)
            extents[i] = extent_of(tensors[i], i);
        tie_all(&grouping, extents, count, ties);
    }
    view_index_free(&grouping.ungrouped);
    free(grouping.group.members);
    free(grouping.is_grouped);
    free(extents);
    return status;
}
