#include "tensor/reserve.h"

#include <search.h>
#include <stdlib.h>

#include "spill/spill.h"
#include "tensor/unshare.h"

/* ---- groups ---- */

/* Bringing a group back takes a walk over it for each of its pools. */
enum { MOST_POOLS = 16 };

/* A buffer that the group has anyway, such as a packed block, costs nothing. Where room is tight, only single
 * rows are known to fit. */
bool group_add(Group *group, const Use *row, size_t count) {
    double before = group->share;
    bool is_tight = false;
    for (const Use *use = row; use < row + count; use++) {
        const Storage *root = storage_root(use->tensor->storage);
        if (!root->pool->spill)
            continue;
        group->mark = group->mark ? group->mark : marks_new(1);
        const XMem *pool = storage_lock(root);
        Buffer *buffer = root->data.buffer;
        if (buffer->mark != group->mark)
            group->share += (double)pool_round(pool, buffer->bytes) / (double)max_size(group_bytes(pool), 1);
        group->pools += pool->spill->mark != group->mark;
        buffer->mark = pool->spill->mark = group->mark;
        is_tight |= pool->spill->reservations.tight;
        buffers_unlock(pool);
    }
    return before == 0 || group->share == before ||
           (group->share <= 1 && group->pools <= MOST_POOLS && !is_tight);
}

/* ---- room ---- */

/* What a reservation needs of one pool that spills. */
typedef struct Claim {
    struct Claim *next;
    XMem *pool;
    size_t largest_row, all_rows;
    bool any_away;
    size_t secured;
    Stage stage; /* zeroed unless a row goes by excerpts here */
    enum { COUNTED, RESERVED, RESERVED_BELOW } state;
} Claim;

typedef struct {
    size_t count;
    Use uses[MOST_COLUMNS + 1];
} Row;

static void read_row(const Reservation *reservation, size_t index, Row *row) {
    row->count = 0;
    for (int column = 0; column < MOST_COLUMNS; column++)
        if (reservation->lists[column] && reservation->lists[column][index])
            row->uses[row->count++] = (Use){reservation->lists[column][index], XM_READ};
    if (reservation->common)
        row->uses[row->count++] = (Use){reservation->common, XM_READ};
}

/* The pool of a use, if that spills and the use before it lies elsewhere. */
static XMem *next_spilling_pool(const Row *row, size_t index) {
    XMem *pool = tensor_place(row->uses[index].tensor);
    return pool->spill && (index == 0 || pool != tensor_place(row->uses[index - 1].tensor)) ? pool : NULL;
}

static int by_pool(const void *a, const void *b) {
    return compare_sizes((uintptr_t)((const Claim *)a)->pool, (uintptr_t)((const Claim *)b)->pool);
}

static Claim *find_claim(const Reservation *reservation, XMem *pool) {
    Claim *const *found = tfind(&(Claim){.pool = pool}, &reservation->tree, by_pool);
    return found ? *found : NULL;
}

/* Finds or makes it. */
static Claim *claim_on(Reservation *reservation, XMem *pool) {
    Claim *claim = find_claim(reservation, pool);
    if (claim)
        return claim;
    if ((claim = malloc(sizeof *claim))) {
        *claim = (Claim){reservation->claims, pool, .secured = SIZE_MAX};
        reservation->claims = claim;
        if (tsearch(claim, &reservation->tree, by_pool))
            return claim;
    }
    (void)fail_records();
    return NULL;
}

static XStatus provide_stage(Reservation *reservation, const Row *row) {
    XMem *pool = excerpts_wanted(row->uses, row->count);
    if (!pool)
        return XM_OK;
    Claim *claim = claim_on(reservation, pool);
    if (!claim)
        return XM_ERR_NO_MEMORY;
    XStatus status = claim->stage.room ? XM_OK : stage_begin(&claim->stage, pool);
    return status == XM_ERR_NO_MEMORY && uses_fit(pool, row->uses, row->count, 0) ? XM_OK : status;
}

const Stage *reservation_stage(const Reservation *reservation, const Use *row, size_t count) {
    const Claim *claim =
        reservation->has_stages ? find_claim(reservation, excerpts_wanted(row, count)) : NULL;
    return claim && claim->stage.room ? &claim->stage : NULL;
}

/* What a row acquires. */
static void read_demand(const Reservation *reservation, size_t index, Row *row) {
    Row whole;
    read_row(reservation, index, &whole);
    const Stage *stage = reservation_stage(reservation, whole.uses, whole.count);
    *row = whole;
    if (stage)
        row->count = stage_uses(stage, whole.uses, whole.count, row->uses);
}

