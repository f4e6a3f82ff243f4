/* The copies between a pool and the one that it spills to. Each takes all its memory first, since that may
 * run a user's callback, and only then sees which members still need it and marks them as moving. */
#include "tensor/spill/record.h"
#include "transfer/transfer.h"

/* ---- parties ---- */

bool party_add(Party *party, Residence *residence) {
    const Spill *spill = spill_of(residence);
    size_t most_bytes = min_size(min_size(pool_limit(spill->pool), pool_limit(spill->to)) / 32, 4 * MIB);
    size_t bytes = party->bytes + room_of(residence);
    if (party->count == MOST_IN_A_PARTY || (party->count > 0 && bytes > most_bytes))
        return false;
    residence_pin(residence);
    party->members[party->count++] = residence;
    party->bytes = bytes;
    return true;
}

void party_disband(Party *party) {
    while (party->count > 0)
        residence_unpin(party->members[--party->count]);
    party->bytes = 0;
}

/* ---- either way ---- */

/* The members that need a block, and their parts of one. */
typedef struct {
    XMem *pool;
    size_t count;
    Residence *members[MOST_IN_A_PARTY];
    size_t bytes[MOST_IN_A_PARTY];
    Block *blocks[MOST_IN_A_PARTY];
    Stamp earlier;
} Lodging;

static void lodging_add(Lodging *lodging, Residence *residence) {
    lodging->members[lodging->count] = residence;
    lodging->bytes[lodging->count++] = residence->buffer->bytes;
}

/* Not under the lock. */
static XStatus lodging_take(Lodging *lodging, bool ahead) {
    Request request = {0, 1, stream_current(pool_device(lodging->pool)), .ahead = ahead};
    for (size_t i = 0; i < lodging->count; i++)
        request.bytes += round_up(lodging->bytes[i], pool_traits(lodging->pool)->step);
    Block *whole = NULL;
    TRY(pool_take(lodging->pool, &request, &whole, &lodging->earlier));
    XStatus status = pool_split(lodging->pool, whole, lodging->bytes, lodging->count, lodging->blocks);
    if (status != XM_OK)
        pool_give(lodging->pool, &whole, 1, lodging->earlier);
    return status;
}

typedef struct {
    Transfer transfer;
    Piece pieces[MOST_IN_A_PARTY];
    Fence after;
    Stamp done;
} Trip;

static void trip_begin(Trip *trip, const XMem *to, const XMem *from) {
    trip->transfer = (Transfer){pool_side(to), pool_side(from), trip->pieces};
    trip->after = (Fence){0};
    trip->done = 0;
}

/* May unlock. */
static XStatus trip_start(Trip *trip) {
    if (trip->transfer.count == 0)
        return XM_OK;
    ledger_unlock();
    XStatus status = transfer_beside(&trip->transfer, &trip->after, &trip->done);
    ledger_lock();
    return status;
}

/* ---- out ---- */

static bool needs_saving(const Residence *residence) {
    const Buffer *buffer = residence->buffer;
    return !residence->saved && !residence->moving && buffer->writers == 0 && buffer->locks == 0;
}

static bool may_overwrite_stash(const Residence *residence) {
    const Buffer *stash = residence->stash.buffer;
    return stash && buffer_is_private(stash) && stash->holds == 0 && !buffer_is_absent(stash);
}

/* Not under the lock. The records get their blocks, and belong to no residence yet. */
static XStatus make_stashes(Lodging *lodging, Buffer **stashes) {
    size_t made = 0;
    while (made < lodging->count && (stashes[made] = buffer_new_record(lodging->pool)))
        made++;
    XStatus status = made < lodging->count ? XM_ERR_NO_MEMORY : lodging_take(lodging, false);
    for (size_t i = 0; i < made; i++) {
        if (status == XM_OK)
            buffer_settle(stashes[i], lodging->pool, lodging->blocks[i], lodging->bytes[i], lodging->earlier);
        else
            buffer_discard_record(stashes[i]);
    }
    return status;
}

static XStatus provide_stashes(const Spill *spill, const Party *party) {
    Lodging lodging;
    lodging.pool = spill->to;
    lodging.count = 0;
    for (size_t i = 0; i < party->count; i++)
        if (needs_saving(party->members[i]) && !may_overwrite_stash(party->members[i]))
            lodging_add(&lodging, party->members[i]);
    size_t count = lodging.count;
    if (count == 0)
        return XM_OK;
    Buffer *stashes[MOST_IN_A_PARTY];
    ledger_unlock();
    XStatus status = make_stashes(&lodging, stashes);
    ledger_lock();
    for (size_t i = 0; status == XM_OK && i < count; i++) {
        buffer_publish(stashes[i]);
        spill_admit(stashes[i]);
        if (needs_saving(lodging.members[i]))
            residence_set_stash(lodging.members[i], (Place){stashes[i]});
        buffer_unref(stashes[i]);
    }
    return status;
}

/* Data that is here can do without its stash. */
static bool drop_spare_stashes(Spill *spill) {
    bool dropped = false;
    FOR_EACH_RESIDENCE(residence, &spill->staying) {
        if (residence->stash.buffer && residence->pins == 0) {
            residence_set_stash(residence, (Place){0});
            dropped = true;
        }
    }
    return dropped;
}

