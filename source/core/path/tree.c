#include "core/path/tree.h"

#include <math.h>

static bool reserve_legs(Tree *tree, size_t count) {
    if (count < tree->leg_capacity)
        return true;
    Leg *legs = realloc(tree->legs, (2 * count + 1) * sizeof *legs);
    if (!legs)
        return false;
    tree->legs = legs;
    tree->leg_capacity = 2 * count + 1;
    return true;
}

bool tree_begin(Tree *tree, const Graph *graph, Arrays *arrays) {
    const int32_t operands = graph->operand_count;
    *tree = (Tree){.graph = graph, .root = 2 * operands - 2};
    ADD_ARRAY(arrays, tree->order.steps, operands - 1);
    ADD_ARRAY(arrays, tree->spare_steps, operands - 1);
    ADD_ARRAY(arrays, tree->nodes, tree->root + 1);
    ADD_ARRAY(arrays, tree->numbers, tree->root + 1);
    ADD_ARRAY(arrays, tree->stack, operands);
    ADD_ARRAY(arrays, tree->lengths, graph->label_count);
    if (arrays->has_failed || !reserve_legs(tree, 2 * (size_t)graph->starts[operands]))
        return false;
    for (int32_t at = 0; at < graph->starts[operands]; at++)
        tree->legs[at] = (Leg){graph->labels[at], 1};
    for (int32_t i = 0; i < operands; i++)
        tree->nodes[i] = (Node){(size_t)graph->starts[i], graph->starts[i + 1] - graph->starts[i]};
    return true;
}

void tree_end(Tree *tree) {
    free(tree->legs);
}

void order_copy(Order *to, const Order *from, const Graph *graph) {
    memcpy(to->steps, from->steps, (size_t)(graph->operand_count - 1) * sizeof *to->steps);
    to->slicing = from->slicing;
    to->figures = from->figures;
}

/* ---- legs ---- */

/* There is room for the legs of both factors. Those that are summed wait at its far end. */
static void merge_legs(Tree *tree, Node *node, XEinsumStep step) {
    const Leg *a = legs_of(tree, step.left);
    const Leg *a_end = a + tree->nodes[step.left].rank;
    const Leg *b = legs_of(tree, step.right);
    const Leg *b_end = b + tree->nodes[step.right].rank;
    Leg *const first = tree->legs + tree->leg_count;
    Leg *const last = first + (a_end - a) + (b_end - b);
    Leg *kept = first;
    Leg *summed = last;
    while (a < a_end && b < b_end) {
        if (a->label != b->label) {
            *kept++ = a->label < b->label ? *a++ : *b++;
            continue;
        }
        Leg leg = {a->label, a->operands + b->operands};
        *(leg.operands < tree->graph->degrees[leg.label] ? kept++ : --summed) = leg;
        a++, b++;
    }
    while (a < a_end)
        *kept++ = *a++;
    while (b < b_end)
        *kept++ = *b++;
    *node = (Node){tree->leg_count, (int32_t)(kept - first), (int32_t)(last - summed)};
    while (summed < last)
        *kept++ = *summed++;
    tree->leg_count += (size_t)(kept - first);
}

bool tree_label(Tree *tree) {
    tree->leg_count = (size_t)tree->graph->starts[tree->graph->operand_count];
    for (int32_t i = tree->graph->operand_count; i <= tree->root; i++) {
        XEinsumStep step = *step_of(tree, i);
        size_t most = (size_t)tree->nodes[step.left].rank + (size_t)tree->nodes[step.right].rank;
        if (!reserve_legs(tree, tree->leg_count + most))
            return false;
        merge_legs(tree, &tree->nodes[i], step);
        if (tree->most_legs > 0 && tree->leg_count > tree->most_legs)
            return false;
    }
    return true;
}

/* ---- cost and memory ---- */

static double size_of(const Tree *tree, const Leg *legs, int32_t count) {
    double size = 1;
    for (int32_t i = 0; i < count; i++)
        size *= tree->lengths[legs[i].label];
    return saturate(size);
}

static void measure_operand(Tree *tree, int32_t i) {
    Node *node = &tree->nodes[i];
    const Leg *legs = legs_of(tree, i);
    node->size = size_of(tree, legs, node->rank);
    double own_sum = tree->graph->own_sums[i];
    node->traffic = own_sum > 1 ? saturate(node->size * (own_sum + 1)) : 0;
    node->is_sliced = false;
    for (int32_t leg = 0; leg < node->rank; leg++)
        node->is_sliced |= tree->lengths[legs[leg].label] < tree->graph->lengths[legs[leg].label];
}

