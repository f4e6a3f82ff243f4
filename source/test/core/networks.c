#include "test/core/networks.h"

#include <string.h>

static int32_t new_label(TestNetwork *network, int64_t length) {
    network->length[network->label_count] = length;
    return network->label_count++;
}

static void add_label(Term *term, int32_t label) {
    int place = (int)random_below((size_t)term->rank + 1);
    term->label[term->rank++] = term->label[place];
    term->label[place] = label;
}

static int32_t take_label(Term *term) {
    int32_t *place = &term->label[random_below((size_t)term->rank)];
    int32_t label = *place;
    *place = term->label[--term->rank];
    return label;
}

static bool has_label(const Term *term, int32_t label) {
    for (int axis = 0; axis < term->rank; axis++)
        if (term->label[axis] == label)
            return true;
    return false;
}

static XShape shape_of(const TestNetwork *network, const Term *term) {
    XShape shape = {term->rank};
    for (int axis = 0; axis < term->rank; axis++)
        shape.dim[axis] = network->length[term->label[axis]];
    return shape;
}

static int64_t size_of(const TestNetwork *network, const Term *term) {
    int64_t size = 1;
    for (int axis = 0; axis < term->rank; axis++)
        size *= network->length[term->label[axis]];
    return size;
}

TestNetwork *random_circuit(int64_t elements, int64_t longest, size_t gates) {
    TestNetwork *network = test_buffer(sizeof *network);
    Term *wires = &network->output;
    while (size_of(network, wires) < elements)
        add_label(wires, new_label(network, random_between(2, longest)));
    network->term[network->count++] = *wires;
    for (size_t i = 0; i < gates; i++) {
        Term *gate = &network->term[network->count++];
        for (int64_t left = random_between(1, 3); left > 0 && wires->rank > 0; left--)
            add_label(gate, take_label(wires));
        for (int axis = 0; axis < gate->rank; axis++)
            if (random_below(5) == 0)
                add_label(wires, gate->label[axis]);
        for (int left = 3; left > 0 && size_of(network, wires) < elements; left--) {
            int32_t label = new_label(network, random_between(2, longest));
            add_label(gate, label);
            add_label(wires, label);
        }
        network->steps[i] = (XEinsumStep){i == 0 ? 0 : (int32_t)(gates + i), (int32_t)i + 1};
    }
    if (random_below(2) == 0)
        take_label(wires);
    return network;
}

TestNetwork *random_graph(size_t count, int32_t labels, int64_t longest) {
    TestNetwork *network = test_buffer(sizeof *network);
    network->count = count;
    for (int32_t i = 0; i < labels; i++) {
        int32_t label = new_label(network, random_between(1, longest));
        for (int64_t uses = (int64_t[]){1, 2, 2, 2, 2, 3}[random_below(6)]; uses > 0; uses--) {
            Term *term = &network->term[random_below(count)];
            if (!has_label(term, label) || (size_of(network, term) < 100 && random_below(2) == 0))
                add_label(term, label);
        }
        if (random_below(3) == 0)
            add_label(&network->output, label);
    }
    int32_t left[MOST_TENSORS];
    for (size_t i = 0; i < count; i++)
        left[i] = (int32_t)i;
    for (size_t step = 0; step + 1 < count; step++) {
        size_t last = count - step - 1;
        size_t other = random_below(last);
        network->steps[step] = (XEinsumStep){left[other], left[last]};
        left[other] = (int32_t)(count + step);
    }
    return network;
}

TestNetwork *random_triangle(void) {
    TestNetwork *network = test_buffer(sizeof *network);
    *network = (TestNetwork){3, .steps = {{0, 1}, {2, 3}}};
    for (size_t side = 0; side < 3; side++) {
        for (int64_t bond = 1; bond < 33;) {
            int32_t label = new_label(network, random_between(2, 4));
            add_label(&network->term[side], label);
            add_label(random_below(8) > 0 ? &network->term[(side + 1) % 3] : &network->output, label);
            bond *= network->length[label];
        }
    }
    int32_t batch = new_label(network, random_between(1, 3));
    for (size_t side = 0; side < 3; side++)
        add_label(&network->term[side], batch);
    if (random_below(2) == 0)
        add_label(&network->output, batch);
    return network;
}

void draw_operands(TestNetwork *network, XMem *pool, XDType dtype, bool scattered) {
    bool is_complex = dtype == XM_C64 || dtype == XM_C128;
    for (size_t i = 0; i < network->count; i++) {
        XShape shape = shape_of(network, &network->term[i]);
        size_t count = (size_t)size_of(network, &network->term[i]) << is_complex;
        double *values = test_buffer(count * sizeof *values);
        double scale = 2 * pow((double)count, -0.25);
        for (size_t k = 0; k < count; k++)
            values[k] = scale * (2 * random_unit() - 1);
        XTensor *drawn =
            xm_cast(xm_from_host(host_pool(), is_complex ? XM_C128 : XM_F64, shape, values), dtype);
        xm_release(network->operands[i]);
        network->operands[i] = scattered ? scattered_view(dtype, shape) : xm_empty(pool, dtype, shape);
        CHECK_OK(xm_copy_many(&network->operands[i], &drawn, 1));
    }
}

