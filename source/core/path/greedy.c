/* Each live tensor has one offer in a heap: its best step with a neighbour. An offer whose partner has gone
 * is renewed when it comes up. */
#include "core/path/greedy.h"

#include <math.h>

#include "core/path/heap.h"

/* Of the other tensors on a label, so many count as neighbours. */
enum { MOST_NEIGHBOURS = 12, NONE = -1 };

/* Where a label meets a live tensor. */
typedef struct {
    int32_t label, tensor;
    int32_t sibling;        /* the tensor's next pin */
    int32_t next, previous; /* in the label's ring */
} Pin;

typedef struct {
    int32_t first_pin;
    bool is_taken;
    uint64_t seen; /* the latest visit that weighed it */
    double size;
} Tensor;

typedef struct {
    int32_t degree; /* among the live tensors and the output */
    int32_t pin;    /* of the tensor that the latest visit was to */
    uint64_t seen;
} Label;

typedef struct {
    const Graph *graph;
    Greed greed;
    bool is_simplifying;
    Random *random;
    Pin *pins;
    Tensor *tensors;
    Label *labels;
    OfferHeap heap;
    int32_t tensor_count;
    uint64_t visit, work;
    XEinsumStep *steps;
} Greedy;

static void place_operands(Greedy *greedy) {
    const Graph *graph = greedy->graph;
    for (int32_t label = 0; label < graph->label_count; label++)
        greedy->labels[label] = (Label){graph->degrees[label], NONE};
    for (int32_t i = 0; i < graph->operand_count; i++) {
        Tensor tensor = {.first_pin = NONE, .size = 1};
        for (int32_t at = graph->starts[i]; at < graph->starts[i + 1]; at++) {
            Pin *pin = &greedy->pins[at];
            *pin = (Pin){graph->labels[at], i, tensor.first_pin, at, at};
            int32_t latest = greedy->labels[pin->label].pin;
            if (latest != NONE) {
                pin->previous = latest;
                pin->next = greedy->pins[latest].next;
                greedy->pins[pin->next].previous = greedy->pins[latest].next = at;
            }
            greedy->labels[pin->label].pin = tensor.first_pin = at;
            tensor.size = saturate(tensor.size * graph->lengths[pin->label]);
        }
        greedy->tensors[i] = tensor;
    }
    greedy->tensor_count = graph->operand_count;
}

static void visit(Greedy *greedy, int32_t tensor) {
    greedy->tensors[tensor].seen = ++greedy->visit;
    for (int32_t at = greedy->tensors[tensor].first_pin; at != NONE; at = greedy->pins[at].sibling) {
        Label *label = &greedy->labels[greedy->pins[at].label];
        label->seen = greedy->visit;
        label->pin = at;
        greedy->work++;
    }
}

/* Of a step between the tensor being visited and another. Infinite for one that is not to be taken. */
static double score(Greedy *greedy, const Tensor *visited, const Tensor *other) {
    double kept = visited->size;
    double added = 1;
    for (int32_t at = other->first_pin; at != NONE; at = greedy->pins[at].sibling) {
        int32_t label = greedy->pins[at].label;
        if (greedy->labels[label].seen != greedy->visit)
            added *= greedy->graph->lengths[label];
        else if (greedy->labels[label].degree == 2)
            kept /= greedy->graph->lengths[label];
        greedy->work++;
    }
    double result = kept * added;
    if (greedy->is_simplifying)
        return result <= greater(visited->size, other->size) * (1 + 0x1p-40) ? result : INFINITY;
    if (result >= SATURATED)
        return INFINITY;
    double growth = result - greedy->greed.shrinking * (visited->size + other->size);
    return growth * rough_exp2(draw_between(greedy->random, -1, 1) * greedy->greed.noise);
}

/* Only a network far too wide to contract takes so much. What is left of it is then paired by size. */
static uint64_t most_work(const Graph *graph) {
    return ((uint64_t)1 << 24) + 64 * (uint64_t)graph->starts[graph->operand_count];
}

static void make_offer(Greedy *greedy, int32_t tensor) {
    const Pin *pins = greedy->pins;
    Offer best = {INFINITY, tensor, NONE};
    if (greedy->tensors[tensor].size >= SATURATED || greedy->work > most_work(greedy->graph))
        return;
    visit(greedy, tensor);
    for (int32_t own = greedy->tensors[tensor].first_pin; own != NONE; own = pins[own].sibling)
        for (int32_t at = pins[own].next, n = 0; at != own && n < MOST_NEIGHBOURS; at = pins[at].next, n++) {
            Tensor *other = &greedy->tensors[pins[at].tensor];
            if (other->seen == greedy->visit)
                continue;
            other->seen = greedy->visit;
            Offer offer = {score(greedy, &greedy->tensors[tensor], other), tensor, pins[at].tensor};
            if (offer.score < best.score)
                best = offer;
        }
    if (best.second != NONE)
        offer_push(&greedy->heap, best);
}

