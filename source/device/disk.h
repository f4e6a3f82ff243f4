/* Files as memory. Each has a range of addresses that no processor can follow, so blocks, places and pieces
 * name its bytes as they do any others, and only these functions reach them. They bypass the page cache where
 * the file system allows, and else leave nothing in it. Any thread may call them. */
#ifndef XMEM_DEVICE_DISK_H
#define XMEM_DEVICE_DISK_H

#include <sys/stat.h>

#include "base/error.h"
#include "device/backend.h"

/* What direct I/O wants of addresses, positions and lengths. */
enum { SECTOR = 4096 };

typedef struct Disk Disk;

/* Each gives one reference, or NULL with a cause. The first is an empty file without a name. The second is an
 * open file, for reading only, which must stay as it is described. */
Disk *disk_create(const char *folder);
Disk *disk_open(int descriptor, const struct stat *description, const char *path);
void disk_retain(Disk *disk);
void disk_release(Disk *disk);

/* Of a created one, for an arena: to map pages is to take their space. */
const Device *disk_device(const Disk *disk);

char *disk_address(const Disk *disk, size_t position);

/* NULL for an address in memory. */
Disk *disk_at(const void *address);

/* Both addresses are multiples of SECTOR. Reading may fill up the last sector, and writing takes whole ones.
 * A full disk is XM_ERR_NO_MEMORY, and any other failure XM_ERR_FILE, as is a file that others have changed.
 */
XStatus disk_read(const char *from, char *into, size_t bytes);
XStatus disk_write(char *to, const char *from, size_t bytes);

XStatus fail_disk(const Disk *disk, const char *action, int error);

/* Writes what has been changed of these bytes through the view, and takes them out of memory. */
void disk_drop_viewed(Disk *disk, size_t position, size_t bytes);

#endif
