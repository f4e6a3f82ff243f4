/* Ending a tape that the user names. */
#ifndef XMEM_CORE_GRAD_TAPE_H
#define XMEM_CORE_GRAD_TAPE_H

#include "core/grad/record.h"

/* XM_ERR_ARGUMENT unless the user's handle names own_tape. */
XStatus tape_check_handle(const XTape *handle);

/* Ends own_tape if the handle names it, after a backward pass with this status. */
void tape_end_after(const XTape *handle, XStatus status);

#endif
