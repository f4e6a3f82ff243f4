#include "config.h"

#include <stdlib.h>

#include "complain.h"
#include "network.h"

static const char SIGNATURE[] = "saved_by_xmem";

/* These members of a generation_config.json change even a greedy text. They are only advice, and many
 * published models have one. */
static const char PENALTIES[] =
    "{\"repetition_penalty\": [null, 1, 1.0], \"no_repeat_ngram_size\": [null, 0]}";

/* ---- reading ---- */

static XDType dtype_in(Members file) {
    const char *key = member(file, "dtype") ? "dtype" : "torch_dtype";
    if (member_is(file, key, "bfloat16"))
        return XM_BF16;
    if (member_is(file, key, "float16"))
        return XM_F16;
    return member_is(file, key, "float32") ? XM_F32 : 0;
}

/* One, a list, or null for none. */
static bool read_end_tokens(Members file, Config *config) {
    const char *key = "eos_token_id";
    const json_t *value = json_object_get(file.object, key);
    if (!value)
        return true;
    size_t count = json_is_array(value) ? json_array_size(value) : !json_is_null(value);
    if (count > MOST_END_TOKENS)
        return member_refuse(file, key, "is too long a list");
    for (size_t i = 0; i < count; i++) {
        const json_t *token = json_is_array(value) ? json_array_get(value, i) : value;
        if (!json_is_integer(token))
            return member_refuse(file, key, "is neither a token nor a list of tokens");
        config->end_tokens[i] = json_integer_value(token);
    }
    config->end_count = (int)count;
    return true;
}

bool config_load(const char *path, Config *config) {
    Members file = members_load(path);
    bool read = file.object && network_read_config(file, config) && read_end_tokens(file, config);
    config->dtype = dtype_in(file);
    json_decref(file.object);
    return read;
}

bool config_load_end_tokens(const char *path, Config *config) {
    Members file = members_load(path);
    bool read = file.object && read_end_tokens(file, config);
    if (read && !members_are_among(file, PENALTIES))
        complain("the tokens are chosen without that");
    json_decref(file.object);
    return read;
}

bool config_is_saved_one(const char *path) {
    json_t *object = json_load_file(path, 0, NULL);
    bool is_saved = json_is_true(json_object_get(object, SIGNATURE));
    json_decref(object);
    return is_saved;
}

/* ---- writing ---- */

/* With as few digits as give each number back, since a resumed run reads them. */
static char *exact_text(const json_t *object) {
    for (int digits = 15;; digits++) {
        char *text =
            json_dumps(object, JSON_INDENT(2) | JSON_SORT_KEYS | (size_t)JSON_REAL_PRECISION(digits));
        json_t *read = text ? json_loads(text, 0, NULL) : NULL;
        bool is_exact = digits == 17 || json_equal(read, object);
        json_decref(read);
        if (is_exact)
            return text;
        free(text);
    }
}

char *config_text(const Config *config, const char *original) {
    json_t *object = original ? members_load(original).object : network_write_config(config);
    json_t *ours = json_pack("{s[s] ss ss sb}", "architectures", config->architecture, "dtype", "float32",
                             "torch_dtype", "float32", SIGNATURE, true);
    char *text = json_object_update(object, ours) == 0 ? exact_text(object) : NULL;
    json_decref(ours);
    json_decref(object);
    return text;
}
