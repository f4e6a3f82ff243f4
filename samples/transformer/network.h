/* All that differs between the programs. Each links one network, from a folder of its own. */
#ifndef TRANSFORMER_NETWORK_H
#define TRANSFORMER_NETWORK_H

#include "forward.h"
#include "members.h"

typedef struct {
    const char *program;
    const char *prefix;         /* of the names of its tensors in a file, but for the output layer's */
    const char *const *buffers; /* patterns for tensors in older files that are no weights, up to NULL */
    XDType dtype;               /* without --dtype; 0 for the folder's */
    bool is_rotary;             /* its positions are not learnt, and so may be very many */
    bool is_gated;              /* its feed-forward layer widens twice */
    bool has_variants;          /* its heads may be grouped and of any width, and its output layer untied */
} Network;

extern const Network NETWORK;

/* ---- config.c ---- */

/* Sets all of the config but its dtype. End tokens are only the defaults. */
bool network_read_config(Members file, Config *config);

/* For a random model: adds the rest to the sizes from the command line, and describes the whole. */
void network_complete_config(Config *config);
json_t *network_write_config(const Config *config);

/* ---- network.c ---- */

/* Calls model_declare for each layer. */
void network_declare(Model *model);

/* Makes what passes of up to so many positions need beside the weights. */
XStatus network_prepare(Model *model, int64_t positions);

/* The stages of a pass, which leave their temporaries to the caller's scope. The embedding has the dtype of
 * the weights. */
XTensor *network_embed(const Model *model, const XTensor *tokens, int64_t start);
XTensor *network_block(const Block *block, XTensor *x);
XTensor *network_last_norm(const Model *model, XTensor *x);

#endif
