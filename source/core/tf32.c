#include "core/tf32.h"

static _Thread_local bool allows_tf32;

bool xm_allow_tf32(bool allowed) {
    bool before = allows_tf32;
    allows_tf32 = allowed;
    return before;
}

bool tf32_is_allowed(void) {
    return allows_tf32;
}
