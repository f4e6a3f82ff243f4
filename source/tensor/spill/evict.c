/* Making room in a pool: choosing whose data goes, and taking their blocks. */
#include "tensor/spill/record.h"

static bool is_idle(const Residence *residence) {
    const Buffer *buffer = residence->buffer;
    return buffer->block && buffer->holds == 0 && buffer->locks == 0;
}

/* ---- choosing: each adds to the party until that is full, and then returns false ---- */

static bool offer(Party *party, Residence *residence) {
    return !is_idle(residence) || party_add(party, residence);
}

static bool offer_all(Party *party, Ring *ring) {
    FOR_EACH_RESIDENCE(residence, ring) {
        if (!offer(party, residence))
            return false;
    }
    return true;
}

/* Those that the stream would not have to wait for. Their copies end in order, so a long search is futile. */
static void choose_ready(Spill *spill, Party *party, const XStream *stream) {
    size_t unready = 0;
    FOR_EACH_RESIDENCE(residence, &spill->leaving) {
        const Buffer *buffer = residence->buffer;
        bool ready = residence->saved && fence_is_behind(stream, &buffer->reads) &&
                     fence_is_behind(stream, &buffer->writes);
        if (ready ? !offer(party, residence) : ++unready > 64)
            return;
    }
}

/* The schedule counts on the room of data that the last pass did not use, which is the oldest. */
static void choose_disused(Spill *spill, Party *party) {
    FOR_EACH_RESIDENCE(residence, &spill->staying) {
        if (residence->track.pass + 1 >= spill->pass || !offer(party, residence))
            return;
    }
}

static bool offer_latest_needed(const Forecast *forecast, Party *party) {
    for (size_t ahead = forecast->count; ahead-- > 0;) {
        Residence *residence = forecast->expected[(forecast->cursor + ahead) % forecast->count];
        if (residence && !offer(party, residence))
            return false;
    }
    return true;
}

static void choose(Spill *spill, Eviction whom, Party *party, const XStream *stream) {
    if (whom == EVICT_READY) {
        choose_ready(spill, party, stream);
    } else if (whom == EVICT_SCHEDULED) {
        if (offer_all(party, &spill->leaving) && offer_all(party, &spill->due) && party->count == 0 &&
            spill->forecast.count > 0)
            choose_disused(spill, party);
    } else if (!forecast_holds(&spill->forecast) || offer_latest_needed(&spill->forecast, party)) {
        (void)(offer_all(party, &spill->leaving) && offer_all(party, &spill->staying));
    }
}

/* ---- evicting ---- */

/* May unlock. A member that another thread takes up meanwhile stays. */
static XStatus vacate(Spill *spill, const Party *party, XStream *stream) {
    uint32_t versions[MOST_IN_A_PARTY];
    Fence pending = {0};
    for (size_t i = 0; i < party->count; i++) {
        const Buffer *buffer = party->members[i]->buffer;
        fence_join(&pending, &buffer->writes);
        fence_join(&pending, &buffer->reads);
        versions[i] = buffer->version;
    }
    ledger_unlock();
    XStatus status = pool_wait(spill->pool, stream, &pending);
    ledger_lock();
    TRY(status);

    Block *blocks[MOST_IN_A_PARTY];
    size_t count = 0;
    for (size_t i = 0; i < party->count; i++) {
        Residence *residence = party->members[i];
        Buffer *buffer = residence->buffer;
        if (!residence->saved || buffer->version != versions[i] || buffer->holds > 1 || buffer->locks > 0)
            continue;
        block_set_owner(buffer->block, NULL);
        blocks[count++] = buffer->block;
        buffer_relocate(buffer, NULL, 0);
        residence->away = true;
        residence_list(residence, &spill->away);
        spill->away_bytes += room_of(residence);
    }
    ledger_unlock();
    pool_count_empty(spill->pool, count);
    pool_give(spill->pool, blocks, count, stream_now(stream));
    ledger_lock();
    return XM_OK;
}

static XStatus evict_party(Spill *spill, const Party *party) {
    TRY(party_save(spill, party));
    return vacate(spill, party, stream_current(pool_device(spill->pool)));
}

XStatus residence_evict(Residence *residence) {
    Party party;
    party_begin(&party);
    (void)offer(&party, residence);
    XStatus status = party.count > 0 ? evict_party(spill_of(residence), &party) : XM_OK;
    party_disband(&party);
    return status;
}

/* The blocks that no wait would free: those that are locked, or that this thread's call is using. */
static size_t count_fixed(const Ring *ring) {
    size_t count = 0;
    FOR_EACH_RESIDENCE(residence, ring) {
        const Buffer *buffer = residence->buffer;
        count += buffer->block && (buffer->locks > 0 || residence_is_held_by_caller(residence));
    }
    return count;
}

static XStatus explain_refusal(const Spill *spill, size_t tensor_blocks) {
    if (count_fixed(&spill->staying) + count_fixed(&spill->due) + count_fixed(&spill->leaving) <
        tensor_blocks)
        return fail(XM_ERR_IN_USE, "other calls are using all the data that could be spilled");
    return fail(XM_ERR_NO_MEMORY,
                "the call's own operands cannot fit beside what is locked or raw, and all else "
                "has been spilled");
}

XStatus spill_evict(Spill *spill, Eviction whom, size_t tensor_blocks) {
    XStream *stream = stream_current(pool_device(spill->pool));
    TRY(stream_check_ready(stream));
    TRY(stream_check_ready(stream_current(pool_device(spill->to))));
    Party party;
    party_begin(&party);
    ledger_lock();
    choose(spill, whom, &party, stream);
    XStatus status = XM_ERR_NO_MEMORY;
    if (party.count > 0)
        status = evict_party(spill, &party);
    else if (whom == EVICT_ANY)
        status = explain_refusal(spill, tensor_blocks);
    party_disband(&party);
    ledger_unlock();
    return status;
}
