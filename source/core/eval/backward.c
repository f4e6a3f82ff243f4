/* The gradients' program is derived when the formula is recorded, since it tells which operands to keep. The
 * tape has its steps as the node's settings, and their count as its first whole number. */
#include "core/eval/backward.h"

#include <stdlib.h>
#include <string.h>

#include "core/check.h"
#include "core/eval/derive.h"
#include "core/eval/run.h"
#include "core/kernel.h"
#include "core/map/rules.h"

_Static_assert((int)LETTERS <= (int)MAX_SAVED && LETTERS + 2 <= MAX_OPERANDS,
               "a pass takes all, and gives one");

/* ---- the rule ---- */

typedef struct {
    Node *node;
    Program all; /* with the stores from `first_store` on */
    int first_store;
    const XTensor *inputs[GRADIENT + 1];
} Gradients;

/* Whether a store would only copy the result's gradient. */
static bool passes_through(const Gradients *it, const Step *store) {
    const Step *value = &it->all.step[store->argument[0]];
    return value->action == LOAD && value->operand == GRADIENT &&
           store->dtype == dtype_scalar(it->node->gradient->dtype);
}

/* The earliest store that has the same values. */
static const Step *first_alike(const Gradients *it, const Step *store) {
    const Step *first = &it->all.step[it->first_store];
    while (first->argument[0] != store->argument[0] || first->dtype != store->dtype)
        first++;
    return first;
}

/* Makes `pass` the program of as many stores from *next on as a kernel takes, and moves that past them. */
static void choose_stores(const Gradients *it, int *next, Program *pass) {
    int room = MAX_OPERANDS - __builtin_popcount(program_operands(&it->all, LOAD));
    pass->count = it->first_store;
    memcpy(pass->step, it->all.step, (size_t)pass->count * sizeof(Step));
    for (; *next < it->all.count && pass->count - it->first_store < room; ++*next) {
        const Step *store = &it->all.step[*next];
        if (!passes_through(it, store) && first_alike(it, store) == store)
            pass->step[pass->count++] = *store;
    }
    program_prune(pass);
}

/* A lone result may take the place of the gradient that it is made from. */
static XTensor *new_result(const Gradients *it, const Step *store) {
    const XTensor *gradient = it->node->gradient;
    XDType dtype = with_scalar(gradient->dtype, store->dtype);
    bool is_lone = dtype == gradient->dtype && gradient_is_spare(it->node);
    for (int s = it->first_store; s < it->all.count; s++)
        is_lone &= first_alike(it, &it->all.step[s]) == store;
    return is_lone ? tensor_contiguous(gradient)
                   : tensor_new(it->node->pool, dtype, gradient->rank, tensor_dims(gradient));
}

static XStatus run_pass(const Gradients *it, Program *pass, XTensor **results) {
    const Step *stores = &it->all.step[it->first_store];
    const Step *end = &it->all.step[it->all.count];
    uint32_t stored = program_operands(pass, STORE);
    for (const Step *store = stores; store < end; store++)
        if (stored >> store->operand & 1 && !(results[store->operand] = new_result(it, store)))
            return noted_cause()->status;
    TRY(program_run(pass, results, it->inputs));
    for (const Step *store = stores; store < end; store++) {
        const XTensor *result = results[first_alike(it, store)->operand];
        if (result)
            TRY(gradient_add(it->node, (size_t)store->operand, result));
    }
    return XM_OK;
}

static XStatus give_all(const Gradients *it, Program *pass) {
    for (int next = it->first_store; next < it->all.count;) {
        XTensor *results[LETTERS] = {NULL};
        choose_stores(it, &next, pass);
        XStatus status = pass->count > 0 ? run_pass(it, pass, results) : XM_OK;
        for (int letter = 0; letter < LETTERS; letter++)
            xm_release(results[letter]);
        TRY(status);
    }
    for (const Step *store = &it->all.step[it->first_store]; store < &it->all.step[it->all.count]; store++)
        if (passes_through(it, store))
            TRY(gradient_add(it->node, (size_t)store->operand, it->node->gradient));
    return XM_OK;
}

static XStatus formula_backward(Node *node) {
    Gradients it = {node, {(Step *)node->settings, (int)node->whole[0]}, .inputs[GRADIENT] = node->gradient};
    it.first_store = it.all.count - __builtin_popcount(program_operands(&it.all, STORE));
    for (int letter = 0; letter < LETTERS; letter++)
        it.inputs[letter] = node->saved[letter];
    Program pass = {malloc((size_t)it.all.count * sizeof(Step))};
    XStatus status = pass.step ? give_all(&it, &pass) : fail_records();
    free(pass.step);
    return status;
}

/* ---- recording ---- */

static bool has_complex_numbers(const Program *program) {
    for (int s = 0; s < program->count; s++)
        if (scalar_is_complex(program->step[s].dtype))
            return true;
    return false;
}

XStatus formula_record_make(FormulaRecord *record, const Program *program, const XTensor *const *operands) {
    *record = (FormulaRecord){{"xm_eval", .list = (XTensor *const *)record->inputs}};
    Operation *operation = &record->operation;
    XDType scalars[LETTERS] = {0};
    uint32_t wanted = 0;
    for (size_t letter = 0; letter < LETTERS; letter++) {
        if (!(record->inputs[letter] = operands[letter]))
            continue;
        scalars[letter] = dtype_scalar(operands[letter]->dtype);
        wanted |= (uint32_t)is_recorded(operands[letter]) << letter;
        operation->count = letter + 1;
    }
    if (wanted == 0 || has_complex_numbers(program))
        return XM_OK;

    TRY(derive_program(program, wanted, scalars, &record->derived));
    uint32_t loaded = program_operands(&record->derived, LOAD);
    uint32_t stored = program_operands(&record->derived, STORE);
    for (size_t letter = 0; letter < LETTERS; letter++) {
        operation->saved[letter] = loaded >> letter & 1 ? operands[letter] : NULL;
        record->inputs[letter] = (wanted & ~stored) >> letter & 1 ? NULL : operands[letter];
    }
    operation->backward = formula_backward;
    operation->whole[0] = record->derived.count;
    operation->settings = record->derived.step;
    operation->settings_bytes = (size_t)record->derived.count * sizeof(Step);
    return XM_OK;
}

void formula_record_free(FormulaRecord *record) {
    free(record->derived.step);
}
