/* A few operands get the optimum. Otherwise generations of trials grow longer until the work, which is in
 * about the nanoseconds of one core, is as much as the best order is worth. */
#include "core/path/search.h"

#include <math.h>

#include "core/path/greedy.h"
#include "core/path/optimal.h"
#include "core/path/population.h"
#include "core/path/slice.h"

enum { FEWEST_TRIALS = 4, FEWEST_POLISHED = 5, MOST_POLISHED = 12, TRADES_OF_A_LABEL = 32 };

/* For each operand. */
static const double SHORTEST_TRIAL = 1e3;
static const double LONGEST_TRIAL = 1e5;
static const double FIRST_GENERATION = 2e4; /* with its fresh starts */
static const double LEAST_WORK = 5e4;       /* which it takes to beat greedy paths, however cheap they are */

/* In all. */
static const double MOST_OF_LEAST_WORK = 5e7;
static const double MOST_WORK = 3e9;

/* More than any search has been seen to shrink a result by after its first generation. */
static const double MOST_SHRINKING = 0x1p16;

static const double USUAL_SPEED = 1e11;
static const double USUAL_TRAFFIC_WEIGHT = 4;
static const double TIE_BREAKING_WEIGHT = 0x1p-30;

typedef struct {
    Tree *tree;
    const PathOptions *options;
    Population population;
    int32_t trial_count; /* in the latest generation */
    Order plain;         /* the best that the exploration found */
} Search;

static double traffic_weight(const PathOptions *options) {
    return options->traffic_weight == 0 ? USUAL_TRAFFIC_WEIGHT : greater(options->traffic_weight, 0);
}

static bool will_never_fit(const Figures *figures, const Graph *graph) {
    if (figures->slices > 1)
        return figures->crowding > 2;
    return figures->largest / lesser(graph->budget, graph->most_elements) >
           graph->most_slices * MOST_SHRINKING;
}

/* The work that it is worth to improve on an order: by default, half of the time that it would take to run.
 */
static double worth(const Figures *figures, const Graph *graph, const PathOptions *options) {
    const double least = lesser(LEAST_WORK * graph->operand_count, MOST_OF_LEAST_WORK);
    if (will_never_fit(figures, graph))
        return least;
    if (options->effort > 0)
        return 1e9 * options->effort;
    const double speed = options->speed > 0 ? options->speed : USUAL_SPEED;
    return lesser(least + 1e9 * weighted_cost(figures, USUAL_TRAFFIC_WEIGHT) / speed / 2, MOST_WORK);
}

/* Runs generations, each of twice as many trials and twice as long ones as far as they go, until about
 * `share` of what is worth doing has been done. */
static bool evolve(Search *search, double share) {
    Population *population = &search->population;
    const Graph *graph = search->tree->graph;
    const double shortest = SHORTEST_TRIAL * graph->operand_count;
    for (;;) {
        const double left =
            share * worth(&population->elite[0].figures, graph, search->options) - population->work;
        const double latest = population->trials[0].work;
        if (left < latest * greater(search->trial_count / 4.0, FEWEST_TRIALS / 2.0))
            return true;
        const double trials = lesser(lesser(2 * search->trial_count, POPULATION_MOST_TRIALS), left / latest);
        search->trial_count = (int32_t)greater(trials, FEWEST_TRIALS);
        const double longest = lesser(2 * population->terms.work, LONGEST_TRIAL * graph->operand_count);
        population->terms.work = greater(lesser(longest, left / search->trial_count), shortest);
        if (!population_breed(population, search->trial_count))
            return false;
    }
}

static bool adopt(Tree *tree, const Order *order) {
    order_copy(&tree->order, order, tree->graph);
    return tree_refresh(tree);
}

/* Leaves the best order in the tree. */
static bool polish_best(Search *search) {
    Tree *tree = search->tree;
    const Terms *terms = &search->population.terms;
    Order *best = &search->population.elite[0];
    if (!adopt(tree, best))
        return false;
    for (int32_t leaves = FEWEST_POLISHED; leaves <= MOST_POLISHED; leaves++) {
        if (optimal_work(leaves) * tree->graph->operand_count / leaves >
            lesser(search->population.work / 4, MOST_OF_LEAST_WORK))
            break;
        if (!arrange_optimally(tree, terms->given, leaves, terms->traffic_weight))
            return false;
        if (is_better(&tree->order.figures, &best->figures, terms->traffic_weight))
            order_copy(best, &tree->order, tree->graph);
    }
    return adopt(tree, best);
}

/* The search begins without regard to memory, or by default to traffic. That shows what is at stake, whether
 * anything must be sliced, and how many multiply-adds there are to spare. */
