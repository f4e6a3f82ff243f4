/* Tensors in files: safetensors, sharded or not, and npy. The manual's page on file formats gives the limits,
 * and how tied and sparse tensors are stored.
 *
 * A file that is missing, cut, lying or past a limit is XM_ERR_FILE, and takes no memory for what it only
 * claims. A save replaces its file in one step, once the new one is on the disk: after any failure, or a
 * kill, the old one is still whole. The one exception says so: the folder could not be synced afterwards. A
 * symbolic link at the path is itself replaced, and its target stays as it is. Saving tensors under the
 * ending of another format, in upper or lower case, is XM_ERR_ARGUMENT: .pt, .pth, .bin, .ckpt, .npz, .gguf,
 * .h5 and the like, and .npy or .safetensors for the other of the two.
 *
 * Saves to one file land in the order of their calls, however its path is spelled; only one that a callback
 * makes passes the save that it interrupts. Spilled data is read where it lies, and stays there.
 *
 * Other hard links keep the old contents, and only the system's names for open files, such as /dev/stdout,
 * are followed. A write-protected file, or anything but a regular one, is refused. The new file has the old
 * one's permissions, and its owner and group where the process may set them; a group that is lost loses its
 * rights. Extended attributes and access control lists are not kept. In place of a link, the file is the
 * caller's, with the target's permissions and the owner's right to read and write. */
#ifndef XMEM_FILE_H
#define XMEM_FILE_H

#include <stdbool.h>

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* An open file of tensors, or a model's shards. Many threads may use one at once. */
typedef struct XFile XFile;

/* Reads and checks the header of a safetensors file, a sharded model's index or an npy file, which are told
 * apart by their contents. An npy file holds one tensor, named "". Given a model's folder, it opens the
 * weights or the index in it, and fails with the candidates' names if there are several. */
XFile *xm_file_open(const char *path);

/* Tensors that were loaded stay. NULL is ignored. */
void xm_file_close(XFile *file);

typedef struct {
    const char *name; /* good until the file is closed, like the other strings */
    const char *type; /* as the file spells it */
    XDType dtype;     /* 0 if xmem lacks that type or the shard is missing; loading it then fails */
    XShape shape;
    size_t bytes; /* that it takes in the file */
    bool sparse;
    bool missing;        /* an index names it, but its shard is not there */
    const char *tied_to; /* the name of a tensor whose data it shared when it was saved, or NULL */
} XFileEntry;

/* The tensors, in the order of their data. The count is 0 for NULL. */
size_t xm_file_count(const XFile *file);
XStatus xm_file_entry(const XFile *file, size_t index, XFileEntry *entry);

/* The file's own pairs of text: a key, its value, and so on up to NULL. None for NULL. */
const char *const *xm_file_metadata(const XFile *file);

/* Loads the tensors with the given names, or with NULL for `names` all `count` that the file has, and writes
 * them to `tensors`. They land in `to` as a flush's do, in one block, each aligned and later freed on its
 * own; a pool's placement is asked for each in turn. Those that were saved tied share their data again,
 * unless another program has since stored values for them that differ. An unknown name is XM_ERR_ARGUMENT. A
 * name that is given twice gives two views of one tensor. After a failure all of `tensors` are NULL.
 *
 * What is not in the page cache is left there for the next load, unless it would take half the host's memory,
 * or `to` is or spills to a disk. Tiers that end on a disk each take what they have room for.
 *
 * Nothing is mapped, so the tensors never depend on the file. A file that has been written or cut since it
 * was opened fails to load, as does a shard that has been replaced; a single file that has been replaced
 * gives its old contents. */
XStatus xm_file_load(const XFile *file, const char *const *names, size_t count, XMem *to, XTensor **tensors);

/* Hears how many bytes of a long call are done: on the calling thread, about ten times a second or more, and
 * last with all of them. False stops the call, which then fails with XM_ERR_STOPPED. */
typedef bool XProgress(void *payload, size_t done, size_t total);

typedef struct {
    bool rereads;
    XProgress *progress; /* or NULL */
    void *payload;
} XLoad;

/* As xm_file_load. `rereads` is for a pool whose tiers end on a disk, and XM_ERR_ARGUMENT for any other. The
 * tensors then arrive spilled, with the file in place of a copy on that disk: each is read from it whenever
 * it is needed, until it is written. Only those that are sparse, packed, in the other byte order or pieced
 * together from overlapping views are loaded at once.
 *
 * They keep their file open, so it may be closed, deleted or replaced, as by a save. After a write into it,
 * each call that has to read it is XM_ERR_FILE. That is known by its size and its time of modification. */
XStatus xm_file_load_with(const XFile *file, const char *const *names, size_t count, XMem *to,
                          XTensor **tensors, XLoad options);

/* Saves tensors of any devices and layouts under distinct UTF-8 names. `metadata` is NULL, or pairs as above.
 * If the file has any metadata and they name no "format", the pair "format", "pt" is added after them. */
XStatus xm_save_safetensors(const char *path, const char *const *names, XTensor *const *tensors, size_t count,
                            const char *const *metadata);

/* NumPy's format, in versions 1 to 3 and any byte order. Column-major data is loaded as a view. A dtype that
 * the other side lacks is refused by its name. Lanes are saved as one more axis, within XM_MAX_RANK. */
XTensor *xm_load_npy(const char *path, XMem *to);
XStatus xm_save_npy(const char *path, const XTensor *tensor);

/* Any other contents, such as a model's configuration, with the same care for the old file. */
XStatus xm_save_bytes(const char *path, const void *data, size_t bytes);

typedef struct {
    const char *const *metadata;
    XProgress *progress; /* or NULL */
    void *payload;
} XSaveOptions;

/* As xm_save_safetensors; or for one tensor and NULL for `names`, as xm_save_npy. */
XStatus xm_save_with(const char *path, const char *const *names, XTensor *const *tensors, size_t count,
                     XSaveOptions options);

/* A save in the background. The process's exit waits for it, and prints a failure that xm_save_end has not
 * returned. In a forked child it is done, with XM_ERR_IN_USE, and goes on in the parent alone. */
typedef struct XSave XSave;

/* As xm_save_with, but it returns once the present values are safe from any later write, through a lock or to
 * wrapped memory too. No argument is needed afterwards. Whatever the file system refuses is the save's
 * outcome, and any other failure so far gives NULL.
 *
 * It takes no memory of a GPU. Data in a pool that spills is kept in the tiers below, and only what has
 * changed is copied there. That on a disk, or in a host pool without a limit, is kept as by xm_clone. A call
 * that finds such a pool full, or frees it, waits for the save. All other data is copied into host memory.
 *
 * Unfinished saves are at most 64, and hold about twice the bytes of the largest, or 64 MiB. A call that
 * would pass that waits first, and `progress` is called only meanwhile. */
XSave *xm_save_begin(const char *path, const char *const *names, XTensor *const *tensors, size_t count,
                     XSaveOptions options);

/* Whether the next two would return at once. True for NULL. */
bool xm_save_is_done(const XSave *save);

/* Each waits for the save, and returns its outcome. The first may be repeated, and its `progress`, which may
 * be NULL, can stop a save that is not complete. The second frees the handle. */
XStatus xm_save_wait(XSave *save, XProgress *progress, void *payload);
XStatus xm_save_end(XSave *save);

/* Frees the handle without waiting. The save goes on, and a failure is printed on stderr. NULL is ignored. */
void xm_save_detach(XSave *save);

/* The memory that saves in the background have pinned stays for the next one. This gives back what is idle.
 */
XStatus xm_save_trim(void);

#ifdef __cplusplus
}
#endif

#endif
