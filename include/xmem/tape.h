/* Reverse-mode gradients. A tape records the operations of the thread that began it, as far as they depend on
 * its sources, and then plays them backward:
 *
 *     XTape *tape = xm_tape_begin(weights, count);
 *     XTensor *loss = xm_mean(xm_cross_entropy(xm_matmul(x, weights[0]), labels), XM_ALL_AXES);
 *     XStatus status = xm_backward(tape, loss, gradients);
 *
 * Without a tape nothing is recorded or kept. Every operation that returns real floats has a gradient, but
 * for the factorizations, the solves, xm_clip_norm and xm_pack. Integers and booleans are constants, and so
 * is what another thread computes, what the caller's own code does outside xm_apply, and what comes back from
 * a file, xm_wrap or DLPack, even over a source's own memory. The backward pass is not recorded, so there are
 * no second derivatives.
 *
 * Where there is no slope, the gradient is 0 for xm_relu, xm_abs and xm_norm at 0, and for xm_sign and all
 * that rounds to whole numbers. xm_leaky_relu takes the negative side's, and xm_clip the inside's. Ties of a
 * maximum or minimum share it equally, and a sort gives it to the element that was taken. xm_power gives the
 * base 0 where the exponent is 0, and the exponent 0 where the base is 0 and the power finite. What xm_where,
 * xm_mask, xm_relu, xm_clip or a maximum passes over gets 0, even from an infinite gradient. */
#ifndef XMEM_TAPE_H
#define XMEM_TAPE_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct XTape XTape;

/* Begins to record on the calling thread. A thread has one tape at a time, or the call is XM_ERR_IN_USE. The
 * tape belongs to no scope, and ends with the thread at the latest.
 *
 * The sources are dense or sparse tensors of real floats, on any devices; one that repeats elements is
 * XM_ERR_ARGUMENT. A source stands for its elements, whether they are read through any view, or through a
 * pack from before the tape. Sources may overlap. A clone is another value.
 *
 * The tape keeps the data that the backward pass needs, so any tensor may be released or flushed meanwhile.
 * It makes no copy, except of the caller's own memory and of data that is locked for writing. If the host has
 * no memory for a record, the operation succeeds and the backward pass fails. */
XTape *xm_tape_begin(XTensor *const *sources, size_t count);

/* Asks for the gradient of sources[source] as a sparse tensor, as suits an embedding's table. Through
 * xm_gather it then stores the slices that were picked, in time and memory that follow those, and the
 * backward pass waits for their number. It is dense all the same if a use of the source gives it a dense one,
 * as a tied output layer does, or reads only a slice. */
XStatus xm_tape_sparse_gradient(XTape *tape, size_t source);

/* Works out the gradient of `loss`, which is one real float, for each source, and ends the tape, whether it
 * succeeds or not. What the tape has kept is freed as the pass leaves it.
 *
 * A gradient is row-major, and has its source's dtype, shape and device. Unless a sparse one is asked for it
 * is dense, even for a sparse source, which counts as the dense tensor that it stands for. It is zero where
 * the loss does not depend on the source. Where gradients[i] is NULL it becomes a new tensor, like the result
 * of an operation on that source. Elsewhere the gradient is added to it, once the whole pass has succeeded;
 * it must overlap no source. A new one belongs to the thread's scope, so a sum that is to outlast that needs
 * xm_keep, or is made beforehand by xm_zeros. A sparse sum asks for a sparse gradient, gains the entries that
 * it lacks, and may be listed once.
 *
 * Within a pass, 16-bit gradients are summed in f32 and rounded once. That takes an f32 total for a tensor
 * where three or more uses may meet in an element; more than eight slices are taken to meet.
 *
 * If the loss depends on an operation whose gradient would be wrong or missing, the failure names it:
 * - XM_ERR_IN_USE if data that its gradient needs has been written since, through any view of that data, or
 *   if it read a source or a recorded result that had been overwritten.
 * - XM_ERR_UNSUPPORTED if it has no gradient, if it took or gave complex numbers, or if it wrote in place and
 *   read or overwrote something recorded.
 *
 * A failure changes no gradient. The members of a pack count their writes apart. Locking or lending for
 * writing is a write; a flush, a spill or a write to a clone is not. The caller's own writes to a source that
 * is wrapped, or was locked before the tape, go unseen: each gradient is then taken at the values that its
 * operation read.
 *
 * A tape that is not the thread's open one is XM_ERR_ARGUMENT, and is left alone. */
XStatus xm_backward(XTape *tape, const XTensor *loss, XTensor **gradients);

/* The same from a `result` of real floats in any shape, given the `gradient` of some loss for it: a
 * tensor of its shape, dtype and device, which is not written. That serves a loss that is scaled, or worked
 * out elsewhere, and a model in stages. */
XStatus xm_backward_from(XTape *tape, const XTensor *result, const XTensor *gradient, XTensor **gradients);

/* It runs in a scope of its own, to which the gradient belongs, and nothing that it calls is recorded. */
typedef XStatus XTakeGradient(size_t source, XTensor *gradient, void *context);

/* As xm_backward, with the same bits, but it calls `take` once for each source, as soon as the pass has no
 * more use for that. The function may write the source, as an optimizer does. So the gradients need never be
 * held together, and under a limit the optimizer's state travels while the pass computes. A failure, of
 * `take` too, stops the pass and undoes nothing. */
XStatus xm_backward_each(XTape *tape, const XTensor *loss, XTakeGradient *take, void *context);

/* It returns a tensor, or NULL after a failure. */
typedef XTensor *XFunction(XTensor *const *inputs, const void *settings);

/* Calls the function in a scope of its own, and returns its result. A tape keeps the inputs and a copy of
 * `settings_bytes` bytes of the settings; with 0 bytes, the pointer itself. It keeps nothing that the
 * function makes, not even the result where a later operation needs that. The backward pass calls the
 * function again for those, and no gradient changes by a bit. Without a tape, or within another such
 * function, this is a plain call.
 *
 * The function must compute the same both times. What else it reads, such as weights that the settings lead
 * to, must stay alive, unchanged and on its device until the tape ends. The pass fails with XM_ERR_IN_USE if
 * an input or anything recorded has been overwritten, and with XM_ERR_ARGUMENT if the operations differ. */
XTensor *xm_recompute(XFunction *function, XTensor *const *inputs, size_t count, const void *settings,
                      size_t settings_bytes);

/* A clone, as by xm_clone, that counts as a constant. */
XTensor *xm_stop_gradient(const XTensor *tensor);

/* Ends the thread's tape without a backward pass. NULL is ignored. For a tape that is not its open one,
 * nothing ends, and xm_last_status is XM_ERR_ARGUMENT; but if xm_backward has just failed on that tape, its
 * failure stands. No two tapes have the same handle. */
void xm_tape_end(XTape *tape);

#ifdef __cplusplus
}
#endif

#endif
