#include "core/path/trial.h"

#include <math.h>

#include "base/size.h"
#include "core/path/anneal.h"
#include "core/path/dissect.h"
#include "core/path/greedy.h"
#include "core/path/slice.h"

enum { MOST_SWEEPS_OF_A_STAGE = 64, FEWEST_STAGES = 6, TRADES_OF_A_STAGE = 2, FEWEST_WORDS = 4 };

static const double WORK_OF_A_ROTATION = 20;

typedef struct {
    Trial *trial;
    const Terms *terms;
    Random random;
    Tree tree;
    Window window;
    Slicer slicer;
} Attempt;

static bool relabel(Attempt *attempt) {
    attempt->trial->work += 3 * pass_work(&attempt->tree);
    return tree_refresh(&attempt->tree);
}

static void keep_if_better(Attempt *attempt) {
    if (is_better(&attempt->tree.order.figures, &attempt->trial->best.figures,
                  attempt->terms->traffic_weight))
        order_copy(&attempt->trial->best, &attempt->tree.order, attempt->terms->graph);
}

static bool start_greedily(Attempt *attempt) {
    Greed greed = {rough_exp2(draw_between(&attempt->random, -2, 1))};
    greed.noise = draw_between(&attempt->random, 0, 1);
    if (!greedy_steps(attempt->terms->graph, greed, &attempt->random, attempt->tree.order.steps,
                      attempt->terms->given, &attempt->trial->work) ||
        !relabel(attempt))
        return false;
    attempt->trial->greedy_start = attempt->tree.order.figures.multiply_adds;
    return true;
}

static bool start(Attempt *attempt) {
    enum { GREEDY = -1, ALL_THE_WAY = 64 };
    static const int32_t depths[] = {1, GREEDY, 0, ALL_THE_WAY, 1, GREEDY, 2, 1};
    const Terms *terms = attempt->terms;
    if (attempt->trial->parent) {
        order_copy(&attempt->tree.order, attempt->trial->parent, terms->graph);
        return relabel(attempt);
    }
    memcpy(attempt->tree.order.steps, terms->first_steps,
           (size_t)(terms->graph->operand_count - 1) * sizeof(XEinsumStep));
    const int32_t depth = depths[attempt->trial->number % COUNT_OF(depths)];
    if (depth == GREEDY)
        return start_greedily(attempt);
    const Dissection dissection = {depth, draw_between(&attempt->random, 0.2, 0.48)};
    return relabel(attempt) &&
           dissect(&attempt->tree, terms->given, dissection, &attempt->random, &attempt->trial->work) &&
           relabel(attempt);
}

static bool anneal_tree(Attempt *attempt, const Climate *climate, int32_t sweeps) {
    /* The windows' edges cannot rotate, so they fall elsewhere each time. */
    Extent extent = {attempt->terms->graph->operand_count + attempt->terms->given};
    extent.most_steps = WINDOW_MOST_STEPS - draw_below(&attempt->random, WINDOW_MOST_STEPS / 2);
    extent.words = FEWEST_WORDS + draw_below(&attempt->random, 2);
    for (window_rewind(&attempt->window); window_next(&attempt->window, extent);)
        attempt->trial->work += anneal(&attempt->window, climate, sweeps, &attempt->random);
    tree_sort(&attempt->tree, attempt->terms->given);
    return relabel(attempt);
}

/* Slicing gets what it must have, and improvements while they take no more work than the rest. */
static void reslice(Attempt *attempt, bool is_last) {
    Slicer *slicer = &attempt->slicer;
    slice_enough(slicer, 0.5);
    if (is_last || slicer->work < attempt->trial->work)
        slice_no_more_than_needed(slicer);
    for (int i = 0; i < TRADES_OF_A_STAGE; i++)
        if (attempt->tree.order.slicing.count > 0 && slicer->work < attempt->trial->work)
            slice_differently(slicer);
}

/* The inverse of the temperature rises evenly with the work, and the last stage only descends. At 1 a tree
 * forgets most of its shape. Networks differ in what suits them, so each trial draws its own schedule. */
static bool cool(Attempt *attempt) {
    const Terms *terms = attempt->terms;
    const double all_sweeps = terms->work / (WORK_OF_A_ROTATION * terms->graph->operand_count);
    const int32_t sweeps = (int32_t)lesser(all_sweeps / FEWEST_STAGES, MOST_SWEEPS_OF_A_STAGE);
    const bool is_heir = attempt->trial->parent != NULL;
    const double warmest = is_heir ? draw_between(&attempt->random, 1.5, 6) : 1;
    const double coldest = draw_between(&attempt->random, 6, 18);
    const double first_sliced = is_heir ? 0 : draw_between(&attempt->random, 0, 0.3);
    const double begun = attempt->trial->work;
    Climate climate = {.traffic_weight = terms->traffic_weight};
    for (double progress = 0; progress < 1;) {
        progress = (attempt->trial->work + attempt->slicer.work - begun) / terms->work;
        if (progress >= first_sliced)
            reslice(attempt, false);
        keep_if_better(attempt);
        climate_set_temperature(&climate, progress < 1 ? 1 / (warmest + (coldest - warmest) * progress) : 0);
        if (!anneal_tree(attempt, &climate, sweeps))
            return false;
    }
    reslice(attempt, true);
    keep_if_better(attempt);
    return true;
}

void trial_carry_out(Trial *trial) {
    Attempt attempt = {trial, trial->terms, {trial->seed}};
    Arrays arrays = {0};
    trial->best.figures = (Figures){.crowding = INFINITY};
    trial->greedy_start = INFINITY;
    trial->work = 0;
    trial->lacks_memory =
        !tree_begin(&attempt.tree, trial->terms->graph, &arrays) ||
        !window_begin(&attempt.window, &attempt.tree, &arrays) ||
        !slicer_begin(&attempt.slicer, &attempt.tree, trial->terms->traffic_weight, &attempt.random, &arrays);
    attempt.tree.most_legs = trial->terms->most_legs;
    if (!trial->lacks_memory && !(start(&attempt) && cool(&attempt)))
        trial->lacks_memory = attempt.tree.leg_count <= attempt.tree.most_legs;
    trial->work += attempt.slicer.work;
    tree_end(&attempt.tree);
    arrays_free(&arrays);
}
