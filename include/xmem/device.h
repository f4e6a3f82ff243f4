/* Devices, named by id. */
#ifndef XMEM_DEVICE_H
#define XMEM_DEVICE_H

#include <stddef.h>

#include "error.h"

#ifdef __cplusplus
extern "C" {
#endif

#define XM_CPU (-1) /* dev_id of the host; 0 and up are GPUs */
#define XM_NO_DEVICE (-2)

/* 0 without a GPU, a driver or a CUDA build. */
int xm_gpu_count(void);

typedef struct {
    char name[256]; /* the model of the processor */
    size_t total_bytes;
    size_t free_bytes; /* what the system could still give; no pool's cache counts as free */
} XDeviceInfo;

/* Describes a device as it is now; the host, within the limits of the process's cgroup. Asking about a GPU
 * opens it, which takes some of its memory. */
XStatus xm_device_info(int dev_id, XDeviceInfo *info);

/* The most threads that work on one call on the host, the caller and OpenBLAS's included. By default it is
 * XMEM_THREADS in the environment, or else the cores that the process's affinity and cgroup allow. The
 * library's own workers number at most 32. A setting holds for all threads, and 0 goes back to the
 * default. */
int xm_thread_count(void);
XStatus xm_set_thread_count(int count);

/* Waits for all work queued on a GPU, prefetches included. XM_CPU waits for everything that the library has
 * queued anywhere, since any of it may touch host memory. An unknown id is XM_ERR_DEVICE, here and in every
 * call that takes one.
 *
 * An index or label out of range is found by a GPU only after its call has returned. Such an error is
 * deferred: it is XM_ERR_ARGUMENT, naming the call and the value, from the first xm_sync, xm_stream_sync,
 * xm_read, xm_get_element, xm_print or save to a file for that GPU or for the host, on any thread, that ends
 * after the faulty work. A save then keeps the old file, the others have done their own job, no other call
 * fails, and the GPU stays usable. Of several errors before one such call, only the first is kept. Where
 * memory cannot be pinned, calls that take indices or labels wait for their kernel, and the error is deferred
 * all the same. */
XStatus xm_sync(int dev_id);

#ifdef __cplusplus
}
#endif

#endif
