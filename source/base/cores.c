#include "base/cores.h"

#include <limits.h>
#include <link.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "base/error.h"
#include "base/size.h"
#include "base/symbol.h"
#include "xmem/device.h"

/* ---- which cores ---- */

static bool openmp_may_bind(void) {
    return getenv("OMP_PROC_BIND") || getenv("OMP_PLACES") || getenv("GOMP_CPU_AFFINITY");
}

/* Python's wheels bring copies under names of their own. */
static int find_libgomp(struct dl_phdr_info *library, size_t size, void *path) {
    (void)size;
    return strstr(library->dlpi_name, "libgomp") && snprintf(path, PATH_MAX, "%s", library->dlpi_name) > 0;
}

/* As it loads, libgomp divides the process's cores into places, and binds the main thread to the first. */
static void add_openmp_places(cpu_set_t *cores) {
    char path[PATH_MAX];
    void *libgomp = dl_iterate_phdr(find_libgomp, path) ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (!libgomp)
        return;
    int (*count_places)(void);
    int (*count_cores)(int place);
    void (*list_cores)(int place, int *ids);
    FIND_FUNCTION(count_places, libgomp, "omp_get_num_places");
    FIND_FUNCTION(count_cores, libgomp, "omp_get_place_num_procs");
    FIND_FUNCTION(list_cores, libgomp, "omp_get_place_proc_ids");
    for (int place = 0; count_places && place < count_places(); place++) {
        int ids[CPU_SETSIZE];
        list_cores(place, ids);
        for (int i = 0; i < count_cores(place); i++)
            CPU_SET((size_t)ids[i], cores);
    }
    dlclose(libgomp);
}

bool cores_find(cpu_set_t *cores) {
    if (sched_getaffinity(getpid(), sizeof *cores, cores) != 0)
        return false;
    if (openmp_may_bind())
        add_openmp_places(cores);
    return true;
}

/* ---- how many threads ---- */

static atomic_size_t thread_count; /* 0 until it is set or first needed */

/* 0 if it is not set. */
static XStatus read_environment(size_t *count) {
    const char *text = secure_getenv("XMEM_THREADS");
    char *end = NULL;
    long number = text ? strtol(text, &end, 10) : 0;
    if (text && (*end != '\0' || number < 0 || number > INT_MAX))
        return fail(XM_ERR_ARGUMENT, "XMEM_THREADS must be a number of threads, or 0 for the default");
    *count = (size_t)number;
    return XM_OK;
}

XStatus cores_check_environment(void) {
    return read_environment(&(size_t){0});
}

static size_t default_thread_count(void) {
    size_t asked = 0;
    if (read_environment(&asked) == XM_OK && asked > 0)
        return asked;
    cpu_set_t cores;
    long usable = cores_find(&cores) ? CPU_COUNT(&cores) : sysconf(_SC_NPROCESSORS_ONLN);
    return min_size((size_t)usable, cgroup_read().cores);
}

size_t cores_thread_count(void) {
    size_t count = thread_count;
    if (count > 0)
        return count;
    size_t found = default_thread_count();
    return atomic_compare_exchange_strong(&thread_count, &count, found) ? found : count;
}

int xm_thread_count(void) {
    return (int)cores_thread_count();
}

XStatus xm_set_thread_count(int count) {
    if (count < 0)
        return REPORT(fail(XM_ERR_ARGUMENT, "%d is no number of threads: 0 asks for the default", count));
    thread_count = (size_t)count;
    return XM_OK;
}