/* The copy waits for the readers too, so that it is the last work on a block that is then given up. */
XStatus party_save(Spill *spill, const Party *party) {
    XStatus status = provide_stashes(spill, party);
    if (status == XM_ERR_NO_MEMORY && drop_spare_stashes(spill))
        status = provide_stashes(spill, party);
    if (status != XM_OK)
        return fail(status, "the pool that it spills to refuses: %s", noted_cause()->text);

    Trip trip;
    trip_begin(&trip, spill->to, spill->pool);
    struct {
        Hold data, stash;
    } holds[MOST_IN_A_PARTY];
    size_t count = 0;
    for (size_t i = 0; i < party->count; i++) {
        Residence *residence = party->members[i];
        Buffer *buffer = residence->buffer;
        if (!needs_saving(residence) || !may_overwrite_stash(residence))
            continue;
        residence->moving = true;
        fence_join(&trip.after, &buffer->reads);
        holds[count].data = buffer_hold(buffer, XM_READ, &trip.after);
        holds[count++].stash = buffer_hold(residence->stash.buffer, XM_WRITE, &trip.after);
        if (residence->stash.buffer->residence)
            residence->stash.buffer->residence->saved = false;
        transfer_add(&trip.transfer, (Piece){place_address(residence->stash), buffer->address, buffer->bytes},
                     0);
    }
    status = trip_start(&trip);
    for (size_t i = 0; i < count; i++) {
        Residence *residence = holds[i].data.buffer->residence;
        residence->moving = false;
        residence->travelled = true;
        residence->saved = status == XM_OK;
        spill->out_bytes += status == XM_OK ? residence->buffer->bytes : 0;
        buffer_let_go(holds[i].data, XM_READ, trip.done);
        /* A failed copy may not have waited, so it cannot stand for the earlier work as a write does. */
        buffer_let_go(holds[i].stash, status == XM_OK ? XM_WRITE : XM_READ, trip.done);
    }
    return status;
}

/* ---- back ---- */

static bool needs_fetching(const Residence *residence) {
    return residence->away && !residence->moving;
}

static const XMem *source_pool(const Residence *residence) {
    return place_at_hand(residence->stash).buffer->pool;
}

static void arrive(Spill *spill, Residence *residence, Block *block, Stamp done) {
    Buffer *buffer = residence->buffer;
    buffer_relocate(buffer, block, pool_stamp(spill->pool, done));
    buffer_publish(buffer);
    residence->away = false;
    residence->travelled = true;
    residence_list(residence, &spill->staying);
    spill->away_bytes -= room_of(residence);
    spill->in_bytes += buffer->bytes;
}

/* What has arrived no longer counts as an empty block, and what has not gives its new block back. */
static void end_fetch(Spill *spill, Lodging *lodging, Stamp done) {
    ledger_unlock();
    Stamp last_use = 0;
    Fence uses = {{lodging->earlier}};
    fence_add(&uses, pool_stamp(spill->pool, done));
    for (size_t i = 0; i < lodging->count; i++)
        if (lodging->blocks[i] && last_use == 0)
            (void)fence_collapse(&uses, &last_use);
    pool_give(spill->pool, lodging->blocks, lodging->count, last_use);
    ledger_lock();
}

/* One transfer has one source. Where `spill_to` has spilled some stashes in its turn, those of the party that
 * lie elsewhere than the first are left for another call. */
XStatus party_fetch(Spill *spill, const Party *party, bool ahead) {
    Lodging lodging;
    lodging.pool = spill->pool;
    lodging.count = 0;
    for (size_t i = 0; i < party->count; i++)
        if (needs_fetching(party->members[i]))
            lodging_add(&lodging, party->members[i]);
    if (lodging.count == 0)
        return XM_OK;
    ledger_unlock();
    XStatus status = lodging_take(&lodging, ahead);
    ledger_lock();
    TRY(status);

    const XMem *from = lodging.members[0]->away ? source_pool(lodging.members[0]) : spill->to;
    Trip trip;
    trip_begin(&trip, spill->pool, from);
    fence_add(&trip.after, lodging.earlier);
    Hold sources[MOST_IN_A_PARTY];
    for (size_t i = 0; i < lodging.count; i++) {
        Residence *residence = lodging.members[i];
        sources[i].buffer = NULL;
        if (!needs_fetching(residence) || source_pool(residence) != from)
            continue;
        Place source = place_at_hand(residence->stash);
        residence->moving = true;
        sources[i] = buffer_hold(source.buffer, XM_READ, &trip.after);
        transfer_add(&trip.transfer,
                     (Piece){block_address(lodging.blocks[i]), place_address(source), lodging.bytes[i]}, 0);
    }
    status = trip_start(&trip);
    for (size_t i = 0; i < lodging.count; i++) {
        if (!sources[i].buffer)
            continue;
        buffer_let_go(sources[i], XM_READ, trip.done);
        lodging.members[i]->moving = false;
        if (status == XM_OK) {
            arrive(spill, lodging.members[i], lodging.blocks[i], trip.done);
            lodging.blocks[i] = NULL;
        }
    }
    end_fetch(spill, &lodging, trip.done);
    return status;
}
