/* Finds which of many views share an element with a given one. The answer is always exact. Among rows,
 * columns, blocks and strided slices a search takes about log n steps, and building the index n log² n. */
#ifndef XMEM_TENSOR_VIEW_INDEX_H
#define XMEM_TENSOR_VIEW_INDEX_H

#include "tensor/tensor.h"

/* The bytes from a view's first element to its last, within a space such as a storage or a device. */
typedef struct {
    const void *space;
    size_t begin, end;
    const XTensor *tensor;
    size_t id; /* the caller's own, and distinct: no extent meets itself */
} Extent;

/* Within the tensor's own storage, or a pack that holds it. */
Extent extent_within(const Storage *storage, const XTensor *tensor, size_t id);

/* Within its device, for memory that may lie under several storages. The data must not move meanwhile. */
Extent extent_by_address(const XTensor *tensor, size_t id);

/* Its tensors must outlive it. */
typedef struct {
    struct ViewNode *nodes;
    size_t count;
} ViewIndex;

/* Make room for `count` extents, add them, and build; only then search. Clearing keeps the room. */
XStatus view_index_init(ViewIndex *index, size_t count);
void view_index_add(ViewIndex *index, Extent extent);
void view_index_build(ViewIndex *index);
void view_index_clear(ViewIndex *index);
void view_index_free(ViewIndex *index);

/* A search goes on unless it is stopped. No later one finds an extent that has been removed. */
typedef enum { VISIT_NEXT, VISIT_REMOVE, VISIT_STOP } VisitResult;
typedef VisitResult ExtentVisitor(const Extent *found, void *context);

/* Visits each extent that shares an element with `sought`, and returns how many it had to look at. Two whose
 * elements differ in size or alignment count as sharing one wherever their extents overlap. */
size_t view_index_search(const ViewIndex *index, const Extent *sought, ExtentVisitor *visit, void *context);

/* The first that a search visits, or NULL. */
const Extent *view_index_find(const ViewIndex *index, const Extent *sought);

#endif
