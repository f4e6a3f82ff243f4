/* The public forms of fused formulas: the checks on their tensors, broadcasting and overlap. */
#include "xmem/eval.h"

#include "core/check.h"
#include "core/eval/backward.h"
#include "core/eval/lower.h"
#include "core/eval/run.h"
#include "core/eval/stepwise.h"
#include "core/map/map.h"
#include "core/map/rules.h"
#include "core/temporaries.h"
#include "tensor/access.h"
#include "tensor/list.h"

typedef struct {
    const XTensor *operand[LETTERS]; /* NULL unless it is named */
    const XTensor *first;            /* of those, or else of the list */
    XDType dtype;                    /* of the result */
    Program program;
    Step steps[MAX_STEPS];
} Formula;

/* ---- checks ---- */

static XStatus check_operand(const XTensor *operand, const XTensor *first) {
    TRY(check_same_device(first, operand));
    TRY(dtype_check_computable(operand->dtype));
    if (dtype_components(operand->dtype) != dtype_components(first->dtype))
        return fail_pair(XM_ERR_ARGUMENT, "the lanes differ", first, operand);
    return XM_OK;
}

static XStatus translate(Formula *formula, const char *text, XTensor *const *operands, size_t count) {
    if (!text)
        return fail(XM_ERR_ARGUMENT, "the formula is NULL");
    Syntax syntax;
    TRY(parse_formula(text, count, &syntax));
    if (count == 0 || count > LETTERS)
        return fail(XM_ERR_ARGUMENT, "a formula has 1 to %d operands, not %zu", LETTERS, count);
    formula->first = operands[syntax.letters ? __builtin_ctz(syntax.letters) : 0];
    TRY(dtype_check_computable(formula->first->dtype));
    XDType scalars[LETTERS];
    for (size_t letter = 0; letter < LETTERS; letter++) {
        formula->operand[letter] = syntax.letters >> letter & 1 ? operands[letter] : NULL;
        scalars[letter] = letter < count ? dtype_scalar(operands[letter]->dtype) : XM_BOOL;
        if (formula->operand[letter])
            TRY(check_operand(operands[letter], formula->first));
    }
    formula->program.step = formula->steps;
    TRY(lower_formula(&syntax, scalars, &formula->program));
    formula->dtype = with_scalar(formula->first->dtype, formula->steps[formula->program.count - 1].dtype);
    return XM_OK;
}

static XStatus check_destination(const XTensor *dst, const Formula *formula) {
    TRY(check_same_device(dst, formula->first));
    for (int letter = 0; letter < LETTERS; letter++) {
        const XTensor *operand = formula->operand[letter];
        if (operand && !broadcasts_to(operand, dst->rank, tensor_dims(dst)))
            return fail_pair(XM_ERR_SHAPE, "an operand does not broadcast to the destination", operand, dst);
    }
    if (dst->dtype != formula->dtype)
        return fail(XM_ERR_ARGUMENT, "the dtypes differ: the formula gives %s, and the destination is %s",
                    dtype_text(formula->dtype).text, tensor_text(dst).text);
    return tensor_check_writable(dst);
}

static bool has_sparse_operand(const Formula *formula) {
    for (int letter = 0; letter < LETTERS; letter++)
        if (formula->operand[letter] && tensor_is_sparse(formula->operand[letter]))
            return true;
    return false;
}

/* ---- a new result ---- */

static XTensor *run_new(Formula *formula, const XShape *shape) {
    XTensor *result = tensor_new(result_pool(formula->first), formula->dtype, shape->rank, shape->dim);
    return result ? tensor_if_ok(result, program_run(&formula->program, &result, formula->operand)) : NULL;
}

static XTensor *eval(const char *text, XTensor *const *operands, size_t count) {
    Formula formula;
    XShape shape;
    TRY_OR_NULL(translate(&formula, text, operands, count));
    TRY_OR_NULL(broadcast_shape(formula.operand, LETTERS, &shape));
    if (has_sparse_operand(&formula))
        return stepwise_new(&formula.program, formula.operand, formula.first);
    if (!tape_is_open())
        return run_new(&formula, &shape);
    FormulaRecord record;
    XTensor *result = NULL;
    if (formula_record_make(&record, &formula.program, formula.operand) == XM_OK)
        result = tape_record(run_new(&formula, &shape), &record.operation);
    formula_record_free(&record);
    return result;
}

XTensor *xm_eval(const char *formula, XTensor *const *operands, size_t count) {
    TRY_OR_NULL(CHECK_LIST(operands, count));
    return DELIVER(eval(formula, operands, count));
}

/* ---- in place ---- */

static XStatus run_into(XTensor *dst, Formula *formula, Temporaries *copies) {
    if (has_sparse_operand(formula))
        return stepwise_into(dst, &formula->program, formula->operand, formula->first);
    if (tensor_is_sparse(dst)) {
        XShape shape;
        TRY(broadcast_shape(formula->operand, LETTERS, &shape));
        const XTensor *result = temporaries_keep(copies, run_new(formula, &shape));
        return result ? map_into(dst, &(Map){FORMULA_COPY, {result}, .dtype = dst->dtype})
                      : noted_cause()->status;
    }
    const XTensor *inputs[LETTERS];
    for (int letter = 0; letter < LETTERS; letter++) {
        const XTensor *operand = inputs[letter] = formula->operand[letter];
        if (operand && tensor_count(dst) > 0 && is_spoilt_by_writing(operand, dst) &&
            !(inputs[letter] = temporaries_keep(copies, scratch_copy(result_pool(dst), operand))))
            return noted_cause()->status;
    }
    return program_run(&formula->program, &dst, inputs);
}

static XStatus eval_into(XTensor *dst, const char *text, XTensor *const *operands, size_t count) {
    Formula formula;
    __attribute__((cleanup(temporaries_release))) Temporaries copies = {0};
    TRY(translate(&formula, text, operands, count));
    TRY(check_destination(dst, &formula));
    TRY(run_into(dst, &formula, &copies));
    if (!tape_is_open())
        return XM_OK;
    const XTensor *recorded[MAX_NODE_INPUTS] = {NULL}; /* one is as good as all */
    for (int letter = 0; letter < LETTERS; letter++)
        if (is_recorded(formula.operand[letter]))
            recorded[0] = formula.operand[letter];
    return tape_record_write(XM_OK, "xm_eval_into", dst, recorded);
}

XStatus xm_eval_into(XTensor *dst, const char *formula, XTensor *const *operands, size_t count) {
    if (!LIVE(dst))
        return MISSING();
    TRY(CHECK_LIST(operands, count));
    return REPORT(eval_into(dst, formula, operands, count));
}
