#include "core/path/trial.h"

#include <math.h>

#include "base/size.h"
#include "core/path/anneal.h"
#include "core/path/dissect.h"
#include "core/path/greedy.h"
#include "core/path/optimal.h"
#include "core/path/slice.h"

enum { SWEEPS_OF_A_STAGE = 64, FEWEST_STAGES = 6, TRADES_OF_A_STAGE = 2, FEWEST_WORDS = 4 };

typedef struct {
    Trial *trial;
    const Terms *terms;
    Random random;
    Tree tree;
    Window window;
    Slicer slicer;
} Attempt;

static bool relabel(Attempt *attempt) {
    if (!tree_label(&attempt->tree))
        return false;
    tree_measure(&attempt->tree);
    attempt->trial->work += 3 * pass_work(&attempt->tree);
    return true;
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
           (size_t)(terms->graph->operand_count - 1) * sizeof(PathStep));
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

static void reslice(Attempt *attempt) {
    slice_to_fit(&attempt->slicer, 0.5);
    for (int i = 0; i < TRADES_OF_A_STAGE && attempt->tree.order.slicing.count > 0; i++)
        slice_differently(&attempt->slicer);
}

/* The inverse of the temperature rises evenly, and the last stage only descends. At 1 a tree forgets most of
 * its shape. Networks differ in what suits them, so each trial draws its own schedule. */
static bool cool(Attempt *attempt) {
    const int32_t sweeps = attempt->terms->sweeps;
    const int32_t stages = (int32_t)max_size((size_t)sweeps / SWEEPS_OF_A_STAGE, FEWEST_STAGES);
    const bool is_heir = attempt->trial->parent != NULL;
    const double warmest = is_heir ? draw_between(&attempt->random, 1.5, 6) : 1;
    const double coldest = draw_between(&attempt->random, 6, 18);
    const double first_sliced = is_heir ? 0 : draw_between(&attempt->random, 0, 0.3) * stages;
    Climate climate = {.traffic_weight = attempt->terms->traffic_weight};
    for (int32_t stage = 0;; stage++) {
        if (stage >= first_sliced)
            reslice(attempt);
        keep_if_better(attempt);
        if (stage == stages)
            return true;
        const double progress = stage / (stages - 1.0);
        climate_set_temperature(&climate, progress < 1 ? 1 / (warmest + (coldest - warmest) * progress) : 0);
        if (!anneal_tree(attempt, &climate, sweeps / stages))
            return false;
    }
}

void trial_carry_out(Trial *trial) {
    Attempt attempt = {trial, trial->terms, {trial->seed}};
    Arrays arrays = {0};
    trial->best.figures = (Figures){.crowding = INFINITY};
    trial->greedy_start = INFINITY;
    trial->work = 5000;
    trial->lacks_memory = !tree_begin(&attempt.tree, trial->terms->graph, &arrays) ||
                          !window_begin(&attempt.window, &attempt.tree, &arrays) ||
                          !slicer_begin(&attempt.slicer, &attempt.tree, &attempt.random, &arrays);
    attempt.tree.most_legs = trial->terms->most_legs;
    attempt.slicer.traffic_weight = trial->terms->traffic_weight;
    if (!trial->lacks_memory && !(start(&attempt) && cool(&attempt)))
        trial->lacks_memory = attempt.tree.leg_count <= attempt.tree.most_legs;
    trial->work += attempt.slicer.work;
    tree_end(&attempt.tree);
    arrays_free(&arrays);
}

bool polish(Tree *tree, int32_t given, int32_t leaves, double traffic_weight) {
    const Extent extent = {tree->graph->operand_count + given, leaves - 1, WINDOW_MOST_WORDS};
    Arrays arrays = {0};
    Window window;
    bool has_memory = window_begin(&window, tree, &arrays);
    if (has_memory)
        window_rewind(&window);
    while (has_memory && window_next(&window, extent))
        has_memory = arrange_optimally(&window, traffic_weight);
    arrays_free(&arrays);
    if (!has_memory)
        return false;
    tree_sort(tree, given);
    if (!tree_label(tree))
        return false;
    tree_measure(tree);
    return true;
}
