/* The largest goes first, each into the lowest gap that it fits. */
#include "core/network/extents.h"

#include <stdlib.h>

enum { UNPLACED = -1 };

static int larger_first(const void *a, const void *b) {
    const Extent *first = *(Extent *const *)a;
    const Extent *second = *(Extent *const *)b;
    int order = compare_sizes((size_t)second->size, (size_t)first->size);
    return order != 0 ? order : (first > second) - (first < second);
}

static int lower_first(const void *a, const void *b) {
    return compare_sizes((size_t)(*(Extent *const *)a)->offset, (size_t)(*(Extent *const *)b)->offset);
}

/* Lists the placed extents that are alive with this one. Of those before it, all from outlived_by[i] up to i
 * have ended by the time that i has, so a search leaps over them. */
static size_t find_neighbours(Extent *extents, size_t count, const size_t *outlived_by, size_t own,
                              Extent **neighbours) {
    size_t found = 0;
    for (size_t end = own; end > 0;) {
        Extent *other = &extents[end - 1];
        bool is_alive = other->last >= extents[own].first;
        if (is_alive && other->offset != UNPLACED)
            neighbours[found++] = other;
        end = is_alive ? end - 1 : outlived_by[end - 1];
    }
    for (size_t i = own + 1; i < count && extents[i].first <= extents[own].last; i++)
        if (extents[i].offset != UNPLACED)
            neighbours[found++] = &extents[i];
    return found;
}

static int64_t lowest_gap(Extent **neighbours, size_t count, int64_t size) {
    qsort(neighbours, count, sizeof(Extent *), lower_first);
    int64_t offset = 0;
    for (size_t i = 0; i < count && neighbours[i]->offset < offset + size; i++)
        if (neighbours[i]->offset + neighbours[i]->size > offset)
            offset = neighbours[i]->offset + neighbours[i]->size;
    return offset;
}

static int64_t place_all(Extent *extents, size_t count, size_t *outlived_by, Extent **order,
                         Extent **neighbours) {
    for (size_t i = 0; i < count; i++) {
        size_t end = i;
        while (end > 0 && extents[end - 1].last <= extents[i].last)
            end = outlived_by[end - 1];
        outlived_by[i] = end;
        extents[i].offset = UNPLACED;
        order[i] = &extents[i];
    }
    qsort(order, count, sizeof(Extent *), larger_first);
    int64_t size = 0;
    for (size_t i = 0; i < count; i++) {
        Extent *extent = order[i];
        size_t found = find_neighbours(extents, count, outlived_by, (size_t)(extent - extents), neighbours);
        extent->offset = lowest_gap(neighbours, found, extent->size);
        if (extent->offset + extent->size > size)
            size = extent->offset + extent->size;
    }
    return size;
}

XStatus extents_place(Extent *extents, size_t count, int64_t *size) {
    size_t *outlived_by = calloc(count + 1, sizeof *outlived_by);
    Extent **lists = calloc(2 * count + 1, sizeof(Extent *));
    XStatus status = outlived_by && lists ? XM_OK : fail_records();
    if (status == XM_OK)
        *size = place_all(extents, count, outlived_by, lists, lists + count);
    free(outlived_by);
    free(lists);
    return status;
}
