/* The fault sweep's exchanges through DLPack. */
#include "io/dlpack_abi.h"
#include "test/fault/sweep.h"
#include "test/support/sample.h"

static XStatus lend_and_take_back(Scene *scene, XTensor *tensor, XAccess access) {
    DLManagedTensorVersioned *managed = xm_to_dlpack(tensor, access);
    XTensor *taken = xm_from_dlpack(managed);
    if (managed && !taken)
        managed->deleter(managed);
    XStatus status = MAKES(xm_clone(taken));
    xm_release(taken);
    return status;
}

SWEEP(dlpack_for_reading, 0, lend_and_take_back(scene, T(TURNED), XM_READ))
SWEEP(dlpack_for_writing, WRITES(CLONE), lend_and_take_back(scene, T(CLONE), XM_READ_WRITE))