static void remove_pin(Greedy *greedy, Pin *pin) {
    greedy->pins[pin->next].previous = pin->previous;
    greedy->pins[pin->previous].next = pin->next;
    greedy->labels[pin->label].degree--;
    pin->tensor = NONE;
}

/* Hands a taken tensor's remaining pins to the result. */
static void hand_over(Greedy *greedy, int32_t taken, int32_t result) {
    Tensor *to = &greedy->tensors[result];
    for (int32_t at = greedy->tensors[taken].first_pin, next; at != NONE; at = next) {
        Pin *pin = &greedy->pins[at];
        next = pin->sibling;
        if (pin->tensor == NONE)
            continue;
        pin->tensor = result;
        pin->sibling = to->first_pin;
        to->first_pin = at;
        to->size = saturate(to->size * greedy->graph->lengths[pin->label]);
    }
    greedy->tensors[taken].is_taken = true;
}

static int32_t contract(Greedy *greedy, int32_t left, int32_t right) {
    visit(greedy, left);
    for (int32_t at = greedy->tensors[right].first_pin; at != NONE; at = greedy->pins[at].sibling) {
        Label *label = &greedy->labels[greedy->pins[at].label];
        if (label->seen != greedy->visit)
            continue;
        remove_pin(greedy, &greedy->pins[at]);
        if (label->degree == 1)
            remove_pin(greedy, &greedy->pins[label->pin]);
    }
    int32_t result = greedy->tensor_count++;
    greedy->tensors[result] = (Tensor){.first_pin = NONE, .size = 1};
    hand_over(greedy, left, result);
    hand_over(greedy, right, result);
    greedy->steps[result - greedy->graph->operand_count] = (XEinsumStep){left, right};
    return result;
}

static void contract_neighbours(Greedy *greedy) {
    for (int32_t i = 0; i < greedy->tensor_count; i++)
        if (!greedy->tensors[i].is_taken)
            make_offer(greedy, i);
    while (greedy->heap.count > 0) {
        Offer offer = offer_pop(&greedy->heap);
        if (greedy->tensors[offer.first].is_taken)
            continue;
        bool stands = !greedy->tensors[offer.second].is_taken;
        make_offer(greedy, stands ? contract(greedy, offer.first, offer.second) : offer.first);
    }
}

/* Ties go to the older tensor, so that the tree stays shallow. */
static void offer_by_size(Greedy *greedy, int32_t tensor) {
    offer_push(&greedy->heap, (Offer){greedy->tensors[tensor].size * (1 + tensor * 0x1p-40), tensor});
}

/* Outer products, of the smallest first. */
static void contract_the_rest(Greedy *greedy) {
    for (int32_t i = 0; i < greedy->tensor_count; i++)
        if (!greedy->tensors[i].is_taken)
            offer_by_size(greedy, i);
    while (greedy->heap.count > 1) {
        int32_t left = offer_pop(&greedy->heap).first;
        offer_by_size(greedy, contract(greedy, left, offer_pop(&greedy->heap).first));
    }
}

bool greedy_steps(const Graph *graph, Greed greed, Random *random, XEinsumStep *steps, int32_t given,
                  double *work) {
    Greedy greedy = {
        .graph = graph, .greed = greed, .is_simplifying = true, .random = random, .steps = steps};
    Arrays arrays = {0};
    ADD_ARRAY(&arrays, greedy.pins, graph->starts[graph->operand_count]);
    ADD_ARRAY(&arrays, greedy.tensors, 2 * graph->operand_count);
    ADD_ARRAY(&arrays, greedy.labels, graph->label_count);
    ADD_ARRAY(&arrays, greedy.heap.offers, graph->operand_count);
    if (!arrays.has_failed) {
        place_operands(&greedy);
        for (int32_t i = 0; i < given; i++)
            contract(&greedy, steps[i].left, steps[i].right);
        contract_neighbours(&greedy);
        greedy.is_simplifying = false;
        contract_neighbours(&greedy);
        contract_the_rest(&greedy);
        *work += 4 * (double)greedy.work + 400.0 * graph->operand_count;
    }
    arrays_free(&arrays);
    return !arrays.has_failed;
}
