/* The backward pass takes each slice up the tree by xm_einsum, keeping every tensor, and its gradient down
 * again. What slices share goes up before them, and down after them. Where a slice's tensors would not fit
 * together, its labels are halved. If the run has rescaled, each of these tensors has an exponent. */
#include "core/network/gradient.h"

#include <stdlib.h>
#include <string.h>

#include "core/blas.h"
#include "core/grad/rule.h"
#include "core/network/budget.h"
#include "core/network/scaled.h"
#include "core/path/arrays.h"
#include "xmem.h"

/* Halving stops where it frees less than this share of the memory, or has multiplied the work by so much. */
enum { MOST_HALVINGS = 20, LEAST_SHARE_FREED = 64, MOST_REPEATS = 16 };

/* The rule's settings. */
typedef struct {
    int64_t first, end, exponent;
    bool rescales;
    size_t label_count;
    int output_rank;
    int32_t output[XM_MAX_RANK];
    int64_t parts[]; /* followed by the steps, and by the labels of the operands' axes */
} Settings;

static XEinsumStep *steps_of(const Settings *settings) {
    return (XEinsumStep *)(settings->parts + settings->label_count);
}

static int32_t *labels_of(const Settings *settings, size_t operand_count) {
    return (int32_t *)(steps_of(settings) + operand_count - 1);
}

typedef struct {
    int64_t start, length;
} Range;

/* A vertex's tensors, with an axis for each of its labels. */
typedef struct {
    bool is_wanted;
    Scaled value, gradient;
    XTensor *whole_gradient; /* of an operand */
} Tensors;

typedef struct {
    Node *node;
    const Settings *settings;
    Network network;
    Tree planned, tree; /* the second with the halved labels */
    int64_t *parts;
    double *elements; /* that have each label */
    int halving_count;
    int32_t halved[MOST_HALVINGS];
    Range *range; /* of each label, in the slice at hand */
    Tensors *of;
} Pass;

/* ---- memory ---- */

/* Counts a tensor for each of its labels. */
static double count_elements(const Pass *pass, const int32_t *labels, size_t rank) {
    double elements = 1;
    for (size_t i = 0; i < rank; i++)
        elements *= (double)pass->tree.label[labels[i]].length;
    for (size_t i = 0; i < rank; i++)
        pass->elements[labels[i]] += pass->tree.label[labels[i]].length > 1 ? elements : 0;
    return elements;
}

/* About the most elements that the pass holds: all values, the gradients of the shared ones, and a step's
 * copies. Operands of 16 bits are widened. */
static double count_held(const Pass *pass) {
    const Network *network = &pass->network;
    const Tree *tree = &pass->tree;
    bool is_narrow = network->dtype != network_work_dtype(network);
    double kept = 0;
    double copied = 0;
    memset(pass->elements, 0, network->label_count * sizeof *pass->elements);
    for (int32_t tensor = 0; tensor <= tree_root(tree); tensor++) {
        const Vertex *vertex = &tree->vertex[tensor];
        double elements = count_elements(pass, vertex->label, (size_t)vertex->rank);
        if (tree_is_leaf(tree, tensor)) {
            const size_t *start = &network->starts[tensor];
            kept += is_narrow ? count_elements(pass, network->labels + *start, start[1] - *start) : 0;
            continue;
        }
        XEinsumStep step = tree_step(tree, tensor);
        bool is_added_up = !vertex->varies && tensor < tree_root(tree) && tree->vertex[vertex->parent].varies;
        kept += elements * (1 + is_added_up);
        copied =
            fmax(copied, elements + tree->vertex[step.left].elements + tree->vertex[step.right].elements);
    }
    return kept + 2 * copied;
}

static double count_work(const Tree *tree) {
    return tree->shared_multiply_adds + tree->multiply_adds_in_a_slice * (double)tree->slices;
}

