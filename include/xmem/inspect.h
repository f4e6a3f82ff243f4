/* Seeing memory: names for tensors, and what lies in a pool. */
#ifndef XMEM_INSPECT_H
#define XMEM_INSPECT_H

#include <stdio.h>

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Names the tensor's data, for xm_pool_report and xm_pool_dump, which show it with this handle's dtype and
 * shape. The name is copied, and may hold any bytes; NULL or "" removes it. All views share the name, and it
 * follows the data through a flush, a pack or a compaction. A clone starts without one. Data without one
 * costs nothing more. Between threads, naming counts as a write. */
XStatus xm_set_name(XTensor *tensor, const char *name);

/* The name as it was given, good until it is set again or the data's last view is released. "" if there is
 * none, and for NULL. */
const char *xm_name(const XTensor *tensor);

/* Writes a pool's counters for people, then its live blocks with their names, largest first, and last
 * whatever the `report` callback of its allocator adds. Where nothing should be alive, this is a leak report;
 * with XMEM_LEAKS=1 in the environment it goes to stderr at exit for each pool that has live blocks: after
 * the atexit handlers, without calling an allocator, and with the exit status unchanged. Spilled data is
 * listed in the pool where it lies; wrapped and empty tensors are not listed.
 *
 * Neither this call nor the next waits for a device. While other threads use the pool, the counters can be a
 * moment older than the blocks. In names they write a backslash as \\, and each byte of broken UTF-8, of a
 * control character or of one that reorders text as \xNN. XM_ERR_FILE if `file` takes no output. */
XStatus xm_pool_report(XMem *pool, FILE *file);

/* Writes a pool's main options and counters and every block, free ones too, as one JSON object. The manual's
 * page on file formats gives the format, to which members are only ever added. */
XStatus xm_pool_dump(XMem *pool, FILE *file);

#ifdef __cplusplus
}
#endif

#endif
