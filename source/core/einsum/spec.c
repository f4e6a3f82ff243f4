#include "core/einsum/spec.h"

#include <inttypes.h>
#include <string.h>

#include "core/check.h"
#include "core/map/map.h"

/* In a term as it is written, until the number of its axes is known. */
enum { ELLIPSIS = '.' };

enum { LONGEST_QUOTE = 72 };

bool labels_contain(const Labels *labels, AxisLabel label) {
    return memchr(labels->at, label, (size_t)labels->count) != NULL;
}

static bool is_letter(int code) {
    return (code >= 'A' && code <= 'Z') || (code >= 'a' && code <= 'z');
}

typedef struct {
    char text[16];
} LabelText;

static LabelText label_text(AxisLabel label) {
    LabelText text = {"an axis of ..."};
    if (is_letter(label))
        (void)snprintf(text.text, sizeof text.text, "label '%c'", label);
    return text;
}

/* ---- the text ---- */

typedef struct {
    const char *text, *next;
    size_t count;
    Labels *axes, *output; /* empty at first */
    bool has_arrow;
} Parser;

static bool skip_over(Parser *parser, const char *token) {
    parser->next += strspn(parser->next, " \t");
    bool found = strncmp(parser->next, token, strlen(token)) == 0;
    if (found)
        parser->next += strlen(token);
    return found;
}

static XStatus fail_expecting(const Parser *parser, const char *expected) {
    return fail(XM_ERR_ARGUMENT, "a letter or %s is expected at offset %td", expected,
                parser->next - parser->text);
}

static XStatus read_term(Parser *parser, Labels *term) {
    for (int letters = 0; letters <= XM_MAX_RANK;) {
        if (skip_over(parser, "...")) {
            if (labels_contain(term, ELLIPSIS))
                return fail(XM_ERR_ARGUMENT, "a term has ... twice");
            labels_add(term, ELLIPSIS);
        } else if (is_letter(*parser->next)) {
            labels_add(term, (AxisLabel)*parser->next++);
            letters++;
        } else {
            return XM_OK;
        }
    }
    return fail(XM_ERR_SHAPE, "a term has more than %d labels", XM_MAX_RANK);
}

static XStatus read_spec(Parser *parser) {
    for (size_t i = 0; i < parser->count; i++) {
        if (i > 0 && !skip_over(parser, ","))
            return fail_expecting(parser, "a comma");
        TRY(read_term(parser, &parser->axes[i]));
    }
    parser->has_arrow = skip_over(parser, "->");
    if (parser->has_arrow)
        TRY(read_term(parser, parser->output));
    if (*parser->next != '\0')
        return fail_expecting(parser, parser->has_arrow ? "the end" : "an arrow");
    return XM_OK;
}

/* Puts the labels of `count` axes in the place of the ellipsis, if there is one. */
static void expand_ellipsis(Labels *term, int count) {
    Labels written = *term;
    term->count = 0;
    for (int i = 0; i < written.count; i++) {
        if (written.at[i] != ELLIPSIS)
            labels_add(term, written.at[i]);
        else
            for (int back = count - 1; back >= 0; back--)
                labels_add(term, (AxisLabel)back);
    }
}

/* ---- the operands ---- */

/* Gives each axis a label, and raises `unnamed` to the number that the ellipsis stands for. */
static XStatus label_axes(Labels *axes, const XTensor *tensor, size_t index, int *unnamed) {
    bool has_ellipsis = labels_contain(axes, ELLIPSIS);
    int letters = axes->count - has_ellipsis;
    if (has_ellipsis ? letters > tensor->rank : letters != tensor->rank)
        return fail(XM_ERR_SHAPE, "operand %zu has rank %d, and its term %d", index, tensor->rank, letters);
    expand_ellipsis(axes, tensor->rank - letters);
    if (tensor->rank - letters > *unnamed)
        *unnamed = tensor->rank - letters;
    return XM_OK;
}