static bool explore(Search *search) {
    Population *population = &search->population;
    Graph unbounded = *search->tree->graph;
    unbounded.budget = unbounded.most_elements = INFINITY;
    population->terms.graph = &unbounded;
    population->elite[0].figures.crowding = 0;
    bool has_memory = population_breed(population, search->trial_count) && evolve(search, 1.0 / 3);
    population->terms.graph = search->tree->graph;
    for (int32_t i = 0; i < population->elite_count && has_memory; i++) {
        has_memory = adopt(search->tree, &population->elite[i]);
        population->elite[i].figures = search->tree->order.figures;
    }
    order_copy(&search->plain, &population->elite[0], search->tree->graph);
    return has_memory;
}

/* The most multiply-adds that are sure to beat a long randomized greedy search, to judge by our own greedy
 * starts. The fewer they were, the wider the margin. With few operands such a search all but finds the
 * optimum. */
static double safe_multiply_adds(const Population *population) {
    if (population->terms.graph->operand_count < 64 || population->fresh_starts < 12)
        return 0;
    return population->best_greedy / (population->fresh_starts < 24 ? 4096 : 16);
}

static bool refine(Search *search) {
    Population *population = &search->population;
    if (will_never_fit(&search->plain.figures, search->tree->graph))
        return adopt(search->tree, &search->plain) && search_slicing(search->tree, search->options);
    const bool must_slice = !fits(&search->plain.figures);
    const double plain = search->plain.figures.multiply_adds;
    const double safe = safe_multiply_adds(population);
    if (must_slice || safe > 2 * plain)
        population->terms.traffic_weight = traffic_weight(search->options);
    population_sort(population);
    if (must_slice && !population_breed(population, search->trial_count))
        return false;
    if (!evolve(search, 1) || !polish_best(search))
        return false;
    const bool is_unsafe = !must_slice && search->options->traffic_weight == 0 &&
                           search->tree->order.figures.multiply_adds > greater(safe, plain);
    return !is_unsafe || adopt(search->tree, &search->plain);
}

/* The tree has a greedy order. */
static bool search_by_trials(Tree *tree, const PathOptions *options, double first_weight) {
    const Terms terms = {
        .graph = tree->graph,
        .first_steps = tree->order.steps,
        .given = (int32_t)options->step_count,
        .most_legs = 2 * tree->leg_count + ((size_t)1 << 21),
        .traffic_weight = first_weight,
        .work = SHORTEST_TRIAL * tree->graph->operand_count,
    };
    Search search = {tree, options, .trial_count = FEWEST_TRIALS};
    Arrays arrays = {0};
    ADD_ARRAY(&arrays, search.plain.steps, tree->graph->operand_count - 1);
    const bool is_done = population_begin(&search.population, terms, &tree->order, options->seed, &arrays) &&
                         explore(&search) && refine(&search);
    arrays_free(&arrays);
    return is_done;
}

bool search_steps(Tree *tree, const PathOptions *options) {
    const Graph *graph = tree->graph;
    const int32_t given = (int32_t)options->step_count;
    double work = 0;
    if (!greedy_steps(graph, (Greed){1, 0}, &(Random){0}, tree->order.steps, given, &work) ||
        !tree_refresh(tree))
        return false;
    if (graph->is_empty || FIRST_GENERATION * graph->operand_count + FEWEST_TRIALS * work >
                               greater(MOST_WORK, 1e9 * options->effort))
        return search_slicing(tree, options);

    const double weight = options->traffic_weight == 0 ? TIE_BREAKING_WEIGHT : traffic_weight(options);
    const int32_t leaves = graph->operand_count - given;
    if (leaves <= OPTIMAL_MOST_LEAVES &&
        optimal_work(leaves) <= 4 * worth(&tree->order.figures, graph, options)) {
        if (!arrange_optimally(tree, given, leaves, weight))
            return false;
        if (fits(&tree->order.figures))
            return true;
    }
    return search_by_trials(tree, options, weight);
}

bool search_slicing(Tree *tree, const PathOptions *options) {
    const Order *order = &tree->order;
    Random random = {options->seed};
    Arrays arrays = {0};
    Slicer slicer;
    if (slicer_begin(&slicer, tree, traffic_weight(options), &random, &arrays)) {
        slice_enough(&slicer, 0);
        slice_no_more_than_needed(&slicer);
        for (int32_t trades = 0; trades < TRADES_OF_A_LABEL * order->slicing.count; trades++)
            if (slicer.work < worth(&order->figures, tree->graph, options) / 8)
                slice_differently(&slicer);
    }
    arrays_free(&arrays);
    return !arrays.has_failed;
}
