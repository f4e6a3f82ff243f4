/* The weights' file says which step it is from, and so which optimizer's file belongs to it. The library
 * replaces a file in one step, so to replace the weights commits a save. Nothing else that they need is ever
 * overwritten. */
#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "complain.h"
#include "folder.h"
#include "network.h"

/* ---- once for a run ---- */

/* Closes `from`. A link at the path is replaced, since it may lead into a cache that others share. */
static bool write_file(const char *path, FILE *from) {
    FILE *to = from && (unlink(path) == 0 || errno == ENOENT) ? fopen(path, "wb") : NULL;
    char buffer[BUFSIZ];
    while (to && !feof(from) && !ferror(from) && !ferror(to))
        fwrite(buffer, 1, fread(buffer, 1, sizeof buffer, from), to);
    bool written = (to && !ferror(from) && !ferror(to) && fflush(to) == 0 && fsync(fileno(to)) == 0) ||
                   complain("cannot write %s: %s", path, strerror(errno));
    if (to)
        fclose(to);
    if (from)
        fclose(from);
    return written;
}

static bool may_write(const char *folder, const char *name) {
    return !folder_has(folder, name) ||
           complain("a save would replace %s; save in another folder", path_in(folder, name).text);
}

/* The only files that may be replaced are those of a run that never saved. */
static bool claim(const char *folder, const char *origin) {
    if (folder_has(folder, WEIGHTS_FILE) || folder_has(folder, INDEX_FILE) ||
        folder_has(folder, "pytorch_model.bin"))
        return complain("%s holds a model already; use --resume, or save in another folder", folder);
    bool is_left_over = config_is_saved_one(path_in(folder, CONFIG_FILE).text);
    bool claimed = is_left_over || may_write(folder, CONFIG_FILE);
    for (const char *const *name = (const char *[]){COPIED_FILES, NULL}; claimed && *name; name++)
        claimed = is_left_over || !origin || !folder_has(origin, *name) || may_write(folder, *name);
    return claimed;
}

bool folder_begin_run(const char *folder, const Config *config, const char *origin) {
    if (!claim(folder, origin))
        return false;
    if (mkdir(folder, 0777) != 0 && errno != EEXIST)
        return complain("cannot make %s: %s", folder, strerror(errno));

    char *text = config_text(config, origin ? path_in(origin, CONFIG_FILE).text : NULL);
    bool written =
        write_file(path_in(folder, CONFIG_FILE).text, text ? fmemopen(text, strlen(text), "r") : NULL);
    free(text);
    for (const char *const *name = (const char *[]){COPIED_FILES, NULL}; written && origin && *name; name++)
        if (folder_has(origin, *name))
            written = write_file(path_in(folder, *name).text, fopen(path_in(origin, *name).text, "rb"));
    return written;
}

/* ---- at each save ---- */

/* Saves lists that lie one after the other, each with its prefix to the names. */
static bool save_lists(const char *path, const Model *model, XTensor *const *lists,
                       const char *const *prefixes, size_t list_count, const char *const *metadata) {
    size_t count = list_count * model->count;
    char(*texts)[2 * LONGEST_NAME] = calloc(count, sizeof *texts);
    const char **names = calloc(count, sizeof *names);
    for (size_t i = 0; texts && names && i < count; i++) {
        const char *name = model->parameters[i % model->count].name;
        bool is_bare = lists == model->weights && strcmp(name, OUTPUT_WEIGHT) == 0;
        snprintf(texts[i], sizeof *texts, "%s%s", is_bare ? "" : prefixes[i / model->count], name);
        names[i] = texts[i];
    }
    bool saved = texts && names ? ok(xm_save_safetensors(path, names, lists, count, metadata))
                                : complain("there is no memory to save %s", path);
    free(names);
    free(texts);
    return saved;
}

void folder_tidy(const char *folder, int64_t step) {
    Path kept = path_of_optimizer(folder, step);
    DIR *listing = opendir(folder);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        Path path = path_in(folder, entry->d_name);
        if (fnmatch("optimizer-+([0-9]).safetensors", entry->d_name, FNM_EXTMATCH) == 0 &&
            strcmp(path.text, kept.text) != 0)
            unlink(path.text);
    }
    if (listing)
        closedir(listing);
}

bool folder_save_run(const char *folder, const Model *model, const Options *options) {
    Recipe recipe;
    options_write_recipe(options, &recipe);
    if (model->loss_scale > 0)
        recipe_add(&recipe, LOSS_SCALE_KEY, model->loss_scale);
    char step[LONGEST_VALUE];
    snprintf(step, sizeof step, "%" PRId64, model->step);
    Path optimizer = path_of_optimizer(folder, model->step);
    if (!save_lists(optimizer.text, model, model->means, (const char *[]){"mean.", "square."}, 2,
                    recipe.pairs) ||
        !save_lists(path_in(folder, WEIGHTS_FILE).text, model, model->weights, &NETWORK.prefix, 1,
                    (const char *[]){"format", "pt", "step", step, NULL}))
        return false;
    folder_tidy(folder, model->step);
    return true;
}
