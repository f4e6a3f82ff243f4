/* The formulas on the host, as loops over arrays of a wide type. */
#ifndef XMEM_CORE_MAP_CPU_APPLY_H
#define XMEM_CORE_MAP_CPU_APPLY_H

#include <stdbool.h>
#include <stdint.h>

#include "core/map/formula.h"

/* Applies a formula to the result's array and MAX_INPUTS more, which may be NULL past its inputs. An
 * input's may be the result's, but no others overlap. An element's bits do not depend on its place. */
typedef void Apply(FormulaId formula, void *const *arrays, const double *numbers, int64_t count);

/* The elements of which a count should be a multiple, for speed. */
enum { LONGEST_VECTOR = 16 };

/* By the dtype of the wide type. */
extern Apply *const cpu_appliers[];

/* Whether it calls a function of core/cpu/vector.h, which takes as long as some ten additions. */
bool has_vector_math(FormulaId formula);

#endif
