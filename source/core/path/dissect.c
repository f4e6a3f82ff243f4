#include "core/path/dissect.h"

#include "core/path/bisect.h"

enum { NONE = -1, WEIGHT_OF_A_DOUBLING = 8, FEWEST_TO_CUT = 6 };

/* Of a label within a part. */
typedef struct {
    int32_t operands, tensors, net;
} Tally;

typedef struct {
    Tree *tree;
    double least_share;
    Random *random;
    int32_t next_step;
    Tally *tallies;
    Hypergraph graph;
    Cutter cutter;
} Dissector;

typedef struct {
    int32_t *tensors;
    int32_t count;
} Part;

static int32_t add_net(Dissector *dissector, int32_t label, bool has_ties) {
    const Graph *labels = dissector->tree->graph;
    const Tally *tally = &dissector->tallies[label];
    Hypergraph *graph = &dissector->graph;
    const bool is_tied = has_ties && tally->operands < labels->degrees[label];
    if (tally->tensors + is_tied < 2)
        return NONE;
    const int32_t weight = (int32_t)(WEIGHT_OF_A_DOUBLING * rough_log2(labels->lengths[label]));
    graph->nets[graph->net_count] = (Net){graph->pin_count, 0, weight, is_tied};
    graph->pin_count += tally->tensors;
    return graph->net_count++;
}

/* With ties, those are the labels that lead out of the part. */
static void make_hypergraph(Dissector *dissector, Part part, bool has_ties) {
    const Tree *tree = dissector->tree;
    Hypergraph *graph = &dissector->graph;
    graph->vertex_count = part.count;
    graph->net_count = graph->pin_count = 0;
    for (int32_t i = 0; i < part.count; i++) {
        const Leg *legs = legs_of(tree, part.tensors[i]);
        for (const Leg *leg = legs; leg < legs + tree->nodes[part.tensors[i]].rank; leg++) {
            dissector->tallies[leg->label].operands += leg->operands;
            dissector->tallies[leg->label].tensors++;
        }
        graph->weights[i] = 1;
    }
    for (int32_t i = 0; i < part.count; i++) {
        const Leg *legs = legs_of(tree, part.tensors[i]);
        for (const Leg *leg = legs; leg < legs + tree->nodes[part.tensors[i]].rank; leg++) {
            Tally *tally = &dissector->tallies[leg->label];
            if (tally->tensors > 0)
                *tally = (Tally){.net = add_net(dissector, leg->label, has_ties)};
            if (tally->net != NONE)
                graph->pins[graph->nets[tally->net].first_pin + graph->nets[tally->net].pin_count++] = i;
        }
    }
    hypergraph_index(graph);
}

static int32_t add_step(Dissector *dissector, int32_t left, int32_t right) {
    *step_of(dissector->tree, dissector->next_step) = (XEinsumStep){left, right};
    return dissector->next_step++;
}

/* The order is found backward, from the part's boundary, where the result is at its largest. */
static int32_t sweep(Dissector *dissector, Part part) {
    make_hypergraph(dissector, part, true);
    const int32_t *order = cut_peel(&dissector->cutter, &dissector->graph, draw_below(dissector->random, 2));
    int32_t result = part.tensors[order[part.count - 1]];
    for (int32_t i = part.count - 2; i >= 0; i--)
        result = add_step(dissector, result, part.tensors[order[i]]);
    return result;
}

/* Brings one half to the front of the part, and gives how many it has; 0 without memory. */
static int32_t halve(Dissector *dissector, Part part) {
    make_hypergraph(dissector, part, false);
    const int32_t least = (int32_t)(dissector->least_share * part.count);
    if (!bisect(&dissector->graph, least, &dissector->cutter, dissector->random))
        return 0;
    int32_t half = 0;
    for (int32_t i = 0; i < part.count; i++)
        if (dissector->graph.sides[i] == 0) {
            const int32_t tensor = part.tensors[i];
            part.tensors[i] = part.tensors[half];
            part.tensors[half++] = tensor;
        }
    return half;
}

/* Gives the result, or NONE without memory. */
static int32_t contract_part(Dissector *dissector, Part part, int32_t depth) {
    if (depth == 0 || part.count < FEWEST_TO_CUT)
        return sweep(dissector, part);
    const int32_t half = halve(dissector, part);
    const int32_t left = half > 0 ? contract_part(dissector, (Part){part.tensors, half}, depth - 1) : NONE;
    if (left == NONE)
        return NONE;
    const int32_t right = contract_part(dissector, (Part){part.tensors + half, part.count - half}, depth - 1);
    return right == NONE ? NONE : add_step(dissector, left, right);
}

/* Those below `end` that no step below it takes. `tensors` is zeroed, and has room for them all. */
static Part list_tensors(const Tree *tree, int32_t end, int32_t *tensors) {
    for (int32_t i = tree->graph->operand_count; i < end; i++)
        tensors[step_of(tree, i)->left] = tensors[step_of(tree, i)->right] = NONE;
    Part part = {tensors, 0};
    for (int32_t i = 0; i < end; i++)
        if (tensors[i] != NONE)
            tensors[part.count++] = i;
    return part;
}

bool dissect(Tree *tree, int32_t settled, Dissection dissection, Random *random, double *work) {
    const int32_t operands = tree->graph->operand_count;
    const int32_t labels = tree->graph->label_count;
    const int32_t pins = tree->graph->starts[operands];
    Dissector dissector = {tree, dissection.least_share, random, operands + settled};
    Arrays arrays = {0};
    int32_t *tensors;
    ADD_ARRAY(&arrays, tensors, operands + settled);
    ADD_ARRAY(&arrays, dissector.tallies, labels);
    const bool is_done =
        hypergraph_begin(&dissector.graph, operands, labels, pins, &arrays) &&
        cutter_begin(&dissector.cutter, operands, labels, pins, &arrays) &&
        contract_part(&dissector, list_tensors(tree, operands + settled, tensors), dissection.depth) != NONE;
    arrays_free(&arrays);
    *work += 20 * (double)dissector.cutter.work;
    return is_done;
}
