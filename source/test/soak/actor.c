#include "test/soak/actor.h"

#include <stdlib.h>

enum { FAULT_ODDS = 8 };

static Action actions[MOST_ACTIONS];
static size_t action_count, all_weights;

void action_register(Action action) {
    if (action_count == MOST_ACTIONS)
        abort();
    actions[action_count++] = action;
    all_weights += action.weight;
}

const Action *actions_all(size_t *count) {
    *count = action_count;
    return actions;
}

/* ---- choosing ---- */

static const Home *chosen_home(const Home *home) {
    if (home_refuses(home))
        calls_excuse(XM_ERR_NO_MEMORY);
    return home;
}

static Item *chosen_item(Item *item) {
    if (item->locked)
        calls_excuse(XM_ERR_IN_USE);
    (void)chosen_home(item->home);
    return item;
}

const Home *any_home(const Actor *actor, size_t room) {
    for (;;) {
        const Home *home =
            random_below(2) == 0 ? actor->world->favourite : &actor->world->homes[random_below(HOMES)];
        if (room <= home->largest)
            return chosen_home(home);
    }
}

/* The latest items are the likeliest to have work pending. */
Item *any_item(const Actor *actor) {
    size_t among = random_below(2) == 0 ? min_size(actor->item_count, 4) : actor->item_count;
    return chosen_item(actor->items[actor->item_count - 1 - random_below(among)]);
}

View *any_view(const Actor *actor) {
    Item *item = any_item(actor);
    return &item->views[random_below(item->view_count)];
}

const View *any_target(const Actor *actor) {
    if (random_below(actor->world->band_odds) != 0)
        return any_view(actor);
    calls_excuse(XM_ERR_IN_USE); /* other threads may have locked both their bands and a clone */
    return chosen_item(actor->band)->views;
}

const View *any_source(const Actor *actor) {
    if (random_below(6) != 0)
        return any_target(actor);
    return chosen_item(actor->world->common[random_below(COMMON_ITEMS)])->views;
}

bool actor_take(Actor *actor, Item *item) {
    if (item)
        actor->items[actor->item_count++] = item;
    return item != NULL;
}

void actor_part_with(Actor *actor, const Item *item) {
    size_t kept = 0;
    for (size_t i = 0; i < actor->item_count; i++)
        if (actor->items[i] != item)
            actor->items[kept++] = actor->items[i];
    actor->item_count = kept;
}

/* ---- running ---- */

/* A read waits, and would hide that freed memory is reused too soon. So some items go unread. */
static void discard(Actor *actor, Item *item) {
    actor_part_with(actor, item);
    if (random_below(4) != 0)
        item_check(item);
    item_free(item);
}

static void make_ready(Actor *actor) {
    test_context("making room for the next action");
    calls_drop_excuses();
    if (actor->item_count == MOST_ITEMS)
        discard(actor, actor->items[random_below(MOST_ITEMS)]);
    while (actor->item_count == 0)
        actor_take(actor, item_make_dense(&actor->world->homes[random_below(ROOMY_HOMES)], KIB));
}

static size_t any_action(void) {
    size_t action = 0;
    for (size_t ticket = random_below(all_weights); ticket >= actions[action].weight; action++)
        ticket -= actions[action].weight;
    return action;
}

static void act(Actor *actor, size_t action) {
    if (!(actions[action].backends & test_backend()))
        return;
    test_context("%s, after %zu calls of this thread in its round", actions[action].name, calls_so_far());
    XScope scope = xm_scope_begin();
    actor->tally->successes[action] += actions[action].run(actor);
    xm_scope_end(scope);
}

static void give_up_all(Actor *actor) {
    test_context("the end of a thread's round");
    calls_drop_excuses();
    loop_end(&actor->loop);
    while (actor->item_count > 0) {
        Item *item = actor->items[--actor->item_count];
        item_check(item);
        item_free(item);
    }
    for (size_t i = 0; i < MOST_RAW; i++)
        while (actor->raw[i].address)
            raw_block_free(&actor->raw[i]);
    for (size_t i = 0; i < OWN_STREAMS; i++)
        while (actor->streams[i].stream)
            own_stream_free(actor, &actor->streams[i]);
}

void actor_run(Actor *actor, size_t calls) {
    calls_begin(FAULT_ODDS);
    test_context("the start of a thread's round");
    loop_begin(&actor->loop);
    while (calls_so_far() < calls) {
        make_ready(actor);
        act(actor, any_action());
    }
    give_up_all(actor);
    calls_end(&actor->tally->calls);
}
