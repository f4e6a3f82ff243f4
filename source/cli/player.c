#include "player.h"

#include "units.h"

static XStatus play(Player *player, const TraceEvent *event) {
    void **address = &player->addresses[event->block];
    if (event->frees)
        return xm_free(player->pool, *address);
    *address = xm_alloc(player->pool, player->trace->blocks[event->block].bytes);
    return *address ? XM_OK : xm_last_status();
}

XStatus player_advance(Player *player, size_t end) {
    XStatus status = XM_OK;
    double start = seconds_now();
    while (player->done < end && (status = play(player, &player->trace->events[player->done])) == XM_OK)
        player->done++;
    player->seconds += seconds_now() - start;
    return status;
}

XStatus player_rewind(Player *player) {
    XStatus status = XM_OK;
    for (size_t i = 0; i < player->trace->block_count && status == XM_OK; i++)
        if (trace_is_live(&player->trace->blocks[i], player->done))
            status = xm_free(player->pool, player->addresses[i]);
    player->done = 0;
    player->seconds = 0;
    return status;
}