static XStatus count_row(Reservation *reservation, const Row *row) {
    for (size_t i = 0; i < row->count; i++) {
        XMem *pool = next_spilling_pool(row, i);
        if (!pool)
            continue;
        Claim *claim = claim_on(reservation, pool);
        if (!claim)
            return XM_ERR_NO_MEMORY;
        Demand demand = uses_demand(pool, row->uses, row->count);
        claim->largest_row = max_size(claim->largest_row, demand.bytes);
        claim->all_rows += demand.bytes;
        claim->any_away |= demand.any_away;
    }
    return XM_OK;
}

/* With nothing to fetch, it needs no room but what it has. */
static XStatus stake(Claim *claim) {
    size_t bytes = max_size(claim->largest_row, min_size(claim->all_rows, group_bytes(claim->pool)));
    spill_reserve(claim->pool->spill, bytes);
    claim->state = RESERVED;
    XStatus status = claim->any_away ? spill_secure(claim->pool->spill, bytes, &claim->secured) : XM_OK;
    return status == XM_ERR_NO_MEMORY ? XM_OK : status;
}

/* A row that takes more than is secured may fit all the same. If it does once, it does again. */
static XStatus rehearse_if_in_doubt(const Reservation *reservation, Row *row) {
    for (size_t i = 0; i < row->count; i++) {
        const Claim *claim = find_claim(reservation, next_spilling_pool(row, i));
        if (claim && claim->secured < claim->largest_row &&
            claim->secured < uses_demand(claim->pool, row->uses, row->count).bytes) {
            TRY(uses_acquire(row->uses, row->count, stream_current(pool_device(claim->pool))));
            uses_cancel(row->uses, row->count);
            break;
        }
    }
    return XM_OK;
}

/* A single step takes its room all at once anyway. */
static XStatus reserve_room(Reservation *reservation) {
    Row row;
    for (size_t i = 0; reservation->may_excerpt && i < reservation->rows; i++) {
        read_row(reservation, i, &row);
        TRY(provide_stage(reservation, &row));
    }
    reservation->has_stages = reservation->claims != NULL;
    for (size_t i = 0; (reservation->rows > 1 || reservation->has_stages) && i < reservation->rows; i++) {
        read_demand(reservation, i, &row);
        TRY(count_row(reservation, &row));
    }
    for (Claim *claim = reservation->claims; claim; claim = claim->next)
        TRY(stake(claim));
    for (size_t i = 0; reservation->claims && i < reservation->rows; i++) {
        read_demand(reservation, i, &row);
        TRY(rehearse_if_in_doubt(reservation, &row));
    }
    for (Claim *claim = reservation->claims; claim; claim = claim->next) {
        claim->state = RESERVED_BELOW;
        TRY(spill_reserve_below(claim->pool->spill));
    }
    return XM_OK;
}

/* ---- both ---- */

/* The root at a place in the lists, counted by columns, if it is written. */
static Storage *written_root(const Reservation *reservation, size_t place) {
    size_t column = place / reservation->rows;
    XTensor *const *list = reservation->written >> column & 1 ? reservation->lists[column] : NULL;
    const XTensor *tensor = list ? list[place % reservation->rows] : NULL;
    return tensor ? storage_root(tensor->storage) : NULL;
}

static size_t count_places(const Reservation *reservation) {
    return reservation->written ? (floor_log2(reservation->written) + 1) * reservation->rows : 0;
}

static void end_before(Reservation *reservation, size_t end) {
    for (Claim *claim; (claim = reservation->claims); free(claim)) {
        reservation->claims = claim->next;
        (void)tdelete(claim, &reservation->tree, by_pool);
        if (claim->state == RESERVED_BELOW)
            spill_unreserve_below(claim->pool->spill);
        if (claim->state != COUNTED)
            spill_unreserve(claim->pool->spill);
        stage_end(&claim->stage);
    }
    for (size_t place = 0; place < end; place++)
        if (written_root(reservation, place))
            storage_end_writes(written_root(reservation, place));
}

/* Clones count once towards a limit until they are parted, so that comes first. */
XStatus reservation_begin(Reservation *reservation) {
    reservation->claims = reservation->tree = NULL;
    XStatus status = XM_OK;
    size_t place = 0;
    for (; place < count_places(reservation); place++) {
        Storage *root = written_root(reservation, place);
        if (root && (status = storage_begin_writes(root)) != XM_OK)
            break;
    }
    if (status == XM_OK)
        status = reserve_room(reservation);
    if (status != XM_OK)
        end_before(reservation, place);
    return status;
}

void reservation_end(Reservation *reservation) {
    end_before(reservation, count_places(reservation));
}
