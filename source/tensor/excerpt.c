#include "tensor/excerpt.h"

#include "buffer/move.h"
#include "tensor/element.h"

/* The most that any kernel asks of an address. */
enum { ALIGNMENT = 256 };

static size_t span_of(const XTensor *view) {
    return (size_t)strides_span(view->rank, tensor_dims(view), tensor_strides(view)) * view->element_bytes;
}

/* In elements. */
static int64_t misalignment(const XTensor *view, size_t element_bytes) {
    return (int64_t)(tensor_start(view) % ALIGNMENT / element_bytes);
}

/* ---- copying from and to where the data lies ---- */

/* Locked: whether a copy is being started of the buffer, or of a backing that stands in for it. */
static bool is_moving(const Buffer *buffer) {
    while (buffer_is_away(buffer) && !buffer->residence->moving)
        buffer = buffer->residence->backing.buffer;
    return buffer->residence && buffer->residence->moving;
}

/* A hold on a view's data where it lies. */
typedef struct {
    Buffer *own; /* the storage's */
    Hold at_hand;
    char *data;
    Fence earlier;
} Reach;

/* Locked. No fetch of what is away may pass a copy into its backing. */
static void set_moving(const Reach *reach, bool moving) {
    for (Buffer *away = reach->own; away != reach->at_hand.buffer; away = away->residence->backing.buffer)
        away->residence->moving = moving;
}

static Reach reach_begin(const XTensor *view, XAccess access) {
    const Storage *root = storage_root(view->storage);
    const XMem *pool = storage_lock(root);
    while (is_moving(root->data.buffer))
        buffers_yield(pool);
    Place place = place_at_hand(root->data);
    Reach reach = {root->data.buffer, .data = place_address(place) + tensor_start(view)};
    reach.at_hand = buffer_hold(place.buffer, access, &reach.earlier);
    if (reach.own != place.buffer)
        residence_pin(reach.own->residence);
    set_moving(&reach, true);
    buffers_unlock(pool);
    return reach;
}

static void reach_end(const Reach *reach, const XTensor *view, size_t bytes, XAccess access, Stamp done) {
    Storage *dead = NULL;
    const XMem *pool = reach->own->pool;
    buffers_lock(pool);
    set_moving(reach, false);
    if (reach->own != reach->at_hand.buffer) {
        *(access == XM_READ ? &pool->spill->in_bytes : &pool->spill->out_bytes) += bytes;
        residence_unpin(reach->own->residence);
    }
    buffer_release(reach->at_hand, access, done);
    if (reach->at_hand.writes)
        storage_note_write(view->storage, &dead);
    buffers_unlock(pool);
    storages_destroy(dead);
}

static XStatus copy_held(XMem *to, const XMem *from, Piece piece, const Fence *earlier, Stamp *done) {
    Move move;
    (void)move_begin(&move, to, 1, 0);
    move.parts[move_add(&move, TO_ADDRESS, piece.bytes, NULL, NULL)] =
        (Part){{piece.to}, piece.from, piece.bytes, .leg = move_leg(&move, pool_side(from)), TO_ADDRESS};
    move.legs->earlier = *earlier;
    XStatus status = move_copy(&move);
    *done = move.legs->done;
    move_finish(&move);
    return status;
}

/* A failed copy may not have waited, so it cannot stand for the earlier work as a write does. */
static XStatus exchange_held(const XTensor *view, size_t skipped, XAccess access, const Use *excerpt,
                             XStream *stream) {
    Reach reach = reach_begin(view, access);
    fence_add(&reach.earlier, stream_now(stream));
    XMem *near = tensor_place(excerpt->tensor);
    XMem *far = reach.at_hand.buffer->pool;
    char *data = reach.data + skipped;
    size_t bytes = span_of(excerpt->tensor);
    Stamp done = 0;
    XStatus status = access == XM_READ
                         ? copy_held(near, far, (Piece){excerpt->data, data, bytes}, &reach.earlier, &done)
                         : copy_held(far, near, (Piece){data, excerpt->data, bytes}, &reach.earlier, &done);
    reach_end(&reach, view, bytes, status == XM_OK ? access : XM_READ, done);
    return status == XM_OK ? fence_wait(stream, &(Fence){{done}}) : status;
}

