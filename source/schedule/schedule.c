/* Data can be absent between two of its visits, less the time that its copies take. The longest absences are
 * chosen until the load fits, which is Belady's rule. Then each ends as early as the budget allows.
 *
 * The bytes that the visits touch serve as a clock, so nothing has to be timed, and equal passes get equal
 * schedules. */
#include "schedule/schedule.h"

#include <stdlib.h>

#include "base/size.h"
#include "schedule/load.h"

/* The bytes that the computation touches while a copy moves one. */
enum { TICKS_A_BYTE = 16 };

typedef struct {
    Stretch absence;
    uint32_t visit; /* that it follows */
    int64_t bytes;
    uint64_t merit;
    size_t due; /* the end of the absence, in the pass that follows the busiest moment of the next */
} Gap;

typedef struct {
    const Visit *visits;
    size_t count;
    size_t moments;
    int64_t budget;
    int64_t early_budget; /* for what comes before it has to */
    uint64_t pace;        /* the ticks in which the bus moves a byte */
    uint64_t margin;      /* the ticks that an absence leaves for the copy of a byte */
    uint64_t depth;       /* the least ticks that it leaves, if it leaves any */
    uint64_t *clock;      /* at the start of each moment of a pass, and at its end */
    Load load;
    size_t busiest;
    Gap *gaps;
    size_t gap_count;
} Planner;

static void set_clock(Planner *planner) {
    uint64_t *clock = planner->clock;
    for (const Visit *visit = planner->visits; visit < planner->visits + planner->count; visit++)
        clock[visit->moment + 1] += visit->bytes + visit->work;
    for (size_t moment = 0; moment < planner->moments; moment++)
        clock[moment + 1] += clock[moment];
}

/* When a moment of this pass or a later one starts. */
static uint64_t time_of(const Planner *planner, size_t moment) {
    size_t moments = planner->moments;
    return moment / moments * planner->clock[moments] + planner->clock[moment % moments];
}

/* The moment that is under way at a time. */
static size_t moment_at(const Planner *planner, uint64_t time) {
    uint64_t period = planner->clock[planner->moments];
    size_t low = 0;
    for (size_t high = planner->moments - 1; low < high;) {
        size_t middle = (low + high + 1) / 2;
        if (planner->clock[middle] <= time % period)
            low = middle;
        else
            high = middle - 1;
    }
    return time / period * planner->moments + low;
}

static size_t moment_of_next(const Planner *planner, size_t index) {
    const Visit *visit = &planner->visits[index];
    if (visit->next == NO_VISIT)
        return visit->until;
    return planner->visits[visit->next].moment + (visit->next > index ? 0 : planner->moments);
}

static Stretch absence_after(const Planner *planner, size_t index) {
    const Visit *visit = &planner->visits[index];
    uint64_t copy_time = planner->margin > 0 ? max_size(planner->margin * visit->bytes, planner->depth) : 0;
    Stretch absence = {visit->moment + 1U, moment_of_next(planner, index)};
    if (visit->changes)
        absence.begin = moment_at(planner, time_of(planner, absence.begin) + copy_time) + 1;
    uint64_t needed = time_of(planner, absence.end);
    if (visit->next != NO_VISIT)
        absence.end = moment_at(planner, needed - min_size(needed, copy_time));
    return absence;
}

/* Crumbs come last, since each costs a transfer. So do giants where the bus sets the pace, since the room
 * that they arrive in would lie idle for the rest of the pass. Absences of about one length are chosen evenly
 * from the whole pass, so that the bus has work all through it. */
static uint64_t merit_of(const Planner *planner, const Gap *gap) {
    const uint64_t golden_ratio = 0x9e3779b9;
    uint64_t length = time_of(planner, gap->absence.end) - time_of(planner, gap->absence.begin);
    uint64_t sixteenths = length / (planner->clock[planner->moments] / 16 + 1);
    bool is_crumb = gap->bytes < planner->budget / 8192;
    bool is_giant = planner->pace < TICKS_A_BYTE && gap->bytes > planner->budget / 16;
    return (uint64_t) !(is_crumb || is_giant) << 48 | sixteenths << 32 |
           (uint32_t)(planner->gap_count * golden_ratio);
}