static XStatus learn_lengths(int64_t *lengths, const Labels *axes, const XTensor *tensor) {
    Labels seen = {0};
    int64_t own[LABELS];
    for (int axis = 0; axis < axes->count; axis++) {
        AxisLabel label = axes->at[axis];
        int64_t length = tensor_dims(tensor)[axis];
        bool is_diagonal = labels_contain(&seen, label);
        int64_t known = is_diagonal ? own[label] : lengths[label];
        if (length != known && (is_diagonal || (length != 1 && known != 1)))
            return fail(XM_ERR_SHAPE, "%s has the lengths %" PRId64 " and %" PRId64, label_text(label).text,
                        known, length);
        labels_add(&seen, label);
        own[label] = length;
        if (length != 1)
            lengths[label] = length;
    }
    return XM_OK;
}

void term_set(Term *term, const XTensor *tensor, const Labels *axes) {
    *term = (Term){.tensor = tensor};
    for (int axis = 0; axis < axes->count; axis++) {
        AxisLabel label = axes->at[axis];
        if (tensor_dims(tensor)[axis] == 1)
            continue;
        if (!labels_contain(&term->labels, label))
            labels_add(&term->labels, label);
        if (tensor_count(tensor) > 0)
            term->stride[label] += tensor_strides(tensor)[axis];
    }
}

/* ---- the output ---- */

/* The labels of all operands in the order in which they first occur, and how often each does. */
typedef struct {
    Labels labels;
    int uses[LABELS];
} Tally;

static void tally_axes(Tally *tally, const Labels *axes) {
    for (int axis = 0; axis < axes->count; axis++)
        if (tally->uses[axes->at[axis]]++ == 0)
            labels_add(&tally->labels, axes->at[axis]);
}

/* As it would be written. */
static void imply_output(Labels *output, SpecKind kind, const Tally *tally) {
    if (kind == SUMS_LABELS) {
        labels_add(output, ELLIPSIS);
        for (int letter = 'A'; letter <= 'z'; letter++)
            if (tally->uses[letter] == 1)
                labels_add(output, (AxisLabel)letter);
        return;
    }
    for (int i = 0; i < tally->labels.count; i++) {
        AxisLabel label = is_letter(tally->labels.at[i]) ? tally->labels.at[i] : ELLIPSIS;
        if (!labels_contain(output, label))
            labels_add(output, label);
    }
}

static XStatus check_output(const Labels *output, SpecKind kind, const Tally *tally) {
    for (int i = 0; i < output->count; i++) {
        AxisLabel label = output->at[i];
        if (tally->uses[label] == 0)
            return fail(XM_ERR_ARGUMENT, "no operand has the result's %s", label_text(label).text);
        if (memchr(output->at, label, (size_t)i))
            return fail(XM_ERR_ARGUMENT, "the result has %s twice", label_text(label).text);
    }
    for (int i = 0; i < tally->labels.count; i++) {
        AxisLabel label = tally->labels.at[i];
        if (!labels_contain(output, label) && (kind == KEEPS_LABELS || !is_letter(label)))
            return fail(XM_ERR_ARGUMENT, "the result lacks %s", label_text(label).text);
    }
    if (output->count > XM_MAX_RANK)
        return fail(XM_ERR_SHAPE, "the result would have %d axes, of at most %d", output->count, XM_MAX_RANK);
    return XM_OK;
}

/* ---- the whole ---- */

static XStatus label_all(Parser *parser, SpecKind kind, const XTensor *const *operands) {
    TRY(read_spec(parser));
    Tally tally = {0};
    int unnamed = 0;
    for (size_t i = 0; i < parser->count; i++) {
        TRY(label_axes(&parser->axes[i], operands[i], i, &unnamed));
        tally_axes(&tally, &parser->axes[i]);
    }
    if (!parser->has_arrow)
        imply_output(parser->output, kind, &tally);
    expand_ellipsis(parser->output, unnamed);
    return check_output(parser->output, kind, &tally);
}

