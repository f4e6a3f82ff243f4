/* Finding room for a request that the arena has refused. */
#include "base/clock.h"
#include "base/thread.h"
#include "spill/borrowers.h"
#include "spill/private.h"

bool (*_Atomic await_borrower)(const XMem *pool);

typedef struct {
    XMem *pool;
    Request request;
    Purpose purpose;
    Turn *turn;
    bool was_refused;  /* a moment ago, so the round begins with the remedies */
    Counters counters; /* as the round began */
    size_t repeats;    /* of compact_fully; other threads can undo it as fast as it goes */
    bool again;        /* the last remedy helped, and could help more */
} Search;

static size_t size_of(const Search *search) {
    return pool_round(search->pool, search->request.bytes);
}

/* ---- the remedies: each gives XM_OK if the request is worth another try, and else XM_ERR_NO_MEMORY ---- */

static XStatus evict_ready(Search *search) {
    return spill_evict(search->pool->spill, EVICT_READY);
}

static XStatus evict_scheduled(Search *search) {
    return spill_evict(search->pool->spill, EVICT_SCHEDULED);
}

static XStatus evict_any(Search *search) {
    return spill_evict(search->pool->spill, EVICT_ANY);
}

static XStatus compact_promptly(Search *search) {
    return compact_for(search->pool, size_of(search), true);
}

static XStatus compact_a_little(Search *search) {
    return compact_for(search->pool, size_of(search), false);
}

static XStatus wait_for_frees(Search *search) {
    Arena *arena = search->pool->arena;
    return arena_counters(arena).pending_bytes > 0 ? arena_wait_for_frees(arena) : XM_ERR_NO_MEMORY;
}

static XStatus allow_remapping(Search *search) {
    search->request.remap = true;
    return arena_wait_for_frees(search->pool->arena);
}

/* Each round can free the memory that the next one needs to move into. A segment whose tensors fit nowhere
 * else can still trade its gap for a new segment of just their size. */
static XStatus compact_fully(Search *search) {
    XMem *pool = search->pool;
    if (pool->traits.page && search->counters.live_blocks > search->counters.raw_blocks)
        arena_shed(pool->arena);
    Compacted result;
    TRY(compact_all(pool, &result));
    if (!result.moved && result.homeless_bytes > 0) {
        TRY(arena_add_segment(pool->arena, result.homeless_bytes));
        TRY(compact_all(pool, &result));
    }
    search->again = result.moved && search->repeats++ < 1000;
    return result.moved ? arena_wait_for_frees(pool->arena) : XM_OK;
}

/* A pool with an allocator is passed over if the request comes from an allocator, which may be its own. */
static bool is_neighbour(XMem *pool, const XMem *needy) {
    const XMemOptions *options = pool_options(pool);
    return pool != needy && pool_device(pool) == pool_device(needy) &&
           !((options->source || options->placement) && arena_is_calling_user());
}

static void trim_neighbour(XMem *pool, void *needy) {
    if (is_neighbour(pool, needy))
        (void)pool_trim(pool);
}

static void compact_and_trim_neighbour(XMem *pool, void *needy) {
    if (is_neighbour(pool, needy))
        (void)pool_compact(pool);
    trim_neighbour(pool, needy);
}

/* Other pools' memory is no help to one that has met its own limit. */
static bool neighbours_could_help(const Search *search) {
    XMem *pool = search->pool;
    return !pool_options(pool)->limit ||
           arena_counters(pool->arena).reserved_bytes + size_of(search) <= pool->traits.limit;
}

static XStatus trim_neighbours(Search *search) {
    if (!neighbours_could_help(search))
        return XM_ERR_NO_MEMORY;
    registry_visit(trim_neighbour, search->pool);
    return XM_OK;
}

static XStatus trim_everything(Search *search) {
    TRY(pool_trim(search->pool));
    if (neighbours_could_help(search))
        registry_visit(compact_and_trim_neighbour, search->pool);
    return XM_OK;
}

/* ---- their order ---- */

/* What must be so for a remedy to be tried. */
enum {
    SPILLS = 1,
    URGENT = 2,  /* it is no prefetch */
    FITS = 4,    /* the live bytes leave enough of the limit */
    OWN = 8,     /* the pool places its blocks itself */
    SPARSE = 16, /* evicting costs more than a search of all blocks */
    REMAPS = 32, /* what follows would remap pages, or search a crowd */
};

/* From the cheapest on. Moving a byte within a GPU costs a fortieth of sending it over the bus, and evicting
 * data whose copy is under way holds the computation up. Every eviction starts the round again. */