static XStatus halve_until_it_fits(Pass *pass, const XEinsumStep *steps) {
    const Network *network = &pass->network;
    double bytes = (double)budget_for(network, pass->node->saved);
    double room =
        (bytes - fmin(bytes / 4, MOST_WORKSPACE)) / (double)xm_dtype_size(network_work_dtype(network));
    for (;; tree_free(&pass->tree)) {
        TRY(tree_build(&pass->tree, network, steps, pass->parts, 0));
        double held = count_held(pass);
        size_t best = 0;
        for (size_t label = 0; label < network->label_count; label++)
            best = pass->elements[label] > pass->elements[best] ? label : best;
        if (held <= room || pass->elements[best] / 2 <= held / LEAST_SHARE_FREED ||
            count_work(&pass->tree) > MOST_REPEATS * count_work(&pass->planned) ||
            pass->halving_count == MOST_HALVINGS)
            return XM_OK;
        pass->halved[pass->halving_count++] = (int32_t)best;
        pass->parts[best] = lesser(2 * pass->parts[best], network->lengths[best]);
    }
}

/* ---- tensors by their labels ---- */

static int place_of(const int32_t *labels, int count, int32_t label) {
    int place = 0;
    while (place < count && labels[place] != label)
        place++;
    return place;
}

/* The slice at hand of a tensor whose axes have these labels. `term` gets those of the view, once each. */
static XTensor *view_slice(const Pass *pass, const XTensor *tensor, const int32_t *labels, Vertex *term) {
    Layout layout = {.offset = tensor->offset};
    for (int axis = 0; axis < tensor->rank; axis++) {
        Range range = tensor_dims(tensor)[axis] > 1 ? pass->range[labels[axis]] : (Range){0, 1};
        layout.offset += range.start * tensor_strides(tensor)[axis];
        if (tensor_dims(tensor)[axis] == 1 || pass->tree.label[labels[axis]].length == 1)
            continue;
        int own = place_of(term->label, layout.rank, labels[axis]);
        layout.rank += own == layout.rank;
        term->label[own] = labels[axis];
        layout.dim[own] = range.length;
        layout.stride[own] += tensor_strides(tensor)[axis];
    }
    term->rank = layout.rank;
    return DELIVER(tensor_view(tensor, &layout));
}

static XTensor *view_operand(const Pass *pass, const XTensor *tensor, int32_t leaf, Vertex *term) {
    return view_slice(pass, tensor, pass->network.labels + pass->network.starts[leaf], term);
}

/* Of the first two terms into the third. They have at most 48 labels, since each is in two of them. */
static XTensor *contract(const XTensor *a, const XTensor *b, const Vertex *const terms[3]) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    int32_t named[sizeof letters];
    int count = 0;
    char spec[3 * (XM_MAX_RANK + 2)];
    char *end = spec;
    for (int i = 0; i < 3; i++) {
        for (int axis = 0; axis < terms[i]->rank; axis++) {
            int letter = place_of(named, count, terms[i]->label[axis]);
            named[letter] = terms[i]->label[axis];
            count += letter == count;
            *end++ = letters[letter];
        }
        end = stpcpy(end, (const char *[]){",", "->", ""}[i]);
    }
    return xm_einsum(spec, a, b);
}

/* Takes over a view, and gives it in the dtype of the work with a vertex's labels, summed over any others. */
static XTensor *as_vertex(const Pass *pass, XTensor *view, const Vertex *term, const Vertex *vertex) {
    XDType work = network_work_dtype(&pass->network);
    if (!view || (view->dtype == work && term->rank == vertex->rank &&
                  memcmp(term->label, vertex->label, (size_t)term->rank * sizeof *term->label) == 0))
        return view;
    XTensor *wide = view->dtype == work ? view : xm_cast(view, work);
    XTensor *one = xm_scalar_like(wide, 1);
    XTensor *sum = contract(wide, one, (const Vertex *[]){term, &(Vertex){0}, vertex});
    xm_release(one);
    xm_release(wide == view ? NULL : wide);
    xm_release(view);
    return sum;
}

static XStatus status_of(const XTensor *tensor) {
    return tensor ? XM_OK : noted_cause()->status;
}

static XStatus contract_scaled(const Pass *pass, Scaled a, Scaled b, const Vertex *const terms[3],
                               Scaled *product) {
    *product = (Scaled){contract(a.tensor, b.tensor, terms), a.exponent + b.exponent};
    TRY(status_of(product->tensor));
    return pass->settings->rescales ? scaled_normalize(product) : XM_OK;
}

/* ---- up and down ---- */

