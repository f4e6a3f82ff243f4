/* A disk's file as real addresses, for code that needs them. It goes through the page cache, and a failure is
 * a signal. */
#ifndef XMEM_DEVICE_DISK_VIEW_H
#define XMEM_DEVICE_DISK_VIEW_H

#include "device/disk.h"

/* Maps the file, unless that has been done. */
XStatus disk_open_view(Disk *disk);

/* Where an address can be followed: in the view, or for one in memory, just there. */
char *disk_view_of(char *address);

/* Between these, bytes of a created file may be written through the view, and what is used through it leaves
 * memory again and again. If that loses a write, all later calls fail. Both pass over an address in memory.
 */
XStatus disk_begin_loan(const char *address);
void disk_end_loan(const char *address, size_t bytes);

#endif
