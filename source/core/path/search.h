/* The search for a cheap order that fits. */
#ifndef XMEM_CORE_PATH_SEARCH_H
#define XMEM_CORE_PATH_SEARCH_H

#include "core/path/tree.h"

/* Each leaves the tree labelled and measured, with the best that it has found, which may not fit. False
 * without memory. */

bool search_steps(Tree *tree, const PathOptions *options);

/* For a measured tree, whose steps stay. */
bool search_slicing(Tree *tree, const PathOptions *options);

#endif