static void list_gaps(Planner *planner) {
    for (size_t index = 0; index < planner->count; index++) {
        const Visit *visit = &planner->visits[index];
        Gap gap = {absence_after(planner, index), (uint32_t)index, (int64_t)visit->bytes};
        load_add(&planner->load, (Stretch){visit->since, moment_of_next(planner, index)}, gap.bytes);
        if (gap.absence.begin < gap.absence.end && !visit->locked) {
            gap.merit = merit_of(planner, &gap);
            planner->gaps[planner->gap_count++] = gap;
        }
    }
    int64_t peak = load_peak(&planner->load, (Stretch){0, planner->moments});
    while (load_peak(&planner->load, (Stretch){planner->busiest, planner->busiest + 1}) < peak)
        planner->busiest++;
    /* The more traffic, the more gaps between the blocks, and the less a few more bytes count. They count
     * most where the bus sets the pace. */
    size_t share = planner->pace < TICKS_A_BYTE ? 128 : 64;
    if (peak > planner->budget)
        planner->budget -=
            (int64_t)min_size((size_t)(peak - planner->budget) / share, (size_t)planner->budget / 16);
}

static int by_falling_merit(const void *a, const void *b) {
    return compare_sizes(((const Gap *)b)->merit, ((const Gap *)a)->merit);
}

static int by_due(const void *a, const void *b) {
    const Gap *first = a;
    const Gap *second = b;
    return first->due != second->due ? compare_sizes(first->due, second->due)
                                     : compare_sizes(first->visit, second->visit);
}

/* A later choice can make an earlier one needless, so each is then put to the test, the poorest first. */
static void choose_gaps(Planner *planner) {
    Gap *gaps = planner->gaps;
    qsort(gaps, planner->gap_count, sizeof *gaps, by_falling_merit);
    size_t chosen = 0;
    for (size_t i = 0; i < planner->gap_count; i++) {
        if (load_peak(&planner->load, gaps[i].absence) > planner->budget) {
            load_add(&planner->load, gaps[i].absence, -gaps[i].bytes);
            gaps[chosen++] = gaps[i];
        }
    }
    for (size_t i = chosen; i-- > 0;) {
        if (load_peak(&planner->load, gaps[i].absence) + gaps[i].bytes <= planner->budget) {
            load_add(&planner->load, gaps[i].absence, gaps[i].bytes);
            gaps[i] = gaps[--chosen];
        }
    }
    planner->gap_count = chosen;
}

/* By how many moments the absence can be cut short, if at most by `most`. */
static size_t earliness(const Planner *planner, const Gap *gap, size_t most) {
    size_t least = 0;
    while (least < most) {
        size_t middle = (least + most + 1) / 2;
        Stretch early = {gap->absence.end - middle, gap->absence.end};
        if (load_peak(&planner->load, early) + gap->bytes <= planner->early_budget)
            least = middle;
        else
            most = middle - 1;
    }
    return least;
}

/* The bus takes fetches in turn, so none takes its room before those that are due sooner could have ended.
 * Each moment at which some start costs the computation an event, so they go in bursts. */
static void plan_fetches(Planner *planner, Schedule *schedule) {
    size_t moments = planner->moments;
    size_t opening = moments + planner->busiest + 1;
    Gap *gaps = planner->gaps;
    for (size_t i = 0; i < planner->gap_count; i++)
        gaps[i].due = opening + (gaps[i].absence.end + 2 * moments - opening) % moments;
    qsort(gaps, planner->gap_count, sizeof *gaps, by_due);
    uint64_t bus_is_free = 0;
    uint64_t burst_time = planner->pace * ((uint64_t)planner->budget / 128 + 1);
    for (const Gap *gap = gaps; gap < gaps + planner->gap_count; gap++) {
        schedule->leaves[gap->visit] = true;
        uint32_t next = planner->visits[gap->visit].next;
        if (next == NO_VISIT)
            continue;
        size_t end = gap->absence.end;
        bus_is_free = min_size(bus_is_free, time_of(planner, gap->due));
        size_t in_turn = moment_at(planner, bus_is_free - bus_is_free % burst_time);
        size_t early = earliness(planner, gap, min_size(end - gap->absence.begin - 1, gap->due - in_turn));
        load_add(&planner->load, (Stretch){end - early, end}, gap->bytes);
        bus_is_free =
            max_size(bus_is_free, time_of(planner, gap->due - early)) + planner->pace * (uint64_t)gap->bytes;
        size_t start = end - early - 1;
        schedule->returns[next] = start % moments < planner->visits[next].moment;
        schedule->fetches[schedule->fetch_count++] = (Fetch){
            (uint32_t)(start % moments), next, (uint32_t)(moment_of_next(planner, gap->visit) - start)};
    }
}