static void measure_step(Tree *tree, int32_t i) {
    Node *node = &tree->nodes[i];
    const Node *left = &tree->nodes[step_of(tree, i)->left];
    const Node *right = &tree->nodes[step_of(tree, i)->right];
    node->size = size_of(tree, legs_of(tree, i), node->rank);
    node->multiply_adds = saturate(node->size * size_of(tree, legs_of(tree, i) + node->rank, node->summed));
    node->traffic = left->size + right->size + node->size;
    node->is_sliced = left->is_sliced || right->is_sliced;
}

static bool is_kept(const Tree *tree, int32_t factor, int32_t step) {
    return tree->nodes[factor].is_shared && !tree->nodes[step].is_shared && !is_operand(tree, factor);
}

/* Shares what depends on no sliced label, but keeps no result above `most`. Gives the elements kept. */
static double share_up_to(Tree *tree, double most) {
    double kept = 0;
    tree->nodes[tree->root].is_shared = !tree->nodes[tree->root].is_sliced;
    for (int32_t i = tree->root; !is_operand(tree, i); i--) {
        const int32_t factors[] = {step_of(tree, i)->left, step_of(tree, i)->right};
        for (int side = 0; side < 2; side++) {
            Node *factor = &tree->nodes[factors[side]];
            factor->is_shared = tree->nodes[i].is_shared || (!factor->is_sliced && factor->size <= most &&
                                                             !is_operand(tree, factors[side]));
            kept += is_kept(tree, factors[side], i) ? factor->size : 0;
        }
    }
    return kept;
}

/* What is kept may take half of the room beside the output. */
static void share(Tree *tree) {
    const double room = greater(tree->graph->budget - tree->graph->output_size, 0) / 2;
    double most = room;
    while (share_up_to(tree, most) > room)
        most /= 2;
}

/* What a step needs beside the results that it takes. */
static double step_memory(const Tree *tree, int32_t i) {
    const Graph *graph = tree->graph;
    const int32_t factors[] = {step_of(tree, i)->left, step_of(tree, i)->right};
    double memory = tree->nodes[i].size;
    for (int side = 0; side < 2; side++)
        if (is_operand(tree, factors[side]) && graph->own_sums[factors[side]] > 1)
            memory += tree->nodes[factors[side]].size;
    return memory;
}

/* Sethi and Ullman's rule: whichever factor leaves more room for the other goes first. */
static void find_peak(Tree *tree, int32_t i) {
    const int32_t factors[] = {step_of(tree, i)->left, step_of(tree, i)->right};
    double peaks[2] = {0};
    double sizes[2] = {0};
    for (int side = 0; side < 2; side++)
        if (!is_operand(tree, factors[side]) && !is_kept(tree, factors[side], i)) {
            peaks[side] = tree->nodes[factors[side]].peak;
            sizes[side] = tree->nodes[factors[side]].size;
        }
    double left_first = greater(peaks[0], sizes[0] + peaks[1]);
    double right_first = greater(peaks[1], sizes[1] + peaks[0]);
    tree->nodes[i].is_right_first = right_first < left_first;
    tree->nodes[i].peak =
        greater(lesser(left_first, right_first), sizes[0] + sizes[1] + step_memory(tree, i));
}

static double whole_peak(const Tree *tree) {
    double kept = 0;
    double peak = 0;
    for (int32_t i = tree->graph->operand_count; i <= tree->root; i++) {
        const int32_t factors[] = {step_of(tree, i)->left, step_of(tree, i)->right};
        for (int side = 0; side < 2; side++)
            if (is_kept(tree, factors[side], i)) {
                peak = greater(peak, kept + tree->nodes[factors[side]].peak);
                kept += tree->nodes[factors[side]].size;
            }
    }
    const Node *root = &tree->nodes[tree->root];
    peak = greater(peak, kept + greater(root->peak, root->size));
    return root->is_sliced ? peak + tree->graph->output_size : peak;
}

