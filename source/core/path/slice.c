#include "core/path/slice.h"

#include <math.h>

enum { NO_LABEL = -1 };

/* Of a length. A larger one is passed over for uneven halves, or is not worth finding. */
enum { MOST_SMALL_FACTOR = 7, MOST_FACTOR_TRIED = 64 };

/* In doublings of the cost for each doubling of the slices. Without it, any free label would beat a useful
 * one. */
static const double LEAST_OVERHEAD = 0.05;

/* What slicing a label would do. */
typedef struct Prospect {
    double relief;   /* how many doublings the tensors that have it are too large, in all */
    double divided;  /* the part of a slice's cost that it divides */
    double unshared; /* the cost of the shared steps that have it, */
    double repeated; /* and of those that depend on it without having it */
    double parts;    /* so far, if it has any */
} Prospect;

bool slicer_begin(Slicer *slicer, Tree *tree, double traffic_weight, Random *random, Arrays *arrays) {
    *slicer = (Slicer){tree, traffic_weight, random};
    ADD_ARRAY(arrays, slicer->prospects, tree->graph->label_count);
    ADD_ARRAY(arrays, slicer->shared_above, tree->root + 1);
    return !arrays->has_failed;
}

static void measure(Slicer *slicer) {
    tree_measure(slicer->tree);
    slicer->work += pass_work(slicer->tree);
}

static void survey_costs(Slicer *slicer, int32_t i) {
    const Tree *tree = slicer->tree;
    const Node *node = &tree->nodes[i];
    const Leg *legs = legs_of(tree, i);
    const double cost = node->multiply_adds + slicer->traffic_weight * node->traffic;
    const double moving = 2 * slicer->traffic_weight * node->size;
    for (int32_t leg = 0; leg < node->rank + node->summed; leg++) {
        Prospect *prospect = &slicer->prospects[legs[leg].label];
        if (!node->is_shared)
            prospect->divided += node->multiply_adds + (leg < node->rank ? moving : 0);
        else
            prospect->unshared += cost;
        if (node->is_shared && leg >= node->rank)
            prospect->repeated += slicer->shared_above[i];
    }
    double above = node->is_shared ? slicer->shared_above[i] + cost : 0;
    slicer->shared_above[step_of(tree, i)->left] = slicer->shared_above[step_of(tree, i)->right] = above;
}

/* Fills in the prospects, and gives the cost of the steps that each slice runs. */
static double survey(Slicer *slicer) {
    const Tree *tree = slicer->tree;
    const Graph *graph = tree->graph;
    const Figures *figures = &tree->order.figures;
    const double harmless = figures->largest / figures->crowding / 4;
    double each_slice = 0;
    memset(slicer->prospects, 0, (size_t)graph->label_count * sizeof *slicer->prospects);
    for (int32_t i = tree->root; i >= 0; i--) {
        const Node *node = &tree->nodes[i];
        if (!is_operand(tree, i)) {
            survey_costs(slicer, i);
            each_slice += node->is_shared ? 0 : node->multiply_adds + slicer->traffic_weight * node->traffic;
        }
        bool takes_room = i == tree->root || !is_operand(tree, i) || graph->own_sums[i] > 1;
        if (!takes_room || node->size <= harmless)
            continue;
        double excess = rough_log2(node->size) - rough_log2(harmless);
        for (int32_t leg = 0; leg < node->rank; leg++)
            slicer->prospects[legs_of(tree, i)[leg].label].relief += excess;
    }
    slicer->work += pass_work(slicer->tree);
    return each_slice;
}

int64_t path_fewest_parts(int64_t length, bool may_be_uneven) {
    for (int64_t parts = 2; parts <= (may_be_uneven ? MOST_SMALL_FACTOR : MOST_FACTOR_TRIED); parts++)
        if (length % parts == 0)
            return parts;
    return may_be_uneven ? 2 : length;
}

static bool is_uneven(const Slicer *slicer, int32_t label) {
    const double parts = slicer->prospects[label].parts;
    return parts > 0 && fmod(slicer->tree->graph->lengths[label], parts) != 0;
}

