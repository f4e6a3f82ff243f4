/* The kernel ROTARY, which turns the pairs of each row. All its operands have the same leading axes, if any,
 * which count the rows. */
#ifndef XMEM_CORE_LAYERS_ROTARY_H
#define XMEM_CORE_LAYERS_ROTARY_H

#include "core/kernel.h"

/* The first two are [..., width]. The tables are [..., width / 2], and may be f32 for narrower rows. */
enum { ROTATED, UNROTATED, COSINES, SINES, ROTARY_OPERANDS };

/* An XPairing, and a factor for the sines: 1, or -1 to turn back. */
enum { ROTARY_PAIRING, ROTARY_SENSE };

#endif
