#include "tensor/excerpt.h"

#include "spill/spill.h"
#include "tensor/element.h"

/* The most that any kernel asks of an address. */
enum { ALIGNMENT = 256 };

/* In elements. */
static int64_t misalignment(const XTensor *view, size_t element_bytes) {
    return (int64_t)(tensor_start(view) % ALIGNMENT / element_bytes);
}

/* ---- holding data where it lies ---- */

static bool is_spilled(const Reach *reach) {
    return reach->own != reach->use.hold.buffer;
}

/* Locked: the data of one that has to wait, since a copy of a buffer that it would go through is being
 * started, or has yet to be confirmed. */
static Buffer *find_unsettled(const Reach *reaches, size_t count) {
    for (const Reach *reach = reaches; reach < reaches + count; reach++) {
        Buffer *buffer = storage_root(reach->use.tensor->storage)->data.buffer;
        while (buffer_is_away(buffer) && !buffer->residence->moving)
            buffer = buffer->residence->backing.buffer;
        if (buffer->residence && (buffer->residence->moving || buffer->residence->arriving))
            return buffer;
    }
    return NULL;
}

/* Locked. No fetch of what is away may pass a copy into its backing. */
static void set_moving(const Reach *reach, bool moving) {
    for (Buffer *away = reach->own; away != reach->use.hold.buffer; away = away->residence->backing.buffer)
        away->residence->moving = moving;
}

/* For uses in one pool. Adds the work that they must wait for to `earlier`. */
static void reaches_begin(const XMem *pool, Reach *reaches, size_t count, Fence *earlier) {
    buffers_lock(pool);
    for (Buffer *unsettled; (unsettled = find_unsettled(reaches, count));)
        if (unsettled->residence->moving || spill_confirm(unsettled) != XM_OK)
            buffers_yield(pool);
    for (Reach *reach = reaches; reach < reaches + count; reach++) {
        Place own = storage_root(reach->use.tensor->storage)->data;
        Place at_hand = place_at_hand(own);
        reach->own = own.buffer;
        reach->use.hold = buffer_hold(at_hand.buffer, reach->use.access, earlier);
        reach->use.data = place_address(at_hand) + tensor_start(reach->use.tensor);
        if (is_spilled(reach))
            residence_pin(reach->own->residence);
        set_moving(reach, true);
    }
    buffers_unlock(pool);
}

/* The stream has waited for that work, and for all copies, unless it has failed. */
static void reaches_end(const XMem *pool, const Reach *reaches, size_t count, XStream *stream,
                        bool has_waited) {
    Storage *dead = NULL;
    Stamp now = stream_now(stream);
    buffers_lock(pool);
    for (const Reach *reach = reaches; reach < reaches + count; reach++) {
        set_moving(reach, false);
        if (is_spilled(reach)) {
            size_t written = reach->use.hold.writes ? reach->bytes : 0;
            pool->spill->in_bytes += reach->bytes;
            pool->spill->out_bytes += written;
            spill_note_passage(reach->own, marks_new(1), reach->bytes, written);
            residence_unpin(reach->own->residence);
        }
        buffer_release(reach->use.hold, has_waited ? reach->use.access : XM_READ, now);
        if (reach->use.hold.writes)
            storage_note_write(reach->use.tensor->storage, &dead);
    }
    buffers_unlock(pool);
    storages_destroy(dead);
    spill_advance(pool->spill->to->spill);
}

bool tiers_are_in_reach(const XMem *pool) {
    const Device *device = pool_device(pool);
    while (pool->spill) {
        pool = pool->spill->to;
        if (pool->traits.lost || pool->traits.on_disk ||
            !(pool_device(pool) == device || (pool->traits.pinned && device->reaches_pinned)))
            return false;
    }
    return true;
}

XStatus reach_acquire(Reach *reach, const XTensor *tensor, size_t bytes, XStream *stream) {
    XMem *pool = tensor_place(tensor);
    if (acquire_watcher)
        acquire_watcher(tensor);
    *reach = (Reach){{tensor, XM_READ}, bytes};
    Fence earlier = {0};
    reaches_begin(pool, reach, 1, &earlier);
    XStatus status = fence_is_empty(&earlier) ? XM_OK : pool_wait(pool, stream, &earlier);
    if (status != XM_OK)
        reach_release(reach, stream);
    return status;
}

