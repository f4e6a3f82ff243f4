/* Finding the weights in a model's folder. */
#include <dirent.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#include "io/formats.h"
#include "io/message.h"

/* The first of these that matches anything decides. The usual names are those of transformers, diffusers and
 * peft. */
static const char *const patterns[] = {
    "@(model|diffusion_pytorch_model|adapter_model).safetensors?(.index.json)",
    "*.safetensors.index*.json",
    "*.safetensors",
};

static const char SHARD_PATTERN[] = "*-+([0-9])-of-+([0-9])*";

enum { MOST_NAMED = 4 };

typedef struct {
    size_t count;
    const char *names[MOST_NAMED];
} Candidates;

static bool matches(const char *pattern, const char *name) {
    return fnmatch(pattern, name, FNM_EXTMATCH | FNM_PERIOD) == 0;
}

/* As in transformers, a file goes before an index of the same name, which the sorted list has after it. */
static bool is_index_of_last(const Candidates *found, const char *name) {
    const char *last = found->count > 0 ? found->names[min_size(found->count, MOST_NAMED) - 1] : NULL;
    return last && strncmp(name, last, strlen(last)) == 0 && strcmp(name + strlen(last), ".index.json") == 0;
}

static Candidates find_candidates(struct dirent *const *entries, int count) {
    Candidates found = {0};
    for (size_t rank = 0; rank < COUNT_OF(patterns) && found.count == 0; rank++)
        for (int i = 0; i < count; i++)
            if (matches(patterns[rank], entries[i]->d_name) &&
                !is_index_of_last(&found, entries[i]->d_name) && found.count++ < MOST_NAMED)
                found.names[found.count - 1] = entries[i]->d_name;
    return found;
}

static XStatus fail_ambiguous(const Candidates *found) {
    char list[MOST_NAMED * (sizeof(Shown) + 2)] = "";
    char *end = list;
    for (size_t i = 0; i < min_size(found->count, MOST_NAMED); i++)
        end = stpcpy(stpcpy(end, i > 0 ? ", " : ""), shown(found->names[i]).text);
    return fail(XM_ERR_FILE, "it has %zu files that could be the model, so name one: %s%s", found->count,
                list, found->count > MOST_NAMED ? ", ..." : "");
}

static XStatus choose(const char *folder, const Candidates *found, char **path) {
    if (found->count == 0)
        return fail(XM_ERR_FILE, "it is a directory with no safetensors file or index in it");
    if (found->count > 1)
        return fail_ambiguous(found);
    const char *name = found->names[0];
    if (matches(SHARD_PATTERN, name) && !matches("*-+(0)1-of-+(0)1.*", name))
        return fail(XM_ERR_FILE, "it has the shard %s, but no index", shown(name).text);
    *path = malloc(strlen(folder) + strlen(name) + 2);
    if (!*path)
        return fail_records();
    char *end = stpcpy(*path, folder);
    stpcpy(stpcpy(end, end[-1] == '/' ? "" : "/"), name);
    return XM_OK;
}

XStatus find_model_in(const char *folder, char **path) {
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, alphasort);
    if (count < 0)
        return errno == ENOMEM ? fail_records() : fail_system("listed");
    Candidates found = find_candidates(entries, count);
    XStatus status = choose(folder, &found, path);
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
    return status;
}