static int by_moment(const void *a, const void *b) {
    const Fetch *first = a;
    const Fetch *second = b;
    if (first->moment != second->moment)
        return compare_sizes(first->moment, second->moment);
    return compare_sizes(first->wait, second->wait);
}

/* Chooses afresh, and returns the peak of the load that remains. */
static int64_t choose_with_margin(Planner *planner, size_t budget, uint64_t margin) {
    load_clear(&planner->load);
    planner->budget = (int64_t)budget;
    planner->margin = margin;
    planner->busiest = planner->gap_count = 0;
    list_gaps(planner);
    choose_gaps(planner);
    return load_peak(&planner->load, (Stretch){0, planner->moments});
}

/* A pass that only reads, and far more than the bus can bring meanwhile, waits for the bus all along. Room
 * for a long lead would then only add to the traffic. */
static uint64_t find_pace(const Planner *planner) {
    uint64_t fetched = 0;
    for (const Gap *gap = planner->gaps; gap < planner->gaps + planner->gap_count; gap++) {
        if (planner->visits[gap->visit].changes)
            return TICKS_A_BYTE;
        fetched += (uint64_t)gap->bytes;
    }
    uint64_t pace = planner->clock[planner->moments] / max_size(fetched, 1);
    return fetched > 0 && pace < TICKS_A_BYTE / 4 ? max_size(pace, 1) : TICKS_A_BYTE;
}

/* Where the bus cannot keep up, no absence is long enough to hide its copies. A late copy still beats a miss,
 * so the margins shrink until the load fits, or comes as near to that as it can. */
static void choose(Planner *planner, size_t budget) {
    planner->pace = TICKS_A_BYTE;
    size_t least = max_size(budget, (size_t)choose_with_margin(planner, budget, 0));
    uint64_t margin = planner->pace = find_pace(planner);
    while (choose_with_margin(planner, budget, margin) > (int64_t)least && margin > 0)
        margin /= 2;
    /* Data on its way cannot be compacted, so what comes early leaves some elbow room, unless that would
     * leave the bus idle. */
    planner->early_budget =
        planner->pace < TICKS_A_BYTE ? (int64_t)budget : planner->budget - planner->budget / 64;
}

bool schedule_make(Schedule *schedule, const Visit *visits, size_t count, Budget budget) {
    size_t moments = visits[count - 1].moment + 1U;
    Planner planner = {visits,
                       count,
                       moments,
                       .depth = budget.depth,
                       .clock = calloc(moments + 1, sizeof(uint64_t)),
                       .gaps = calloc(count, sizeof(Gap))};
    *schedule =
        (Schedule){calloc(count, sizeof(bool)), calloc(count, sizeof(bool)), calloc(count, sizeof(Fetch))};
    bool made = load_begin(&planner.load, moments) && planner.clock && planner.gaps && schedule->leaves &&
                schedule->returns && schedule->fetches;
    if (made) {
        set_clock(&planner);
        choose(&planner, budget.bytes);
        plan_fetches(&planner, schedule);
        qsort(schedule->fetches, schedule->fetch_count, sizeof(Fetch), by_moment);
    } else {
        schedule_free(schedule);
    }
    load_end(&planner.load);
    free(planner.clock);
    free(planner.gaps);
    return made;
}

void schedule_free(Schedule *schedule) {
    free(schedule->leaves);
    free(schedule->returns);
    free(schedule->fetches);
    *schedule = (Schedule){0};
}
