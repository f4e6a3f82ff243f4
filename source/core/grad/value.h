/* A tape is a list of values, newest first. A value stands for all elements of one storage, and so does its
 * gradient. A tensor is then a layout within a value, and the same layout finds its part of the gradient. */
#ifndef XMEM_CORE_GRAD_VALUE_H
#define XMEM_CORE_GRAD_VALUE_H

#include "core/grad/rule.h"
#include "core/grad/table.h"
#include "tensor/view_index.h"
#include "xmem/tape.h"

typedef struct {
    Value *value; /* NULL if it wants no gradient */
    Layout layout;
    XDType dtype;
    bool overwritten; /* since its value was recorded */
    int64_t start;    /* for a pack's rule: where the member lies in it */
    XTensor *place;   /* that the rule is filling */
    bool is_detour;   /* the place is a temporary, to be added when the rule is done */
} Input;

typedef struct {
    XTensor *tensor;
    Value *value;
    Storage *owner;      /* that the value stands for */
    const Storage *root; /* within which it has been indexed */
    XTensor *gradient;
    bool wants_sparse;
} Source;

/* More parts than this are added to zeros, rather than compared with each other. */
enum { MOST_PARTS = 8 };

/* The sum of a value's gradients so far. */
typedef struct {
    XTensor *tensor;  /* NULL, or the value's elements in row-major order, in any shape */
    XTensor *sparse;  /* NULL, or more terms: see sparse_total.h */
    bool is_owned;    /* it is row-major, and only places share it */
    bool knows_parts; /* nothing has been written outside those below */
    int part_count;
    const Layout *part[MOST_PARTS];
} Total;

static inline bool total_has_terms(const Total *total) {
    return total->tensor || total->sparse;
}

typedef struct Recomputation Recomputation;
typedef struct Dropped Dropped;

struct Value {
    Node node; /* first, so that a rule's node leads here */
    Value *older;
    size_t number;       /* of older values */
    size_t needed_until; /* the last one in whose turn the pass may read its inputs, or a source itself */
    const char *name;    /* of the call that made it */
    Backward *backward;
    const char *refusal; /* NULL, or why the loss must not depend on it */
    const Device *device;
    XDType dtype;
    int64_t count;
    Layout layout; /* of the call's result */
    uint32_t version, *saved_version;
    Dropped **dropped; /* where a saved tensor has yet to be recomputed */
    Recomputation *result_of;
    bool covers_members; /* it also stands for the storages that are packed into its own */
    bool wants_sparse;   /* one of its sources does */
    Source *sources;     /* one of those that lie in it */
    const Value *pack;   /* the newest that takes it as an input */
    Total total;
    Input input[];
};

/* The user's XTape * is no address but a serial number, so that of a tape which has ended names no other. */
struct XTape {
    uintptr_t serial;
    Value *newest;
    ValueTable table;
    ViewIndex source_index; /* the ids are places among the sources */
    Cause failure;          /* of the first recording that failed */
    Recomputation *recomputations, *running;
    bool is_busy; /* the user's code has been called by it, or without it, and must not end it */
    size_t source_count;
    Source sources[];
};

static inline size_t value_count(const XTape *tape) {
    return tape->newest ? tape->newest->number + 1 : 0;
}

static inline void value_need_until(Value *value, size_t number) {
    value->needed_until = min_size(value->needed_until, number);
}

static inline void source_want_sparse(Source *source) {
    source->wants_sparse = source->value->wants_sparse = true;
}

/* A handle of the tape's own. */
static inline XTensor *same_view(const XTensor *tensor) {
    Layout layout;
    tensor_layout(tensor, &layout);
    return tensor_view(tensor, &layout);
}

/* The first failure stands, and fails the backward pass. */
void tape_note_failure(XTape *tape, XStatus status);

static inline size_t operation_input_count(const Operation *operation) {
    return operation->list ? operation->count : MAX_NODE_INPUTS;
}

static inline const XTensor *operation_input(const Operation *operation, size_t index) {
    return operation->list ? operation->list[index] : operation->input[index];
}

static inline size_t operation_saved_count(const Operation *operation) {
    return operation->saves_list ? operation->count : MAX_SAVED;
}

static inline const XTensor *operation_saved(const Operation *operation, size_t index) {
    return index >= operation_saved_count(operation) ? NULL
           : operation->saves_list                   ? operation->list[index]
                                                     : operation->saved[index];
}

/* Whether the user may write its data unseen. */
bool tensor_is_exposed(const XTensor *tensor);

/* A handle of the tape's own on the tensor's present values: a view, or a copy of what is exposed. */
XTensor *tape_keep(const XTensor *tensor);

/* The newest value, for a storage that holds elements like the model's. So many more bytes follow its inputs.
 */
Value *value_new(XTape *tape, const char *name, const XTensor *model, const Storage *storage,
                 size_t input_count, size_t more_bytes);

/* Releases a value's tensors. */
void value_clear(Value *value);

/* The value of the tensor's storage, or of a pack that holds it; *owner becomes the one of these. */
Value *value_find(const XTape *tape, const XTensor *tensor, Storage **owner);

bool is_within(const Storage *storage, const Storage *pack);

/* How many elements lie in the pack before a member's storage. */
int64_t offset_within(const Storage *member, const Storage *pack, size_t element_bytes);

/* A source's layout within its value. */
void source_layout(const Source *source, Layout *layout);

/* Brings the index up to date. Until then, no view of a newer pack meets the sources that it has taken in. */
void tape_index_sources(XTape *tape);

/* Visits the sources that share an element with the tensor. */
void tape_visit_sources(const XTape *tape, const XTensor *tensor, ExtentVisitor *visit, void *context);

/* Whether there is any. */
bool tape_meets_source(const XTape *tape, const XTensor *tensor);

/* The pass may read the tensor as late as in the turn of that value. So it needs each source until then whose
 * writes would count as the tensor's. NULL is ignored. */
void tape_need_until(XTape *tape, const XTensor *tensor, size_t number);

#endif
