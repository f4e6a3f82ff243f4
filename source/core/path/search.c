/* Generations of trials. Some start afresh and the others from the best orders so far, and each generation
 * anneals for longer than the last, until the work is as much as the best order is worth. Nothing depends on
 * which thread runs a trial, or when. */
#include "core/path/search.h"

#include <math.h>

#include "base/workers.h"
#include "core/path/greedy.h"
#include "core/path/optimal.h"
#include "core/path/slice.h"
#include "core/path/trial.h"

enum { FEWEST_TRIALS = 4, MOST_TRIALS = 16, ELITE = 8, FEWEST_SWEEPS = 48, MOST_SWEEPS = 4096 };

enum { FEWEST_POLISHED = 5, MOST_POLISHED = 12, TRADES_OF_A_LABEL = 32 };

/* Work is in about the nanoseconds of one core. Even a cheap network gets the least, for each operand up to a
 * bound, since that is what it takes to beat greedy paths for certain. */
static const double LEAST_WORK_EACH = 5e4;
static const double LEAST_WORK_BOUND = 5e7;
static const double MOST_WORK = 8e9;
static const double FIRST_GENERATION_EACH = 2e4;
static const double WORTH_A_THREAD = 2e5;

/* No search has been seen to shrink a result by more after its first generation. */
static const double MOST_SHRINKING = 0x1p16;

static const double USUAL_SPEED = 1e11;
static const double USUAL_TRAFFIC_WEIGHT = 4;
static const double TIE_BREAKING_WEIGHT = 0x1p-30;

typedef struct {
    const Graph *graph;
    const PathOptions *options;
    Terms terms;
    Random random;
    Order elite[ELITE]; /* the best first */
    int32_t elite_count;
    Trial trials[MOST_TRIALS];
    int32_t trial_count;
    uint32_t fresh_starts;
    double work, work_of_a_sweep; /* so far, and in the latest generation for each trial */
    double best_greedy;           /* multiply-adds */
} Search;

static double traffic_weight(const PathOptions *options) {
    return options->traffic_weight == 0 ? USUAL_TRAFFIC_WEIGHT : greater(options->traffic_weight, 0);
}

/* The work that it is worth to improve on an order. That is little if it is never going to fit. */
static double worth(const Figures *figures, const Graph *graph, const PathOptions *options) {
    const double least = lesser(LEAST_WORK_EACH * graph->operand_count, LEAST_WORK_BOUND);
    const double slices_needed =
        figures->slices * figures->largest / lesser(graph->budget, graph->most_elements);
    const bool slicing_has_failed = figures->slices > 1 && figures->crowding > 2;
    if (slicing_has_failed || slices_needed > graph->most_slices * MOST_SHRINKING)
        return least;
    if (options->effort > 0)
        return 1e9 * options->effort;
    const double speed = options->speed > 0 ? options->speed : USUAL_SPEED;
    return lesser(least + 1e9 * weighted_cost(figures, USUAL_TRAFFIC_WEIGHT) / speed / 2, MOST_WORK);
}

/* ---- generations ---- */

static void run_trials(void *context, size_t begin, size_t end) {
    for (Trial *trial = (Trial *)context + begin; trial < (Trial *)context + end; trial++)
        trial_carry_out(trial);
}

static void swap_orders(Order *a, Order *b) {
    const Order was_a = *a;
    *a = *b;
    *b = was_a;
}

static void sort_elite(Search *search) {
    for (Order *order = search->elite + 1; order < search->elite + search->elite_count; order++)
        for (Order *at = order;
             at > search->elite && is_better(&at->figures, &at[-1].figures, search->terms.traffic_weight);
             at--)
            swap_orders(at, at - 1);
}

static void replace_if_worse(Search *search, Order *order, Trial *trial) {
    if (is_better(&trial->best.figures, &order->figures, search->terms.traffic_weight))
        swap_orders(order, &trial->best);
}

