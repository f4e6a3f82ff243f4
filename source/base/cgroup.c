#include "base/cgroup.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/size.h"

const char *cgroup_root = "";

/* ---- the kernel's files ---- */

static FILE *open_in(const char *folder, const char *name) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s%s/%s", cgroup_root, folder, name);
    return fopen(path, "re");
}

/* The word "max" and -1 both stand for no limit. */
static size_t parse_number(const char *word) {
    return *word >= '0' && *word <= '9' ? strtoull(word, NULL, 10) : SIZE_MAX;
}

/* A file's first or second word; SIZE_MAX if there is none. */
static size_t read_number(const char *folder, const char *name, int place) {
    char words[2][32] = {"", ""};
    FILE *file = open_in(folder, name);
    if (!file)
        return SIZE_MAX;
    int count = fscanf(file, "%31s %31s", words[0], words[1]);
    fclose(file);
    return place < count ? parse_number(words[place]) : SIZE_MAX;
}

/* A counter of memory.stat, or 0. */
static size_t read_counter(const char *folder, const char *wanted) {
    FILE *file = open_in(folder, "memory.stat");
    if (!file)
        return 0;
    size_t value = 0;
    for (char key[64], word[32]; fscanf(file, "%63s %31s", key, word) == 2;)
        if (strcmp(key, wanted) == 0)
            value = parse_number(word);
    fclose(file);
    return value;
}

/* ---- one group ---- */

typedef void ReadGroup(const char *folder, Cgroup *limits);

static void tighten(size_t *limit, size_t value) {
    *limit = min_size(*limit, value);
}

static void tighten_cores(Cgroup *limits, size_t quota, size_t period) {
    if (quota != SIZE_MAX && period != SIZE_MAX && period > 0)
        tighten(&limits->cores, max_size(divide_up(quota, period), 1));
}

typedef struct {
    const char *limit, *usage, *active_files, *inactive_files;
} MemoryNames;

static void tighten_memory(const char *folder, Cgroup *limits, MemoryNames names) {
    size_t limit = read_number(folder, names.limit, 0);
    if (limit == SIZE_MAX)
        return;
    size_t used = read_number(folder, names.usage, 0);
    size_t cached = read_counter(folder, names.active_files) + read_counter(folder, names.inactive_files);
    used = used == SIZE_MAX ? 0 : used - min_size(used, cached);
    tighten(&limits->memory, limit);
    tighten(&limits->free_memory, limit - min_size(limit, used));
}

static void read_version1_cpu(const char *folder, Cgroup *limits) {
    tighten_cores(limits, read_number(folder, "cpu.cfs_quota_us", 0),
                  read_number(folder, "cpu.cfs_period_us", 0));
}

static void read_version1_memory(const char *folder, Cgroup *limits) {
    tighten_memory(folder, limits,
                   (MemoryNames){"memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file",
                                 "total_inactive_file"});
    tighten(&limits->memory_and_swap, read_number(folder, "memory.memsw.limit_in_bytes", 0));
}

static void read_version2(const char *folder, Cgroup *limits) {
    tighten_cores(limits, read_number(folder, "cpu.max", 0), read_number(folder, "cpu.max", 1));
    tighten_memory(folder, limits,
                   (MemoryNames){"memory.max", "memory.current", "active_file", "inactive_file"});
    tighten(&limits->swap, read_number(folder, "memory.swap.max", 0));
}

/* ---- finding the groups ---- */

/* A tree of groups. Version 1 has one for each controller, and version 2 one that names none. */
typedef struct {
    const char *file_system, *controller;
    ReadGroup *read;
} Hierarchy;

static bool lists(char *names, const char *wanted) {
    while (names)
        if (strcmp(strsep(&names, ","), wanted) == 0)
            return true;
    return false;
}

/* The lines read "ID:CONTROLLERS:GROUP". */
static bool find_group(const Hierarchy *hierarchy, char group[PATH_MAX]) {
    FILE *file = open_in("/proc/self", "cgroup");
    if (!file)
        return false;
    bool found = false;
    for (char line[PATH_MAX]; !found && fgets(line, sizeof line, file);) {
        char *rest = line;
        strsep(&rest, ":");
        found = lists(strsep(&rest, ":"), hierarchy->controller) && rest;
        if (found)
            snprintf(group, PATH_MAX, "%s", strsep(&rest, "\n"));
    }
    fclose(file);
    return found;
}

/* A mount shows a hierarchy from the group `top` down, which in a container is the container's own. */
typedef struct {
    const char *top, *folder;
} Mount;

/* The line reads "ID PARENT DEVICE TOP FOLDER ... - FILE_SYSTEM SOURCE OPTIONS". */
static bool parse_mount(const Hierarchy *hierarchy, char *line, Mount *mount) {
    char *rest = strstr(line, " - ");
    if (!rest)
        return false;
    rest += strlen(" - ");
    const char *file_system = strsep(&rest, " ");
    strsep(&rest, " ");
    if (strcmp(file_system, hierarchy->file_system) != 0 ||
        (*hierarchy->controller && !lists(strsep(&rest, "\n"), hierarchy->controller)))
        return false;
    for (int field = 0; field < 3; field++)
        strsep(&line, " ");
    mount->top = strsep(&line, " ");
    mount->folder = strsep(&line, " ");
    return mount->folder != NULL;
}

static void read_upwards(const Hierarchy *hierarchy, Mount mount, const char *group, Cgroup *limits) {
    size_t hidden = strcmp(mount.top, "/") == 0 ? 0 : strlen(mount.top);
    if (strncmp(group, mount.top, hidden) != 0 || (group[hidden] != '/' && group[hidden] != '\0'))
        return;
    char folder[PATH_MAX];
    if (snprintf(folder, sizeof folder, "%s%s", mount.folder, group + hidden) >= PATH_MAX)
        return;
    char *below_mount = folder + strlen(mount.folder);
    for (char *end = strchr(folder, '\0'); end; end = strrchr(below_mount, '/')) {
        *end = '\0';
        hierarchy->read(folder, limits);
    }
}

static void read_hierarchy(const Hierarchy *hierarchy, Cgroup *limits) {
    char group[PATH_MAX];
    FILE *mounts = find_group(hierarchy, group) ? open_in("/proc/self", "mountinfo") : NULL;
    if (!mounts)
        return;
    Mount mount;
    for (char line[PATH_MAX]; fgets(line, sizeof line, mounts);)
        if (parse_mount(hierarchy, line, &mount))
            read_upwards(hierarchy, mount, group, limits);
    fclose(mounts);
}

Cgroup cgroup_read(void) {
    static const Hierarchy hierarchies[] = {{"cgroup", "cpu", read_version1_cpu},
                                            {"cgroup", "memory", read_version1_memory},
                                            {"cgroup2", "", read_version2}};
    Cgroup limits = {SIZE_MAX, SIZE_MAX, SIZE_MAX, SIZE_MAX, SIZE_MAX};
    for (size_t i = 0; i < COUNT_OF(hierarchies); i++)
        read_hierarchy(&hierarchies[i], &limits);
    return limits;
}
