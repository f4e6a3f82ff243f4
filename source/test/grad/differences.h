/* Checking gradients against central finite differences, in f64. */
#ifndef XMEM_TEST_GRAD_DIFFERENCES_H
#define XMEM_TEST_GRAD_DIFFERENCES_H

#include "test/core/reference.h"

enum { MOST_SOURCES = 3 };

/* Any result of the sources, the same each time that it is called. */
typedef XTensor *Function(XTensor *const *x);

/* A scattered view with values in [low, high), no two of which lie close. */
XTensor *spread_view(XShape shape, double low, double high);

/* Checks the gradient of a random weighted sum of the function's result, along random directions. A sparse
 * source counts as dense. It writes to the sources, and then restores them. */
void check_gradients(Function *function, XTensor *const *sources, size_t count);

#endif