/* Reads the view, past so many of its bytes, into the excerpt; or writes it from that. */
static XStatus exchange(const XTensor *view, size_t skipped, XAccess access, const XTensor *excerpt) {
    TRY(pool_check_present(tensor_place(view)));
    XStream *stream = stream_current(tensor_device(excerpt));
    Use use = {excerpt, access == XM_READ ? XM_WRITE : XM_READ};
    TRY(uses_acquire(&use, 1, stream));
    XStatus status = exchange_held(view, skipped, access, &use, stream);
    uses_release(&use, 1, stream);
    return status;
}

XTensor *excerpt_new(const XTensor *view) {
    Layout layout;
    tensor_layout(view, &layout);
    layout.offset = misalignment(view, view->element_bytes);
    int64_t length = layout.offset + strides_span(layout.rank, layout.dim, layout.stride);
    XTensor *room = tensor_new(tensor_pool(view), view->dtype, 1, &length);
    XTensor *excerpt = room ? tensor_view(room, &layout) : NULL;
    xm_release(room);
    return excerpt ? tensor_if_ok(excerpt, exchange(view, 0, XM_READ, excerpt)) : NULL;
}

/* ---- rows ---- */

XMem *excerpts_needed(const Use *row, size_t count) {
    XMem *crowded = NULL;
    const XMem *tried = NULL;
    for (const Use *use = row; use < row + count; use++) {
        XMem *pool = tensor_place(use->tensor);
        if (!tensors_are_flat(row->tensor, use->tensor))
            return NULL;
        if (!crowded && pool->spill && pool != tried && !uses_fit(tried = pool, row, count, 0))
            crowded = pool;
    }
    return crowded;
}

XStatus stage_begin(Stage *stage, XMem *pool) {
    int64_t bytes = (int64_t)clamp_size(pool->traits.limit / 8, 8 * KIB, 64 * MIB);
    Layout all;
    layout_row_major(&all, 1, &bytes);
    for (size_t i = 0; i < MOST_EXCERPTS; i++) {
        stage->excerpt[i] =
            i == 0 ? tensor_new(pool, XM_U8, 1, &bytes) : tensor_view(stage->excerpt[0], &all);
        if (!stage->excerpt[i])
            return noted_cause()->status;
    }
    return XM_OK;
}

void stage_end(Stage *stage) {
    for (size_t i = 0; i < MOST_EXCERPTS; i++)
        xm_release(stage->excerpt[i]);
}

/* Gives each excerpt its tensor's scalar, and a share of the stage in which it is aligned as that is. Returns
 * how many numbers they can hold. */
static int64_t arrange(const Stage *stage, const Use *row, size_t count) {
    size_t share = round_down(stage->excerpt[0]->storage->bytes / count, ALIGNMENT);
    size_t most = SIZE_MAX;
    for (size_t i = 0; i < count; i++) {
        XTensor *excerpt = stage->excerpt[i];
        excerpt->dtype = dtype_scalar(row[i].tensor->dtype);
        size_t size = excerpt->element_bytes = (uint32_t)xm_dtype_size(excerpt->dtype);
        excerpt->offset = (int64_t)(i * share / size) + misalignment(row[i].tensor, size);
        most = min_size(most, (share - ALIGNMENT) / size);
    }
    return INT64_C(1) << floor_log2(most);
}

XStatus excerpts_run(const Use *row, size_t count, const Stage *stage, ExcerptWork *work,
                     const void *context) {
    XTensor *const *excerpt = stage->excerpt;
    int64_t most = arrange(stage, row, count);
    int64_t all = tensor_count(row->tensor) * (int64_t)dtype_components(row->tensor->dtype);
    for (int64_t first = 0; first < all; first += most) {
        for (size_t i = 0; i < count; i++) {
            excerpt[i]->axes[0] = all - first < most ? all - first : most;
            TRY(exchange(row[i].tensor, (size_t)first * excerpt[i]->element_bytes, XM_READ, excerpt[i]));
        }
        TRY(work(context, excerpt, first));
        for (size_t i = 0; i < count; i++)
            if (row[i].access & XM_WRITE)
                TRY(exchange(row[i].tensor, (size_t)first * excerpt[i]->element_bytes, XM_WRITE, excerpt[i]));
    }
    return XM_OK;
}