static const struct {
    XStatus (*apply)(Search *search);
    unsigned needs;
} REMEDIES[] = {
    {evict_ready, SPILLS},
    {compact_promptly, SPILLS | FITS | OWN | SPARSE},
    {evict_scheduled, SPILLS},
    {wait_for_frees, URGENT | FITS | OWN | SPARSE},
    {trim_neighbours, URGENT | FITS | OWN | SPARSE},
    {compact_a_little, URGENT | FITS | OWN | SPARSE},
    {evict_any, SPILLS | URGENT | REMAPS},
    {allow_remapping, URGENT | FITS | OWN},
    {compact_fully, URGENT | FITS | OWN},
    {trim_everything, URGENT | FITS},
    {evict_any, SPILLS | URGENT},
};

/* So many small blocks that evicting some costs less than a search of all. */
static bool is_crowded(const Counters *counters) {
    return counters->live_blocks > 4096 && counters->live_bytes / counters->live_blocks <= 16 * KIB;
}

/* In a crowd, compaction pays only for a large request that cannot wait. */
static unsigned circumstances(const Search *search) {
    const XMem *pool = search->pool;
    Counters now = arena_counters(pool->arena);
    bool urgent = search->purpose != FOR_PREFETCH;
    bool crowd = pool->spill && is_crowded(&now) &&
                 (!urgent || search->request.bytes / 4 <= now.live_bytes / now.live_blocks);
    return (pool->spill ? SPILLS : 0U) | (urgent ? URGENT : 0U) |
           (now.live_bytes + size_of(search) <= pool->traits.limit ? FITS : 0U) |
           (pool_options(pool)->placement ? 0U : OWN) | (crowd ? 0U : SPARSE) |
           (crowd || pool->traits.page ? REMAPS : 0U);
}

/* Data on its way cannot be compacted, so it keeps together, apart from what the computation takes. */
static XStatus try_arena(Search *search, Block **block) {
    XMem *pool = search->pool;
    search->request.high = search->purpose == FOR_PREFETCH && !is_crowded(&search->counters);
    TRY(arena_take(pool->arena, &search->request, block));
    ASSERT(*block);
    XStatus status =
        pool->spill && search->purpose == FOR_NEW_DATA ? spill_honour_reservations(pool->spill) : XM_OK;
    if (status != XM_OK && search->request.raw)
        (void)arena_give_raw(pool->arena, block_address(*block), (*block)->tag, search->request.stream);
    else if (status != XM_OK)
        arena_give(pool->arena, block, 1, (*block)->tag);
    return status;
}

/* One round. It ends with a block, or with none but XM_OK after an eviction. */
static XStatus try_remedies(Search *search, Block **block) {
    search->counters = arena_counters(search->pool->arena);
    search->request.remap = false;
    XStatus status = search->was_refused ? XM_ERR_NO_MEMORY : try_arena(search, block);
    search->was_refused = false;
    for (size_t next = 0; status == XM_ERR_NO_MEMORY && next < COUNT_OF(REMEDIES); next += !search->again) {
        search->again = false;
        if (REMEDIES[next].needs & ~circumstances(search))
            continue;
        status = REMEDIES[next].apply(search);
        bool evicts = !(REMEDIES[next].needs & FITS);
        if (status == XM_OK && !evicts)
            status = try_arena(search, block);
        else if (status == XM_OK)
            *block = NULL;
    }
    return status;
}

/* The rounds that this thread is in: evicting begins one in the tier below. */
static _Thread_local unsigned open_rounds;

bool room_is_in_round(void) {
    return open_rounds > 0;
}

/* Other threads' calls and locks end soon, unless those threads are waiting for room as well. XM_OK to try
 * again, or XM_ERR_IN_USE for a caller that should first let go of what it holds: one with a turn, a
 * prefetch, or the round of the tier above. */
static XStatus wait_for_others(const Search *search, uint64_t *since) {
    uint64_t now = nanoseconds_now();
    *since = *since ? *since : now;
    uint64_t *first = search->turn ? &search->turn->waiting_since : since;
    *first = *first ? *first : now;
    if (now - *first > 10 * NANOSECONDS_A_SECOND)
        return fail(XM_ERR_NO_MEMORY, "%s", noted_cause()->text);
    bool gives_way = search->turn || search->purpose == FOR_PREFETCH ||
                     (search->purpose == FOR_BACKING && open_rounds > 0);
    if (gives_way && now - *since > NANOSECONDS_A_SECOND / 100)
        return XM_ERR_IN_USE;
    nap();
    return XM_OK;
}

/* A round lets other threads in, so its refusal holds only if no block came or went meanwhile. */
static bool is_outdated(const Search *search) {
    Counters now = arena_counters(search->pool->arena);
    return search->pool->spill && search->purpose != FOR_PREFETCH &&
           (now.live_blocks != search->counters.live_blocks ||
            now.freed_blocks != search->counters.freed_blocks);
}

static XStatus try_rounds(Search *search, Block **block) {
    uint64_t waiting_since = 0;
    size_t doubts_left = 32; /* a request that can never fit must not wait for a busy pool to fall still */
    for (;;) {
        open_rounds++;
        XStatus status = try_remedies(search, block);
        open_rounds--;
        if (status == XM_ERR_IN_USE ||
            (status == XM_ERR_NO_MEMORY && is_outdated(search) && doubts_left-- > 0))
            TRY(wait_for_others(search, &waiting_since));
        else if (status != XM_OK || *block)
            return status;
    }
}