/* An outcome takes its own parent's place, which keeps the elite varied; a fresh one takes the last place. */
static void select_elite(Search *search) {
    for (Trial *trial = search->trials; trial < search->trials + search->trial_count; trial++)
        if (trial->parent)
            replace_if_worse(search, &search->elite[trial->parent - search->elite], trial);
    sort_elite(search);
    for (Trial *trial = search->trials; trial < search->trials + search->trial_count; trial++) {
        if (trial->parent || trial->best.figures.crowding == INFINITY)
            continue;
        if (search->elite_count < ELITE)
            search->elite[search->elite_count++].figures.crowding = INFINITY;
        replace_if_worse(search, &search->elite[search->elite_count - 1], trial);
        sort_elite(search);
    }
}

static bool run_generation(Search *search) {
    const int32_t heirs = search->fresh_starts == 0 ? 0 : search->trial_count * 5 / 8;
    for (int32_t i = 0; i < search->trial_count; i++) {
        Trial *trial = &search->trials[i];
        trial->terms = &search->terms;
        trial->seed = draw_bits(&search->random);
        const double rank = draw_between(&search->random, 0, 1); /* squared, to favour the best */
        trial->parent = i < heirs ? &search->elite[(int32_t)(rank * rank * search->elite_count)] : NULL;
        trial->number = trial->parent ? 0 : search->fresh_starts++;
    }
    const bool is_long = search->work_of_a_sweep * search->terms.sweeps > WORTH_A_THREAD;
    workers_for_some(is_long ? MOST_TRIALS : 1, (size_t)search->trial_count, 1, run_trials, search->trials);
    double work = 0;
    for (const Trial *trial = search->trials; trial < search->trials + search->trial_count; trial++) {
        if (trial->lacks_memory)
            return false;
        work += trial->work;
        search->best_greedy = lesser(search->best_greedy, trial->greedy_start);
    }
    search->work += work;
    search->work_of_a_sweep = work / search->trial_count / search->terms.sweeps;
    select_elite(search);
    return true;
}

static int32_t double_within(int32_t count, int32_t least, double most) {
    return (int32_t)greater(lesser(2.0 * count, most), least);
}

/* Runs generations until about `share` of the work that is worth doing has been done. */
static bool evolve(Search *search, double share) {
    for (;;) {
        const double left =
            share * worth(&search->elite[0].figures, search->graph, search->options) - search->work;
        const double sweeps = left / search->work_of_a_sweep;
        if (sweeps < greater(search->trial_count * search->terms.sweeps / 4.0, FEWEST_TRIALS * FEWEST_SWEEPS))
            return true;
        search->trial_count =
            double_within(search->trial_count, FEWEST_TRIALS, lesser(sweeps / FEWEST_SWEEPS, MOST_TRIALS));
        search->terms.sweeps = double_within(search->terms.sweeps, FEWEST_SWEEPS,
                                             lesser(sweeps / search->trial_count, MOST_SWEEPS));
        if (!run_generation(search))
            return false;
    }
}

/* ---- the whole search ---- */

static bool adopt(Tree *tree, const Order *order) {
    order_copy(&tree->order, order, tree->graph);
    if (!tree_label(tree))
        return false;
    tree_measure(tree);
    return true;
}

static bool polish_best(Search *search, Tree *tree) {
    if (!adopt(tree, &search->elite[0]))
        return false;
    for (int32_t leaves = FEWEST_POLISHED; leaves <= MOST_POLISHED; leaves++) {
        if (optimal_work(leaves) * tree->graph->operand_count / leaves > search->work / 4)
            break;
        if (!polish(tree, search->terms.given, leaves, search->terms.traffic_weight))
            return false;
        if (is_better(&tree->order.figures, &search->elite[0].figures, search->terms.traffic_weight))
            order_copy(&search->elite[0], &tree->order, tree->graph);
    }
    return adopt(tree, &search->elite[0]);
}

/* The search begins without regard to memory, or by default to traffic. That shows what is at stake, whether
 * anything must be sliced, and how many multiply-adds there are to spare. It leaves the best in the tree. */
static bool explore(Search *search, Tree *tree) {
    Graph unbounded = *search->graph;
    unbounded.budget = unbounded.most_elements = INFINITY;
    order_copy(&search->elite[search->elite_count++], &tree->order, search->graph);
    search->elite[0].figures.crowding = 0;
    search->terms.graph = &unbounded;
    bool has_memory = run_generation(search) && evolve(search, 1.0 / 3);
    search->terms.graph = search->graph;
    for (int32_t i = search->elite_count - 1; i >= 0 && has_memory; i--) {
        has_memory = adopt(tree, &search->elite[i]);
        search->elite[i].figures = tree->order.figures;
    }
    return has_memory;
}

