#include "core/path/window.h"

#include "base/size.h"
#include "core/path/numbers.h"

/* How many nodes as wide as its widest a window should have the bits for. */
enum { WIDTHS = 4 };

bool window_begin(Window *window, Tree *tree, Arrays *arrays) {
    const size_t steps = min_size((size_t)tree->graph->operand_count - 1, WINDOW_MOST_STEPS);
    const size_t words = min_size((size_t)tree->graph->label_count / 64 + 1, WINDOW_MOST_WORDS);
    *window = (Window){.tree = tree};
    ADD_ARRAY(arrays, window->vertices, 2 * steps + 1);
    ADD_ARRAY(arrays, window->steps, steps);
    ADD_ARRAY(arrays, window->sets, (2 * steps + 1) * words);
    ADD_ARRAY(arrays, window->bits, tree->graph->label_count);
    ADD_ARRAY(arrays, window->lengths, 64 * words);
    ADD_ARRAY(arrays, window->powers, 64 * words + 1);
    ADD_ARRAY(arrays, window->tops, tree->graph->operand_count);
    return !arrays->has_failed;
}

static int32_t add_vertex(Window *window, int32_t number, int32_t parent) {
    const Node *node = &window->tree->nodes[number];
    window->vertices[window->vertex_count] =
        (Vertex){number, parent, {LEAF, LEAF}, node->size, node->multiply_adds};
    return window->vertex_count++;
}

/* Gives the next bits to those legs that are not sliced. */
static int32_t add_bits(Window *window, const Leg *legs, int32_t leg_count, int32_t bit_count) {
    for (const Leg *leg = legs; leg < legs + leg_count; leg++) {
        double length = window->tree->lengths[leg->label];
        if (length == 1)
            continue;
        window->bits[leg->label] = bit_count;
        window->lengths[bit_count++] = length;
        window->has_equal_lengths &= length == window->lengths[0];
    }
    return bit_count;
}

/* A window's labels are those of its top and those that its steps sum. Gives how many they are. */
static int32_t add_steps(Window *window, Extent extent) {
    const Tree *tree = window->tree;
    const int32_t top = window->vertices[0].number;
    if (tree->nodes[top].size >= SATURATED)
        return 0;
    int32_t bit_count = add_bits(window, legs_of(tree, top), tree->nodes[top].rank, 0);
    int32_t most_bits = 64 * extent.words;
    for (int32_t at = 0; at < window->vertex_count && window->step_count < extent.most_steps; at++) {
        Vertex *vertex = &window->vertices[at];
        const Node *node = &tree->nodes[vertex->number];
        if (vertex->number < extent.first || node->multiply_adds >= SATURATED)
            continue;
        while (most_bits < WIDTHS * (node->rank + node->summed) && most_bits < 64 * WINDOW_MOST_WORDS)
            most_bits += 64;
        if (bit_count + node->summed > most_bits)
            continue;
        bit_count = add_bits(window, legs_of(tree, vertex->number) + node->rank, node->summed, bit_count);
        vertex->factors[0] = add_vertex(window, step_of(tree, vertex->number)->left, at);
        vertex->factors[1] = add_vertex(window, step_of(tree, vertex->number)->right, at);
        window->steps[window->step_count++] = at;
    }
    return bit_count;
}

static void fill_sets(Window *window) {
    const Tree *tree = window->tree;
    memset(window->sets, 0, (size_t)window->vertex_count * (size_t)window->words * sizeof *window->sets);
    for (int32_t at = 0; at < window->vertex_count; at++) {
        const int32_t number = window->vertices[at].number;
        const Leg *legs = legs_of(tree, number);
        for (const Leg *leg = legs; leg < legs + tree->nodes[number].rank; leg++)
            if (tree->lengths[leg->label] > 1)
                set_of(window, at)[window->bits[leg->label] >> 6] |= (uint64_t)1
                                                                     << (window->bits[leg->label] & 63);
    }
}

static void open_at(Window *window, int32_t top, Extent extent) {
    window->vertex_count = window->step_count = 0;
    window->has_equal_lengths = true;
    add_vertex(window, top, LEAF);
    const int32_t bit_count = add_steps(window, extent);
    if (window->step_count == 0)
        return;
    window->words = (bit_count + 63) / 64;
    fill_sets(window);
    window->powers[0] = 1;
    for (int32_t power = 1; power <= bit_count && window->has_equal_lengths; power++)
        window->powers[power] = saturate(window->powers[power - 1] * window->lengths[0]);
}

static void put_back(const Window *window) {
    const Vertex *vertices = window->vertices;
    for (int32_t i = 0; i < window->step_count; i++) {
        const Vertex *step = &vertices[window->steps[i]];
        *step_of(window->tree, step->number) =
            (XEinsumStep){vertices[step->factors[0]].number, vertices[step->factors[1]].number};
    }
}

void window_rewind(Window *window) {
    window->vertex_count = window->step_count = 0;
    window->tops[0] = window->tree->root;
    window->top_count = 1;
}

bool window_next(Window *window, Extent extent) {
    put_back(window);
    for (const Vertex *vertex = window->vertices + 1; vertex < window->vertices + window->vertex_count;
         vertex++)
        if (vertex->factors[0] == LEAF && vertex->number >= extent.first)
            window->tops[window->top_count++] = vertex->number;
    if (window->top_count == 0)
        return false;
    open_at(window, window->tops[--window->top_count], extent);
    return true;
}