static XStatus match(Spec *spec, SpecKind kind, const char *text, const XTensor *const operands[2]) {
    Labels axes[2] = {0};
    spec->output.count = 0;
    TRY(label_all(&(Parser){text, text, 2, axes, &spec->output}, kind, operands));
    for (int label = 0; label < LABELS; label++)
        spec->length[label] = 1;
    for (int i = 0; i < 2; i++) {
        TRY(learn_lengths(spec->length, &axes[i], operands[i]));
        term_set(&spec->term[i], operands[i], &axes[i]);
    }
    XShape shape = spec_shape(spec, &spec->output);
    return dims_check(shape.rank, shape.dim, operands[0]->element_bytes);
}

static XStatus match_many(Parser *parser, const XTensor *const *operands) {
    TRY(label_all(parser, SUMS_LABELS, operands));
    int64_t lengths[LABELS];
    for (int label = 0; label < LABELS; label++)
        lengths[label] = 1;
    for (size_t i = 0; i < parser->count; i++)
        TRY(learn_lengths(lengths, &parser->axes[i], operands[i]));
    return XM_OK;
}

/* A message quotes a spec as far as it is printable. */
static int quoted_length(const char *text) {
    int length = 0;
    while (length < LONGEST_QUOTE && text[length] >= ' ' && text[length] <= '~')
        length++;
    return length;
}

/* Puts the spec before the noted cause. */
static XStatus fail_in_spec(const char *text) {
    Cause cause = *noted_cause();
    int quoted = quoted_length(text);
    return fail(cause.status, "in \"%.*s\"%s, %s", quoted, text, text[quoted] ? " and so on" : "",
                cause.text);
}

XStatus spec_label_axes(const char *text, const XTensor *const *operands, size_t count, Labels *axes,
                        Labels *output) {
    if (!text)
        return fail(XM_ERR_ARGUMENT, "the spec is NULL");
    output->count = 0;
    return match_many(&(Parser){text, text, count, axes, output}, operands) == XM_OK ? XM_OK
                                                                                     : fail_in_spec(text);
}

XStatus spec_parse(Spec *spec, SpecKind kind, const char *text, const XTensor *a, const XTensor *b) {
    TRY(check_alike(a, b));
    if (!text)
        return fail_pair(XM_ERR_ARGUMENT, "the spec is NULL", a, b);
    XStatus status = match(spec, kind, text, (const XTensor *[]){a, b});
    if (status == XM_OK)
        return XM_OK;
    (void)fail_in_spec(text);
    Cause cause = *noted_cause();
    return fail_pair(status, cause.text, a, b);
}

XShape spec_shape(const Spec *spec, const Labels *labels) {
    XShape shape = {labels->count};
    for (int axis = 0; axis < labels->count; axis++)
        shape.dim[axis] = spec->length[labels->at[axis]];
    return shape;
}

void term_layout(const Spec *spec, const Term *term, const Labels *labels, Layout *layout) {
    layout->rank = labels->count;
    layout->offset = term->tensor->offset;
    for (int axis = 0; axis < labels->count; axis++) {
        layout->dim[axis] = spec->length[labels->at[axis]];
        layout->stride[axis] = term->stride[labels->at[axis]];
    }
}

XTensor *term_view(const Spec *spec, const Term *term, const Labels *labels) {
    Layout layout;
    term_layout(spec, term, labels, &layout);
    return tensor_view(term->tensor, &layout);
}

XTensor *spec_combine(const Spec *spec, FormulaId formula) {
    XTensor *first = term_view(spec, &spec->term[0], &spec->output);
    XTensor *second = first ? term_view(spec, &spec->term[1], &spec->output) : NULL;
    XTensor *result = second ? map_new(&(Map){formula, {first, second}}) : NULL;
    xm_release(first);
    xm_release(second);
    return result;
}
