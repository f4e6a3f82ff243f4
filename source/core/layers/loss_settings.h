/* What both cross-entropies do about an XLoss, outside their kernels. */
#ifndef XMEM_CORE_LAYERS_LOSS_SETTINGS_H
#define XMEM_CORE_LAYERS_LOSS_SETTINGS_H

#include "core/grad/rule.h"
#include "core/reduce/loss_parameters.h"
#include "xmem/loss.h"

/* Checks the settings, for integer labels. They then skip nothing that the labels' dtype cannot hold. */
XStatus loss_resolve(XLoss *settings, const XTensor *labels);

/* On a tape, the numbers are the kernel's parameters, and the first whole number is its seed. */
static inline XLoss recorded_loss(const Node *node) {
    return (XLoss){node->number[LOSS_SKIPS] != 0, node->whole[0], node->number[LOSS_SMOOTHING]};
}

/* True for each row that is not skipped, for settings that skip. What it makes belongs to the scope. */
XTensor *kept_rows(const XTensor *labels, XLoss settings);

/* The result that the settings ask for, from the rows' losses, which it takes over. They may be NULL. */
XTensor *loss_finish(XTensor *losses, const XTensor *labels, XLoss settings);

#endif
