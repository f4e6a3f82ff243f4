/* A tensor network in the JSON format of Xanadu's Jet:
 *
 *     {"tensors": [[tags, labels, shape, [[real, imaginary], ...]], ...], "path": [[i, j], ...]}
 *
 * Labels are strings, the data is row-major, and the path is optional. */
#ifndef CONTRACT_JET_H
#define CONTRACT_JET_H

#include <jansson.h>

#include <xmem.h>

typedef struct {
    XShape shape;
    size_t count;
    double *values; /* real and imaginary parts in turn */
} JetTensor;

typedef struct {
    char *name; /* as JSON, in quotes */
    int64_t length;
    size_t uses, first_tensor;
} JetLabel;

typedef struct {
    JetTensor *tensors;
    size_t tensor_count;
    JetLabel *labels; /* numbered as they first occur */
    size_t label_count;
    int32_t *axes; /* the label of each axis of each tensor */
    XEinsumStep *steps;
    size_t step_count;
    json_t *numbers; /* of the labels, by their names */
} Jet;

/* It complains if it fails. jet_free follows either way. */
bool jet_read(Jet *jet, const char *path);
void jet_free(Jet *jet);

/* A label's number, or -1. */
int32_t jet_find_label(const Jet *jet, const char *name);

#endif
