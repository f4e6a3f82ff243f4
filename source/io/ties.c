#include "io/ties.h"

#include <stdlib.h>

#include "tensor/gate.h"

/* The bytes that a tensor reaches over. Memory whose address the user has may be wrapped any number of times,
 * so its extents count within their device. All others count within their root storage. */
typedef struct {
    const XTensor *tensor;
    size_t place; /* in the list */
    const void *space;
    size_t begin, end;
    size_t group;
} Extent;

/* Under the ledger's lock. */
static Extent extent_of(const XTensor *tensor, size_t place) {
    Storage *root = storage_root(tensor->storage);
    Extent extent = {tensor, place, root, .end = 1};
    if (tensor_is_sparse(tensor))
        return extent;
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

static int compare_begins(const void *left, const void *right) {
    const Extent *a = left;
    const Extent *b = right;
    int kinds = compare_kinds(a, b);
    return kinds != 0 ? kinds : compare_sizes(a->begin, b->begin);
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

static bool reaches(const Extent *earlier, const Extent *later) {
    return compare_kinds(earlier, later) == 0 && later->begin < earlier->end;
}

static bool share_elements(const Extent *earlier, const Extent *later) {
    if (tensor_is_sparse(earlier->tensor))
        return true;
    return later->begin < later->end &&
           tensors_meet(earlier->tensor, later->tensor, elements_between(earlier->begin, later));
}

static void sort_into_groups(Extent *extents, size_t count) {
    qsort(extents, count, sizeof *extents, compare_begins);
    for (size_t i = 0; i < count; i++)
        extents[i].group = i;
    for (size_t i = 0; i < count; i++) {
        size_t root = find_root(extents, i);
        for (size_t j = i + 1; j < count && reaches(&extents[i], &extents[j]); j++) {
            size_t other = find_root(extents, j);
            if (other != root && share_elements(&extents[i], &extents[j]))
                extents[other].group = root;
        }
    }
    for (size_t i = 0; i < count; i++)
        extents[i].group = find_root(extents, i);
    qsort(extents, count, sizeof *extents, compare_groups);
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
        tensor_layout(member->tensor, &tie->view);
        tie->view.offset = elements_between(group->begin, member);
    }
}

static bool try_leader(const Group *group, const Extent *leader, Tie *ties) {
    const XTensor *base = leader->tensor;
    if (leader->begin != group->begin || leader->end != group->end || tensor_repeats(base))
        return false;
    follow(group, leader, ties);
    for (size_t i = 0; !tensor_is_row_major(base) && i < group->count; i++)
        if (!view_within_copy(base, &ties[group->members[i].place].view))
            return false;
    return true;
}

/* The span stands for several storages, so the current stream first waits for what is pending on each. */
static XTensor *wrap_span(const Group *group, const Layout *flat) {
    const XTensor *first = group->members->tensor;
    XStream *stream = stream_current(tensor_device(first));
    for (size_t i = 0; i < group->count; i++) {
        Use use = {group->members[i].tensor, XM_READ};
        if (gate_enter(&use, 1, stream) != XM_OK)
            return NULL;
        gate_leave(&use, 1, stream);
    }
    void *memory = (void *)group->begin; // NOLINT(performance-no-int-to-ptr)
    return tensor_borrow(tensor_device(first), first->dtype, flat, memory, (Loan){0});
}

static XTensor *make_span(const Group *group) {
    const XTensor *first = group->members->tensor;
    Layout flat;
    layout_row_major(&flat, 1, (int64_t[]){(int64_t)((group->end - group->begin) / first->element_bytes)});
    if (group->members->space == tensor_device(first))
        return wrap_span(group, &flat);
    flat.offset = (int64_t)(group->begin / first->element_bytes);
    XTensor *whole = tensor_whole(first);
    XTensor *span = whole ? tensor_view(whole, &flat) : NULL;
    xm_release(whole);
    return span;
}

/* A row-major leader is best, since all strides then stay as they are. */
static XStatus tie_group(const Group *group, Tie *ties) {
    const Extent *first = group->members;
    if (group->count == 1 || tensor_is_sparse(first->tensor)) {
        follow(group, first, ties);
        return XM_OK;
    }
    for (const Extent *member = first; member < first + group->count; member++)
        if (tensor_is_row_major(member->tensor) && try_leader(group, member, ties))
            return XM_OK;
    for (const Extent *member = first; member < first + group->count; member++)
        if (try_leader(group, member, ties))
            return XM_OK;
    follow(group, first, ties);
    ties[first->place].span = make_span(group);
    return ties[first->place].span ? XM_OK : noted_cause()->status;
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
    sort_into_groups(extents, count);
    XStatus status = XM_OK;
    for (size_t done = 0; status == XM_OK && done < count;) {
        Group group = group_at(&extents[done], &extents[count]);
        status = tie_group(&group, ties);
        done += group.count;
    }
    free(extents);
    return status;
}