/* Notes each label's parts in its prospect, and gives how many labels have uneven ones. */
static int count_parts(const Slicer *slicer) {
    const Slicing *slicing = &slicer->tree->order.slicing;
    int uneven = 0;
    for (const Split *split = slicing->splits; split < slicing->splits + slicing->count; split++) {
        double *parts = &slicer->prospects[split->label].parts;
        uneven -= is_uneven(slicer, split->label);
        *parts = greater(*parts, 1) * split->parts;
        uneven += is_uneven(slicer, split->label);
    }
    return uneven;
}

static double fewest_parts(const Slicer *slicer, int32_t label, bool has_room_for_uneven) {
    const double length = slicer->tree->lengths[label];
    if (length > 0x1p53) /* it may have been rounded */
        return length;
    return is_uneven(slicer, label) ? 2 : (double)path_fewest_parts((int64_t)length, has_room_for_uneven);
}

/* False if no label but the barred one can help. */
static bool slice_one_more(Slicer *slicer, double noise, int32_t barred) {
    Tree *tree = slicer->tree;
    const double each_slice = survey(slicer);
    const bool has_room_for_uneven = count_parts(slicer) < tree->graph->most_uneven;
    const double slices = tree->order.figures.slices;
    const double cost = weighted_cost(&tree->order.figures, slicer->traffic_weight) / slices;
    double best_merit = 0;
    Split best = {NO_LABEL};
    for (int32_t label = 0; label < tree->graph->label_count; label++) {
        const Prospect *prospect = &slicer->prospects[label];
        if (prospect->relief <= 0 || label == barred || tree->lengths[label] == 1)
            continue;
        const double parts = fewest_parts(slicer, label, has_room_for_uneven);
        if (parts * slices > tree->graph->most_slices)
            continue;
        double added = (parts - 1) * greater(each_slice - prospect->divided, 0) + prospect->unshared +
                       parts * prospect->repeated;
        double overhead = rough_log2(1 + saturate(added / greater(cost, 1))) / rough_log2(parts);
        double merit = prospect->relief / (overhead + LEAST_OVERHEAD) *
                       rough_exp2(draw_between(slicer->random, -1, 1) * noise);
        if (merit > best_merit) {
            best_merit = merit;
            best = (Split){label, parts};
        }
    }
    if (best.label == NO_LABEL)
        return false;
    tree->order.slicing.splits[tree->order.slicing.count++] = best;
    measure(slicer);
    return true;
}

static void give_up(Slicing *slicing, int32_t at) {
    slicing->count--;
    memmove(slicing->splits + at, slicing->splits + at + 1, (size_t)(slicing->count - at) * sizeof(Split));
}

void slice_no_more_than_needed(Slicer *slicer) {
    Order *order = &slicer->tree->order;
    if (!fits(&order->figures))
        return;
    for (int32_t at = order->slicing.count - 1; at >= 0; at--) {
        const Slicing before = order->slicing;
        give_up(&order->slicing, at);
        measure(slicer);
        if (!fits(&slicer->tree->order.figures))
            order->slicing = before;
    }
    if (!fits(&slicer->tree->order.figures))
        measure(slicer);
}

static void slice_without(Slicer *slicer, double noise, int32_t barred) {
    while (!fits(&slicer->tree->order.figures) && slice_one_more(slicer, noise, barred))
        continue;
}

void slice_enough(Slicer *slicer, double noise) {
    slice_without(slicer, noise, NO_LABEL);
}

void slice_differently(Slicer *slicer) {
    Order *order = &slicer->tree->order;
    const Order before = *order;
    int32_t barred;
    do {
        const int32_t at = draw_below(slicer->random, order->slicing.count);
        barred = order->slicing.splits[at].label;
        give_up(&order->slicing, at);
    } while (order->slicing.count > 0 && draw_below(slicer->random, 2));
    measure(slicer);
    slice_without(slicer, draw_between(slicer->random, 0, 2), barred);
    if (is_better(&before.figures, &order->figures, slicer->traffic_weight)) {
        *order = before;
        measure(slicer);
    } else {
        slice_no_more_than_needed(slicer);
    }
}