/* The most multiply-adds that are sure to beat a long randomized greedy search, to judge by our own greedy
 * starts. There must have been several, and with few operands such a search all but finds the optimum. */
static double safe_multiply_adds(const Search *search) {
    return search->graph->operand_count < 64 || search->fresh_starts < 24 ? 0 : search->best_greedy / 16;
}

/* `plain` gets the best order of the exploration, to fall back on. */
static bool refine(Search *search, Tree *tree, Order *plain) {
    order_copy(plain, &tree->order, search->graph);
    const bool must_slice = !fits(&plain->figures);
    const double safe = safe_multiply_adds(search);
    if (must_slice || safe > 2 * plain->figures.multiply_adds)
        search->terms.traffic_weight = traffic_weight(search->options);
    sort_elite(search);
    if ((must_slice && !run_generation(search)) || !evolve(search, 1) || !polish_best(search, tree))
        return false;
    const bool is_unsafe = tree->order.figures.multiply_adds > greater(safe, plain->figures.multiply_adds);
    return search->options->traffic_weight != 0 || must_slice || !is_unsafe || adopt(tree, plain);
}

static bool search_by_trials(Tree *tree, const PathOptions *options, Terms terms) {
    const int32_t steps = tree->graph->operand_count - 1;
    Search search = {tree->graph,
                     options,
                     terms,
                     {options->seed},
                     .trial_count = FEWEST_TRIALS,
                     .work_of_a_sweep = 20.0 * steps,
                     .best_greedy = tree->order.figures.multiply_adds};
    Arrays arrays = {0};
    Order plain;
    ADD_ARRAY(&arrays, plain.steps, steps);
    for (int i = 0; i < ELITE; i++)
        ADD_ARRAY(&arrays, search.elite[i].steps, steps);
    for (int i = 0; i < MOST_TRIALS; i++)
        ADD_ARRAY(&arrays, search.trials[i].best.steps, steps);
    const bool is_done = !arrays.has_failed && explore(&search, tree) && refine(&search, tree, &plain);
    arrays_free(&arrays);
    return is_done;
}

bool search_steps(Tree *tree, const PathOptions *options) {
    const Graph *graph = tree->graph;
    const int32_t given = (int32_t)options->step_count;
    double work = 0;
    if (!greedy_steps(graph, (Greed){1, 0}, &(Random){0}, tree->order.steps, given, &work) ||
        !tree_label(tree))
        return false;
    tree_measure(tree);
    const bool is_too_many =
        FIRST_GENERATION_EACH * graph->operand_count > greater(MOST_WORK, 1e9 * options->effort);
    if (graph->is_empty || is_too_many || tree->order.figures.multiply_adds >= SATURATED)
        return search_slicing(tree, options);

    const double weight = options->traffic_weight == 0 ? TIE_BREAKING_WEIGHT : traffic_weight(options);
    const int32_t leaves = graph->operand_count - given;
    if (leaves <= OPTIMAL_MOST_LEAVES &&
        optimal_work(leaves) <= 4 * worth(&tree->order.figures, graph, options)) {
        if (!polish(tree, given, leaves, weight))
            return false;
        if (fits(&tree->order.figures))
            return true;
    }
    const size_t most_legs = 4 * tree->leg_count + ((size_t)1 << 21);
    return search_by_trials(tree, options,
                            (Terms){graph, tree->order.steps, given, most_legs, weight, FEWEST_SWEEPS});
}

bool search_slicing(Tree *tree, const PathOptions *options) {
    Random random = {options->seed};
    Arrays arrays = {0};
    Slicer slicer;
    if (slicer_begin(&slicer, tree, &random, &arrays)) {
        const Order *order = &tree->order;
        slicer.traffic_weight = traffic_weight(options);
        slice_to_fit(&slicer, 0);
        for (int32_t i = 0; i < TRADES_OF_A_LABEL * order->slicing.count &&
                            slicer.work < worth(&order->figures, tree->graph, options) / 8;
             i++)
            slice_differently(&slicer);
    }
    arrays_free(&arrays);
    return !arrays.has_failed;
}