/* Nothing needs the root's value. */
static XStatus go_up(const Pass *pass, bool varies) {
    const Tree *tree = &pass->tree;
    for (int32_t tensor = 0; tensor < tree_root(tree); tensor++) {
        const Vertex *vertex = &tree->vertex[tensor];
        if (vertex->varies != varies)
            continue;
        if (tree_is_leaf(tree, tensor)) {
            Vertex term;
            XTensor *view = view_operand(pass, pass->node->saved[tensor], tensor, &term);
            TRY(status_of(pass->of[tensor].value.tensor = as_vertex(pass, view, &term, vertex)));
        } else {
            XEinsumStep step = tree_step(tree, tensor);
            const Vertex *terms[] = {&tree->vertex[step.left], &tree->vertex[step.right], vertex};
            TRY(contract_scaled(pass, pass->of[step.left].value, pass->of[step.right].value, terms,
                                &pass->of[tensor].value));
        }
    }
    return XM_OK;
}

/* It repeats along the labels that were summed before any step. */
static XStatus give_to_operand(const Pass *pass, int32_t leaf) {
    const Vertex *vertex = &pass->tree.vertex[leaf];
    const XTensor *gradient = pass->of[leaf].gradient.tensor;
    Vertex term;
    XTensor *place = view_operand(pass, pass->of[leaf].whole_gradient, leaf, &term);
    TRY(status_of(place));
    Layout layout = {term.rank, gradient->offset};
    for (int axis = 0; axis < term.rank; axis++) {
        int own = place_of(vertex->label, vertex->rank, term.label[axis]);
        layout.dim[axis] = tensor_dims(place)[axis];
        layout.stride[axis] = own < vertex->rank ? tensor_strides(gradient)[own] : 0;
    }
    XStatus status = scaled_add_to(
        place, (Scaled){DELIVER(tensor_view(gradient, &layout)), pass->of[leaf].gradient.exponent});
    xm_release(place);
    return status;
}

/* Only a shared tensor gets more than one gradient. */
static XStatus give_to_factor(const Pass *pass, int32_t factor) {
    const Vertex *vertices = pass->tree.vertex;
    const Vertex *own = &vertices[factor];
    if (!pass->of[factor].is_wanted)
        return XM_OK;
    Scaled *gradient = &pass->of[factor].gradient;
    Scaled earlier = *gradient;
    TRY(contract_scaled(pass, pass->of[own->parent].gradient, pass->of[own->sibling].value,
                        (const Vertex *[]){&vertices[own->parent], &vertices[own->sibling], own}, gradient));
    return earlier.tensor ? scaled_add(gradient, earlier) : XM_OK;
}

static XStatus go_down(const Pass *pass, bool varies) {
    const Tree *tree = &pass->tree;
    if (tree->vertex[tree_root(tree)].varies == varies) {
        Vertex term;
        XTensor *view = view_slice(pass, pass->node->gradient, pass->network.output, &term);
        XTensor *gradient = as_vertex(pass, view, &term, &tree->vertex[tree_root(tree)]);
        TRY(status_of(gradient));
        pass->of[tree_root(tree)].gradient = (Scaled){gradient, -(double)pass->settings->exponent};
    }
    for (int32_t tensor = tree_root(tree); tensor >= 0; tensor--) {
        if (tree->vertex[tensor].varies != varies)
            continue;
        scaled_release(&pass->of[tensor].value);
        if (!tree_is_leaf(tree, tensor)) {
            TRY(give_to_factor(pass, tree_step(tree, tensor).left));
            TRY(give_to_factor(pass, tree_step(tree, tensor).right));
        } else if (pass->of[tensor].is_wanted) {
            TRY(give_to_operand(pass, tensor));
        }
        scaled_release(&pass->of[tensor].gradient);
    }
    return XM_OK;
}

/* The slice at hand, by the halvings from this one on. */
static XStatus pass_halves(const Pass *pass, int halving) {
    if (halving == pass->halving_count) {
        TRY(go_up(pass, true));
        return go_down(pass, true);
    }
    Range *range = &pass->range[pass->halved[halving]];
    const Range whole = *range;
    const Range halves[] = {{whole.start, whole.length / 2},
                            {whole.start + whole.length / 2, whole.length - whole.length / 2}};
    for (int i = whole.length == 1; i < 2; i++) {
        *range = halves[i];
        TRY(pass_halves(pass, halving + 1));
    }
    *range = whole;
    return XM_OK;
}