void reach_release(const Reach *reach, XStream *stream) {
    reaches_end(tensor_place(reach->use.tensor), reach, 1, stream, true);
}

/* Beside the computation. Adds the copy to `done`. */
static XStatus copy_piece(XMem *to, const XMem *from, Piece piece, Fence after, Fence *done) {
    Move move;
    (void)move_begin(&move, to, 1, 0);
    move.beside = true;
    move.parts[move_add(&move, TO_ADDRESS, piece.bytes, NULL, NULL)] =
        (Part){{piece.to}, piece.from, piece.bytes, .leg = move_leg(&move, pool_side(from)), TO_ADDRESS};
    move.legs->earlier = after;
    XStatus status = move_copy(&move);
    fence_add(done, move.legs->done);
    move_finish(&move);
    return status;
}

/* ---- one view ---- */

static XStatus read_into(const XTensor *excerpt, const XTensor *view, size_t bytes) {
    XMem *pool = tensor_place(view);
    XStream *stream = stream_current(pool_device(pool));
    Use into = {excerpt, XM_WRITE};
    TRY(uses_acquire(&into, 1, stream));
    Reach reach = {{view, XM_READ}, tensor_bytes(view)};
    Fence earlier = {{stream_now(stream)}};
    Fence done = {0};
    reaches_begin(pool, &reach, 1, &earlier);
    XStatus copied = copy_piece(pool, reach.use.hold.buffer->pool, (Piece){into.data, reach.use.data, bytes},
                                earlier, &done);
    XStatus waited = pool_wait(pool, stream, &done);
    reaches_end(pool, &reach, 1, stream, true);
    uses_release(&into, 1, stream);
    return copied == XM_OK ? waited : copied;
}

XTensor *excerpt_new(const XTensor *view) {
    Layout layout;
    tensor_layout(view, &layout);
    layout.offset = misalignment(view, view->element_bytes);
    int64_t span = strides_span(layout.rank, layout.dim, layout.stride);
    XTensor *room = tensor_new(tensor_place(view), view->dtype, 1, &(int64_t){layout.offset + span});
    XTensor *excerpt = room ? tensor_view(room, &layout) : NULL;
    xm_release(room);
    return excerpt ? tensor_if_ok(excerpt, read_into(excerpt, view, (size_t)span * view->element_bytes))
                   : NULL;
}

/* ---- the stage ---- */

/* To bring more than half of a pool's limit back at once would send nearly all else away. */
static bool crowds(const XMem *pool, const Use *row, size_t count) {
    return !uses_fit(pool, row, count, pool->traits.limit / 2) &&
           (uses_demand(pool, row, count).any_away || !uses_fit(pool, row, count, 0));
}

XMem *excerpts_wanted(const Use *row, size_t count) {
    XMem *crowded = NULL;
    const XMem *tried = NULL;
    for (const Use *use = row; use < row + count; use++) {
        XMem *pool = tensor_place(use->tensor);
        if (!tensors_are_flat(row->tensor, use->tensor))
            return NULL;
        if (!crowded && pool->spill && pool != tried && crowds(tried = pool, row, count))
            crowded = pool;
    }
    return crowded;
}

size_t stage_bytes(const XMem *pool) {
    return clamp_size(pool->traits.limit / 8, 16 * KIB, 64 * MIB);
}

XStatus stage_begin(Stage *stage, XMem *pool) {
    int64_t bytes = (int64_t)stage_bytes(pool);
    Layout all;
    layout_row_major(&all, 1, &bytes);
    XTensor *made = stage->room = tensor_new(pool, XM_U8, 1, &bytes);
    for (size_t i = 0; made && i < MOST_EXCERPTS; i++)
        made = stage->handles[i] = tensor_view(stage->room, &all);
    if (!made)
        stage_end(stage);
    return made ? XM_OK : noted_cause()->status;
}