/* ---- the user's callback ---- */

/* Returns whether to try again. */
static bool call_for_relief(XMem *pool, size_t bytes) {
    static _Thread_local bool in_callback;
    buffers_lock(pool);
    XPressureCallback *callback = in_callback ? NULL : pool->pressure.callback;
    void *payload = pool->pressure.payload;
    buffers_unlock(pool);
    if (!callback)
        return false;
    Cause cause = *noted_cause();
    in_callback = true;
    bool freed = callback(payload, pool, bytes);
    in_callback = false;
    adopt_cause(&cause);
    return freed;
}

static bool crosses_threshold(XMem *pool, size_t size) {
    double before = 0;
    double after = 0;
    bool foretold = arena_pressure(pool->arena, size, &after) && arena_pressure(pool->arena, 0, &before);
    buffers_lock(pool);
    bool was_above = foretold ? before > pool->pressure.threshold : pool->pressure.above;
    bool is_above = pool->pressure.above = after > pool->pressure.threshold;
    buffers_unlock(pool);
    return is_above && !was_above;
}

static XStatus fail_request(XMem *pool, size_t bytes) {
    Counters counters = arena_counters(pool->arena);
    size_t limit = pool_options(pool)->limit;
    return fail(
        XM_ERR_NO_MEMORY,
        "no room for %zu bytes in a pool on %s with %zu live, %zu reserved, a limit of %zu%s and a largest "
        "free range of %zu: %s",
        bytes, pool->traits.on_disk ? "disk" : device_name(pool_device(pool)).text, counters.live_bytes,
        counters.reserved_bytes, limit ? limit : pool->traits.limit, limit ? "" : " (the device's capacity)",
        arena_largest_free(pool->arena), noted_cause()->text);
}

static XStatus search_room(Search *search, Block **block) {
    XMem *pool = search->pool;
    size_t bytes = search->request.bytes;
    TRY(pool_check_present(pool));
    if (bytes > pool->traits.limit) {
        note_cause(XM_ERR_NO_MEMORY, "the pool can never hold more than %zu", pool->traits.limit);
        return fail_request(pool, bytes);
    }
    if (search->purpose == FOR_PREFETCH)
        return try_rounds(search, block);
    if (pool->pressure.callback && crosses_threshold(pool, size_of(search)))
        (void)call_for_relief(pool, bytes);
    XStatus status = XM_OK;
    do
        status = try_rounds(search, block);
    while (status == XM_ERR_NO_MEMORY &&
           ((!pool->spill && borrower_has_left(pool)) || call_for_relief(pool, bytes)));
    return status == XM_ERR_NO_MEMORY ? fail_request(pool, bytes) : status;
}

/* ---- requests ---- */

static inline XStatus take(XMem *pool, const Request *request, Purpose purpose, Turn *turn, Block **block) {
    *block = NULL;
    if (request->bytes == 0)
        return XM_OK;
    bool is_simple = !pool->spill && !pool->pressure.callback && !pool->traits.lost &&
                     request->bytes <= pool->traits.limit;
    XStatus status = is_simple ? arena_take(pool->arena, request, block) : XM_ERR_NO_MEMORY;
    if (status == XM_ERR_NO_MEMORY)
        status = search_room(&(Search){pool, *request, purpose, turn, is_simple}, block);
    if (status != XM_OK)
        *block = NULL;
    return status;
}

XStatus room_take(XMem *pool, const Request *request, Block **block) {
    return take(pool, request, FOR_NEW_DATA, NULL, block);
}

/* A placement is told the exact size of a lone part. */
static size_t bytes_to_ask_for(const Move *move) {
    for (const Part *part = move->parts; move->block_parts == 1; part++)
        if (part_needs_block(part))
            return part->bytes;
    return move->block_bytes;
}

XStatus room_allocate_for(Move *move, Purpose purpose, Turn *turn) {
    if (move->block_bytes == SIZE_MAX)
        return fail(XM_ERR_NO_MEMORY, "the size of %zu tensors together overflows 64 bits",
                    move->block_parts);
    XStream *stream = move->leg_count > 0 ? move_stream(move, 0) : stream_current(pool_device(move->pool));
    bool beside = move->beside && purpose == FOR_NEW_DATA;
    Request request = {bytes_to_ask_for(move), move->element_bytes, beside ? NULL : stream, beside};
    TRY(take(move->pool, &request, purpose, turn, &move->whole));
    move->start = block_address(move->whole);
    move->earlier = move->whole ? move->whole->tag : 0;
    return XM_OK;
}

XStatus room_allocate(Move *move, Turn *turn) {
    return room_allocate_for(move, FOR_NEW_DATA, turn);
}