static void choose_slice(const Pass *pass, int64_t slice) {
    for (size_t i = 0; i < pass->network.label_count; i++) {
        const TreeLabel *label = &pass->planned.label[i];
        int64_t part = label_part(label, slice);
        int64_t shorter = pass->network.lengths[i] / label->parts;
        pass->range[i] =
            (Range){part * shorter + lesser(part, label->longer), shorter + (part < label->longer)};
    }
}

/* ---- the whole ---- */

static XStatus begin_gradients(const Pass *pass) {
    const Tree *tree = &pass->planned;
    for (int32_t tensor = 0; tensor <= tree_root(tree); tensor++) {
        Tensors *own = &pass->of[tensor];
        if (tree_is_leaf(tree, tensor) && (own->is_wanted = wants_gradient(pass->node, (size_t)tensor)))
            TRY(status_of(own->whole_gradient = xm_zeros(pass->node->pool, network_work_dtype(&pass->network),
                                                         input_shape(pass->node, (size_t)tensor))));
        if (tensor < tree_root(tree))
            pass->of[tree->vertex[tensor].parent].is_wanted |= own->is_wanted;
    }
    return XM_OK;
}

static XStatus give_gradients(const Pass *pass) {
    for (size_t i = 0; i < pass->network.operand_count; i++) {
        XTensor *gradient = pass->of[i].whole_gradient;
        if (gradient)
            TRY(gradient_give(
                pass->node, i,
                gradient->dtype == pass->network.dtype ? gradient : xm_cast(gradient, pass->network.dtype)));
    }
    return XM_OK;
}

static XStatus pass_back(Pass *pass) {
    const Settings *settings = pass->settings;
    Node *node = pass->node;
    TRY(network_from_labels(&pass->network, labels_of(settings, node->input_count), settings->output,
                            settings->output_rank, node->saved, node->input_count));
    memcpy(pass->parts, settings->parts, settings->label_count * sizeof *pass->parts);
    TRY(tree_build(&pass->planned, &pass->network, steps_of(settings), settings->parts, 0));
    TRY(begin_gradients(pass));
    TRY(halve_until_it_fits(pass, steps_of(settings)));
    choose_slice(pass, settings->first);
    TRY(go_up(pass, false));
    for (int64_t slice = settings->first; slice < settings->end; slice++) {
        choose_slice(pass, slice);
        TRY(pass_halves(pass, 0));
    }
    TRY(go_down(pass, false));
    return give_gradients(pass);
}

static XStatus contraction_backward(Node *node) {
    const Settings *settings = node->settings;
    Pass pass = {node, settings};
    Arrays arrays = {0};
    ADD_ARRAY(&arrays, pass.parts, settings->label_count);
    ADD_ARRAY(&arrays, pass.elements, settings->label_count + 1);
    ADD_ARRAY(&arrays, pass.range, settings->label_count);
    ADD_ARRAY(&arrays, pass.of, 2 * node->input_count);
    XStatus status = arrays.has_failed ? fail_records() : pass_back(&pass);
    arrays_free(&arrays);
    tree_free(&pass.tree);
    tree_free(&pass.planned);
    network_free(&pass.network);
    return status;
}

XTensor *record_contraction(XTensor *result, const char *name, const Scheme *scheme, XTensor *const *operands,
                            const SliceRange *range) {
    if (!result || !tape_is_open())
        return result;
    const Network *network = scheme->network;
    size_t count = network->operand_count;
    size_t bytes[] = {network->label_count * sizeof *scheme->parts, (count - 1) * sizeof *scheme->steps,
                      network->starts[count] * sizeof *network->labels};
    size_t all_bytes = sizeof(Settings) + bytes[0] + bytes[1] + bytes[2];
    Settings *settings = malloc(all_bytes);
    if (!settings)
        return tensor_if_ok(result, fail_records());
    *settings = (Settings){range->first,     range->end,           range->exponent ? *range->exponent : 0,
                           scheme->rescales, network->label_count, network->output_rank};
    memcpy(settings->output, network->output, sizeof settings->output);
    memcpy(settings->parts, scheme->parts, bytes[0]);
    memcpy(steps_of(settings), scheme->steps, bytes[1]);
    memcpy(labels_of(settings, count), network->labels, bytes[2]);
    tape_record(result, &(Operation){name, contraction_backward, .list = operands, count,
                                     .settings = settings, all_bytes, .saves_list = true});
    free(settings);
    return result;
}