void stage_end(Stage *stage) {
    for (size_t i = 0; i < MOST_EXCERPTS; i++)
        xm_release(stage->handles[i]);
    xm_release(stage->room);
    *stage = (Stage){0};
}

size_t stage_uses(const Stage *stage, const Use *row, size_t count, Use *uses) {
    size_t used = 0;
    uses[used++] = (Use){stage->room, XM_READ_WRITE};
    for (const Use *use = row; use < row + count; use++)
        if (tensor_place(use->tensor) != tensor_place(stage->room))
            uses[used++] = (Use){use->tensor, use->access};
    return used;
}

/* ---- a row, as a pipeline: while one part is worked on, the next arrives and the last leaves ---- */

enum { SLOTS = 3 };

typedef struct {
    const Use *row;
    size_t count;
    const Stage *stage;
    XMem *pool;
    XStream *stream;
    char *room;
    const Reach *spilled[MOST_EXCERPTS]; /* NULL for a tensor that is worked on in place */
    size_t start[MOST_EXCERPTS];         /* of its share of the first slot */
    size_t slot_bytes;
    int64_t all, most; /* numbers, in a tensor and in a part */
    Fence arrived[SLOTS], is_free[SLOTS];
} Pipeline;

static size_t number_bytes(const XTensor *tensor) {
    return xm_dtype_size(dtype_scalar(tensor->dtype));
}

/* Each excerpt is aligned as its tensor is. */
static void share_room(Pipeline *it) {
    size_t sharers = 0;
    for (size_t i = 0; i < it->count; i++)
        sharers += it->spilled[i] != NULL;
    size_t share = round_down(tensor_bytes(it->stage->room) / SLOTS / max_size(sharers, 1), ALIGNMENT);
    it->all = it->most = tensor_count(it->row->tensor) * (int64_t)dtype_components(it->row->tensor->dtype);
    for (size_t i = 0; i < it->count; i++) {
        if (!it->spilled[i])
            continue;
        size_t size = number_bytes(it->row[i].tensor);
        int64_t most = INT64_C(1) << floor_log2((share - ALIGNMENT) / size);
        it->most = most < it->most ? most : it->most;
        it->start[i] = it->slot_bytes + (size_t)misalignment(it->row[i].tensor, size) * size;
        it->slot_bytes += share;
    }
}

static int64_t numbers_in(const Pipeline *it, int64_t part) {
    int64_t left = it->all - part * it->most;
    return left < it->most ? left : it->most;
}

static size_t place_of(const Pipeline *it, size_t i, int64_t part) {
    return (size_t)part % SLOTS * it->slot_bytes + it->start[i];
}

static XStatus copy_part(Pipeline *it, int64_t part, XAccess access) {
    size_t slot = (size_t)part % SLOTS;
    Fence after = access == XM_READ ? it->is_free[slot] : (Fence){{stream_now(it->stream)}};
    Fence *done = access == XM_READ ? &it->arrived[slot] : &it->is_free[slot];
    *done = after;
    for (size_t i = 0; i < it->count && numbers_in(it, part) > 0; i++) {
        if (!it->spilled[i] || !(it->row[i].access & access))
            continue;
        const Use *far = &it->spilled[i]->use;
        size_t size = number_bytes(far->tensor);
        size_t bytes = (size_t)numbers_in(it, part) * size;
        char *whole = far->data + (size_t)(part * it->most) * size;
        char *excerpt = it->room + place_of(it, i, part);
        TRY(access == XM_READ
                ? copy_piece(it->pool, far->hold.buffer->pool, (Piece){excerpt, whole, bytes}, after, done)
                : copy_piece(far->hold.buffer->pool, it->pool, (Piece){whole, excerpt, bytes}, after, done));
    }
    return XM_OK;
}

