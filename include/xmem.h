/* xmem: pooled tensors that move between CPU and GPU at the speed of the bus.
 *
 * Errors     A call that makes something returns it, or NULL. Any other call that can fail returns XStatus. A
 *            failed call changes no value or handle, though it may have trimmed, spilled, unshared a clone or
 *            dropped a mirror. A device fault can leave a destination partly written; after a call has
 *            returned, it is XM_ERR_DEVICE from the next call that waits. A NULL handle, in a list too, fails
 *            the call at once with the thread's earlier status and cause, so a chain of calls is checked
 *            once, at its end; such an argument is never optional. The library never exits, aborts or prints
 *            unasked.
 * Lists      A call on a list reserves its room in every tier before it writes, so for want of room it
 *            changes all of its tensors or none. Only a device fault, or work pending on a stream that is
 *            being captured, can stop it part of the way.
 * Ownership  Each XTensor a call returns is released once, by xm_release or by the end of its scope. So is
 *            each that it stores through a pointer; after a failure those are NULL. What an xm_THING_new
 *            makes, xm_THING_free ends, and may refuse to. Calls that return nothing ignore NULL. A
 *            caller's buffer can be reused as soon as the call returns.
 * Released   A released tensor, or a scope or tape that has ended, is XM_ERR_ARGUMENT in every call, and is
 *            otherwise treated as NULL is. A call without a status leaves that in xm_last_status. This holds
 *            for all scopes and tapes, and for the last 4,096 tensors that the process has released; under
 *            XMEM_DEBUG=1, or for data that lay in a `debug` pool, it holds for all tensors. Otherwise an
 *            older handle may name a new tensor.
 * Arguments  What is written in place comes first, or else what is worked on. Settings follow the operands,
 *            and pointers for further results come last. A list of tensors is followed by its count. Sizes
 *            are in bytes, strides in elements, and a negative axis counts from the end.
 * Ordering   Calls take effect in the order a thread makes them. GPU work may still be running when a call
 *            returns; no call can observe or disturb it. A thread's current stream starts as CUDA's default.
 * Threads    Any call may come from any thread, and many may read one tensor at once. The caller orders a
 *            write, flush or release against other threads' calls on that tensor, and a flush, mirror or pack
 *            against calls on its views too; the library orders the device work. Threads may write, read,
 *            lock and clone views that have no element in common.
 * Versions   A program that follows the manual keeps working with a later one, unless a break gains users
 *            something. CHANGELOG.md has each break, with its upgrade step. Where a built program would
 *            misbehave, the shared library has a new SONAME.
 */
#ifndef XMEM_H
#define XMEM_H

#include "xmem/allocator.h"
#include "xmem/assign.h"
#include "xmem/attention.h"
#include "xmem/custom.h"
#include "xmem/device.h"
#include "xmem/dlpack.h"
#include "xmem/dtype.h"
#include "xmem/einsum.h"
#include "xmem/element.h"
#include "xmem/elementwise.h"
#include "xmem/error.h"
#include "xmem/eval.h"
#include "xmem/file.h"
#include "xmem/fill.h"
#include "xmem/flush.h"
#include "xmem/inspect.h"
#include "xmem/layers.h"
#include "xmem/linalg.h"
#include "xmem/loss.h"
#include "xmem/network.h"
#include "xmem/ops.h"
#include "xmem/optimize.h"
#include "xmem/pool.h"
#include "xmem/random.h"
#include "xmem/reduce.h"
#include "xmem/scope.h"
#include "xmem/scratch.h"
#include "xmem/shape.h"
#include "xmem/sort.h"
#include "xmem/sparse.h"
#include "xmem/stream.h"
#include "xmem/tape.h"
#include "xmem/tensor.h"
#include "xmem/version.h"
#include "xmem/view.h"

#endif
