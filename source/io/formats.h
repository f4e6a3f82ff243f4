/* The readers of the formats' headers, and what they share with the writers. */
#ifndef XMEM_IO_FORMATS_H
#define XMEM_IO_FORMATS_H

#include <jansson.h>

#include "io/catalog.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are written as they lie in memory");

/* The most bytes of JSON in a header, as the format has it, and in an index. */
#define MOST_JSON_BYTES ((size_t)100000000)

#define SAFETENSORS_ENDING ".safetensors"
#define NPY_ENDING ".npy"

#define NPY_MAGIC "\x93NUMPY"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define METADATA_KEY "__metadata__"
#define CONVENTION_KEY "xmem"
enum { CONVENTION_VERSION = 1 };

/* Lanes and the halves of a c128 each take an axis. */
enum { MOST_STORED_RANK = XM_MAX_RANK + 2 };

typedef enum { ANY_FORMAT, NPY_ONLY } Formats;

/* As xm_file_open. */
XFile *catalog_open(const char *path, Formats formats);

/* Each adds what the input holds to the catalog. An index is the whole of one, and finishes it. */
XStatus npy_read(XFile *file, const Input *input);
XStatus safetensors_read(XFile *file, const Input *input, size_t shard);
XStatus index_read(XFile *file, const Input *input);

/* ---- endings.c ---- */

/* XM_ERR_ARGUMENT if the path ends as those of a format other than `own` do. */
XStatus check_ending(const char *path, const char *own);

/* ---- folder.c ---- */

/* The path of the weights or the index in a model's folder, for free(). */
XStatus find_model_in(const char *folder, char **path);

/* ---- convention.c: what xmem adds to safetensors ---- */

/* Whether a pair of the metadata is xmem's. Another program may have put other text under the same key. */
bool is_convention(const char *key, const json_t *value);

/* The object that a header's metadata holds, or NULL if it holds none. */
XStatus convention_parse(const json_t *metadata, json_t **convention);

/* Turns a stored tensor's last axes into the parts of its elements, if the convention says that they are.
 * Unless it says otherwise, values of F4 are paired where the last axis allows it. */
XStatus convention_fold(const json_t *convention, const char *name, XDType *dtype, int *rank, int64_t *dims);

/* Turns the items from `first` on, which are stored tensors, into those that were saved. */
XStatus convention_apply(json_t *convention, XFile *file, size_t first);

/* ---- json.c ---- */

/* `what` names the text in a message. Anything but an object without repeated keys is refused. */
XStatus parse_object(const char *what, const char *text, size_t bytes, json_t **object);

/* Reads a member that lists at most `most` whole numbers, none of them negative. */
XStatus read_numbers(const json_t *object, const char *key, int most, int *count, int64_t *numbers);

/* For free(); NULL without memory. */
char *compact_text(const json_t *value);

/* ---- types.c: a scalar type by name. The names are NULL, and the dtypes 0, where one side lacks it. ---- */

const char *safetensors_type(XDType scalar);
XDType safetensors_dtype(const char *type);

/* Without the mark of byte order: "f4". */
const char *npy_type(XDType scalar);
XDType npy_dtype(const char *type);

#endif