XEinsumPlan *plan_network(const TestNetwork *network, const XEinsumOptions *options) {
    int32_t labels[MOST_TENSORS * XM_MAX_RANK];
    size_t axes = 0;
    for (const Term *term = network->term; term < network->term + network->count;
         axes += (size_t)term++->rank)
        memcpy(labels + axes, term->label, (size_t)term->rank * sizeof *labels);
    XEinsumOptions along = options ? *options : *XM_EINSUM_OPTIONS(.seed = 0);
    if (!along.steps) {
        along.steps = network->steps;
        along.step_count = network->count - 1;
    }
    return xm_einsum_plan_labeled(labels, network->output.label, network->output.rank, network->operands,
                                  network->count, &along);
}

XTensor *run_network(const TestNetwork *network, const XEinsumPlan *plan) {
    return xm_einsum_run(plan, network->operands, network->count);
}

size_t count_instructions(const XEinsumPlan *plan, Opcode opcode) {
    const Instruction *instructions = plan->routine.instructions.at;
    size_t count = 0;
    for (size_t i = 0; i < plan->routine.instructions.count; i++)
        count += instructions[i].opcode == opcode;
    return count;
}

/* ---- the reference ---- */

static XTensor *wide_on_host(const XTensor *tensor) {
    XDType dtype = xm_dtype(tensor);
    XTensor *copy = xm_empty(host_pool(), dtype, xm_shape(tensor));
    CHECK_OK(xm_copy_many(&copy, (XTensor *[]){xm_clone(tensor)}, 1));
    return xm_cast(copy, dtype == XM_C64 || dtype == XM_C128 ? XM_C128 : XM_F64);
}

static XTensor *contract_pair(const Term *a, const Term *b, const Term *result, XTensor *left,
                              XTensor *right) {
    char letter[MOST_LABELS] = {0};
    const char *unused = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    char spec[4 * XM_MAX_RANK];
    char *end = spec;
    const Term *terms[] = {a, b, result};
    for (int i = 0; i < 3; i++) {
        for (const int32_t *label = terms[i]->label; label < terms[i]->label + terms[i]->rank; label++) {
            if (!letter[*label])
                letter[*label] = *unused++;
            *end++ = letter[*label];
        }
        end = stpcpy(end, (const char *[]){",", "->", ""}[i]);
    }
    XTensor *product = xm_einsum(spec, left, right);
    xm_release(left);
    xm_release(right);
    return product;
}

XTensor *network_by_pairs(const TestNetwork *network) {
    Term term[2 * MOST_TENSORS] = {0};
    XTensor *tensor[2 * MOST_TENSORS];
    size_t count = network->count;
    for (size_t i = 0; i < count; i++) {
        term[i] = network->term[i];
        tensor[i] = wide_on_host(network->operands[i]);
    }
    for (const XEinsumStep *step = network->steps; count < 2 * network->count - 1; step++, count++) {
        Term left = term[step->left];
        Term right = term[step->right];
        term[step->left].rank = term[step->right].rank = 0;
        for (int32_t label = 0; label < network->label_count; label++) {
            bool is_needed = has_label(&network->output, label);
            for (size_t i = 0; i < count; i++)
                is_needed |= has_label(&term[i], label);
            if (is_needed && (has_label(&left, label) || has_label(&right, label)))
                term[count].label[term[count].rank++] = label;
        }
        tensor[count] = contract_pair(&left, &right, &term[count], tensor[step->left], tensor[step->right]);
    }
    XTensor *last = tensor[count - 1];
    return contract_pair(&term[count - 1], &(Term){0}, &network->output, last, xm_scalar_like(last, 1));
}

static double largest_of(const XTensor *tensor) {
    double largest = NAN;
    CHECK_OK(xm_read(xm_max(xm_abs(tensor), XM_ALL_AXES), &largest, sizeof largest));
    return largest;
}

void check_agrees(Site site, const XTensor *tensor, const XTensor *expected) {
    CHECK_THAT(tensor && expected, "%s or its reference is NULL", site.text);
    XShape shape = xm_shape(tensor);
    CHECK_EQUAL(shape.rank, xm_shape(expected).rank);
    CHECK_BYTES(shape.dim, xm_shape(expected).dim, (size_t)shape.rank * sizeof *shape.dim);
    XScope scope = xm_scope_begin();
    XTensor *wide = wide_on_host(expected);
    double epsilon = epsilon_of(xm_dtype(tensor));
    double tolerance = (epsilon > 1e-4 ? 1 : 400) * epsilon * fmax(largest_of(wide), 0.05);
    check_near(site, largest_of(xm_subtract(wide_on_host(tensor), wide)), 0, tolerance);
    xm_scope_end(scope);
}