/* The stage's handles stand for the part meanwhile, with no reference to what they borrow. */
static XStatus work_on_part(const Pipeline *it, int64_t part, ExcerptWork *work, const void *context) {
    XTensor *const *handles = it->stage->handles;
    for (size_t i = 0; i < it->count; i++) {
        const XTensor *whole = it->row[i].tensor;
        XTensor *handle = handles[i];
        handle->dtype = dtype_scalar(whole->dtype);
        handle->element_bytes = (uint32_t)number_bytes(whole);
        handle->axes[0] = numbers_in(it, part);
        handle->storage = it->spilled[i] ? it->stage->room->storage : whole->storage;
        handle->offset = it->spilled[i]
                             ? (int64_t)(place_of(it, i, part) / handle->element_bytes)
                             : whole->offset * (int64_t)dtype_components(whole->dtype) + part * it->most;
    }
    XStatus status = work(context, handles, part * it->most);
    for (size_t i = 0; i < it->count; i++)
        handles[i]->storage = it->stage->room->storage;
    return status;
}

static XStatus run_parts(Pipeline *it, ExcerptWork *work, const void *context) {
    for (size_t slot = 0; slot < SLOTS; slot++)
        it->is_free[slot] = (Fence){{stream_now(it->stream)}};
    for (int64_t part = 0; part < SLOTS - 1; part++)
        TRY(copy_part(it, part, XM_READ));
    for (int64_t part = 0; numbers_in(it, part) > 0; part++) {
        TRY(pool_wait(it->pool, it->stream, &it->arrived[part % SLOTS]));
        TRY(work_on_part(it, part, work, context));
        TRY(copy_part(it, part, XM_WRITE));
        TRY(copy_part(it, part + SLOTS - 1, XM_READ));
    }
    return XM_OK;
}

static XStatus drain(const Pipeline *it) {
    Fence copies = {0};
    for (size_t slot = 0; slot < SLOTS; slot++) {
        fence_join(&copies, &it->arrived[slot]);
        fence_join(&copies, &it->is_free[slot]);
    }
    return pool_wait(it->pool, it->stream, &copies);
}

static XStatus reach_and_run(Pipeline *it, ExcerptWork *work, const void *context) {
    Reach reaches[MOST_EXCERPTS];
    size_t places[MOST_EXCERPTS]; /* in the row */
    size_t count = 0;
    for (size_t i = 0; i < it->count; i++) {
        if (tensor_place(it->row[i].tensor) == it->pool) {
            places[count] = i;
            reaches[count++] =
                (Reach){{it->row[i].tensor, it->row[i].access}, tensor_bytes(it->row[i].tensor)};
        }
    }
    Fence earlier = {0};
    reaches_begin(it->pool, reaches, count, &earlier);
    for (size_t i = 0; i < count; i++)
        it->spilled[places[i]] = is_spilled(&reaches[i]) ? &reaches[i] : NULL;
    share_room(it);

    XStatus waited = pool_wait(it->pool, it->stream, &earlier);
    XStatus status = waited == XM_OK ? run_parts(it, work, context) : waited;
    XStatus drained = drain(it);
    reaches_end(it->pool, reaches, count, it->stream, waited == XM_OK);
    return status == XM_OK ? drained : status;
}

XStatus excerpts_run(const Use *row, size_t count, const Stage *stage, ExcerptWork *work,
                     const void *context) {
    Use uses[MOST_EXCERPTS + 1];
    size_t used = stage_uses(stage, row, count, uses);
    XStream *stream = stream_current(tensor_device(stage->room));
    TRY(uses_acquire(uses, used, stream));
    XStatus status = reach_and_run(
        &(Pipeline){row, count, stage, tensor_place(stage->room), stream, uses->data}, work, context);
    uses_release(uses, used, stream);
    return status;
}

XStatus excerpts_scan(const XTensor *view, const Stage *stage, ExcerptWork *work, const void *context) {
    int64_t size = view->element_bytes;
    int64_t span = strides_span(view->rank, tensor_dims(view), tensor_strides(view));
    XTensor *bytes = tensor_view(view, &(Layout){1, view->offset * size, {span * size}, {1}});
    if (!bytes)
        return noted_cause()->status;
    bytes->dtype = XM_U8;
    bytes->element_bytes = 1;
    if (acquire_watcher)
        acquire_watcher(view);
    XStatus status = excerpts_run(&(Use){bytes, XM_READ}, 1, stage, work, context);
    xm_release(bytes);
    return status;
}