void tree_measure(Tree *tree) {
    const Graph *graph = tree->graph;
    Figures figures = {.slices = 1};
    memcpy(tree->lengths, graph->lengths, (size_t)graph->label_count * sizeof *tree->lengths);
    for (int32_t i = 0; i < tree->order.slicing.count; i++) {
        const Split split = tree->order.slicing.splits[i];
        figures.slices *= split.parts;
        tree->lengths[split.label] = ceil(tree->lengths[split.label] / split.parts);
    }
    for (int32_t i = 0; i <= tree->root; i++)
        (is_operand(tree, i) ? measure_operand : measure_step)(tree, i);
    share(tree);
    for (int32_t i = 0; i <= tree->root; i++) {
        const Node *node = &tree->nodes[i];
        double runs = node->is_shared ? 1 : figures.slices;
        figures.multiply_adds += runs * node->multiply_adds;
        figures.traffic += runs * node->traffic;
        if (is_operand(tree, i))
            continue;
        find_peak(tree, i);
        figures.largest = greater(figures.largest, node->size);
    }
    figures.largest = greater(figures.largest, tree->nodes[tree->root].size);
    figures.peak = whole_peak(tree);
    figures.crowding = greater(figures.peak / graph->budget, figures.largest / graph->most_elements);
    tree->order.figures = figures;
}

bool tree_refresh(Tree *tree) {
    if (!tree_label(tree))
        return false;
    tree_measure(tree);
    return true;
}

double tree_peak_as_listed(const Tree *tree) {
    double live = 0;
    double peak = tree->nodes[tree->root].size;
    for (int32_t i = tree->graph->operand_count; i <= tree->root; i++) {
        peak = greater(peak, live + step_memory(tree, i));
        const int32_t factors[] = {step_of(tree, i)->left, step_of(tree, i)->right};
        for (int side = 0; side < 2; side++)
            live -= is_operand(tree, factors[side]) ? 0 : tree->nodes[factors[side]].size;
        live += tree->nodes[i].size;
    }
    return peak;
}

/* ---- numbering ---- */

enum { UNNUMBERED = -1 };

static void keep_numbers_below(Tree *tree, int32_t end) {
    for (int32_t i = 0; i <= tree->root; i++)
        tree->numbers[i] = i < end ? i : UNNUMBERED;
}

/* Lists the unnumbered steps up to `top` among the spare ones, from `listed` on. Gives where they end. */
static int32_t list_steps(Tree *tree, int32_t top, int32_t listed) {
    int32_t depth = 0;
    int32_t *numbers = tree->numbers;
    if (numbers[top] == UNNUMBERED)
        tree->stack[depth++] = top;
    while (depth > 0) {
        int32_t i = tree->stack[depth - 1];
        XEinsumStep step = *step_of(tree, i);
        bool lacks_left = numbers[step.left] == UNNUMBERED, lacks_right = numbers[step.right] == UNNUMBERED;
        if (lacks_right && (tree->nodes[i].is_right_first || !lacks_left)) {
            tree->stack[depth++] = step.right;
        } else if (lacks_left) {
            tree->stack[depth++] = step.left;
        } else {
            tree->spare_steps[listed] = (XEinsumStep){numbers[step.left], numbers[step.right]};
            numbers[i] = tree->graph->operand_count + listed++;
            depth--;
        }
    }
    return listed;
}

static void adopt_listed(Tree *tree, int32_t begin, int32_t end) {
    memcpy(tree->order.steps + begin, tree->spare_steps + begin, (size_t)(end - begin) * sizeof(XEinsumStep));
}

void tree_sort(Tree *tree, int32_t settled) {
    keep_numbers_below(tree, tree->graph->operand_count + settled);
    adopt_listed(tree, settled, list_steps(tree, tree->root, settled));
}

int32_t tree_schedule(Tree *tree) {
    keep_numbers_below(tree, tree->graph->operand_count);
    int32_t shared = 0;
    for (int32_t i = tree->graph->operand_count; i <= tree->root; i++) {
        const int32_t factors[] = {step_of(tree, i)->left, step_of(tree, i)->right};
        for (int side = 0; side < 2; side++)
            if (is_kept(tree, factors[side], i))
                shared = list_steps(tree, factors[side], shared);
    }
    int32_t all = list_steps(tree, tree->root, shared);
    adopt_listed(tree, 0, all);
    return tree->nodes[tree->root].is_shared ? all : shared;
}
