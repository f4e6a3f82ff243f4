/* A formula on the tape. */
#ifndef XMEM_CORE_EVAL_BACKWARD_H
#define XMEM_CORE_EVAL_BACKWARD_H

#include "core/eval/program.h"
#include "core/grad/rule.h"

/* Describes a program of lower_formula as an operation for tape_record. It points into the record, which is
 * freed afterwards, also after a failure. `operands` has NULL for the letters that are not named. */
typedef struct {
    Operation operation;
    const XTensor *inputs[LETTERS];
    Program derived;
} FormulaRecord;

XStatus formula_record_make(FormulaRecord *record, const Program *program, const XTensor *const *operands);
void formula_record_free(FormulaRecord *record);

#endif
