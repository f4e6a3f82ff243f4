/* How many threads each of OpenBLAS's builds may use. Its settings are the program's, so they are only ever
 * lowered, and only while a kernel runs. */
#include "core/cpu/openblas.h"

#include <cblas.h>
#include <sys/resource.h>

#include "base/cores.h"
#include "base/error.h"
#include "base/lock_order.h"
#include "base/symbol.h"
#include "base/thread.h"
#include "base/workers.h"
#include "core/cpu/blas_slots.h"

typedef XStatus Kernel(const KernelCall *call);

/* ---- the build with threads of its own: one setting for the whole process ---- */

static struct {
    pthread_mutex_t lock;
    size_t kernels; /* that are running under it */
    int found, set;
} setting = {PTHREAD_MUTEX_INITIALIZER};

static void lower_setting(int most) {
    pthread_mutex_lock(&setting.lock);
    if (setting.kernels++ == 0) {
        setting.found = openblas_get_num_threads();
        setting.set = (int)lesser(setting.found, most);
        if (setting.set != setting.found)
            openblas_set_num_threads(setting.set);
    }
    pthread_mutex_unlock(&setting.lock);
}

/* What the program has set meanwhile stays. */
static void restore_setting(void) {
    pthread_mutex_lock(&setting.lock);
    if (--setting.kernels == 0 && setting.set != setting.found && openblas_get_num_threads() == setting.set)
        openblas_set_num_threads(setting.found);
    pthread_mutex_unlock(&setting.lock);
}

static XStatus run_on_own_threads(const KernelCall *call, int most, Kernel *kernel) {
    blas_slot_acquire();
    lower_setting(most);
    XStatus status = kernel(call);
    restore_setting();
    blas_slot_release();
    return status;
}

/* ---- the build with OpenMP: a setting and a team of threads for each caller ---- */

/* So many of the program's threads may keep their teams between calls. */
enum { MOST_TEAMS = 32 };

static struct {
    int (*get_threads)(void); /* NULL for the other builds */
    void (*set_threads)(int threads);
    int (*end_team)(int kind);
    pthread_mutex_t lock; /* callers with unequal teams would free each other's buffers */
    atomic_int teams;
    bool is_forked; /* libgomp would wait for the parent's threads */
} openmp = {.lock = PTHREAD_MUTEX_INITIALIZER};

__attribute__((constructor(FORK_PRIORITY(LOCK_BLAS)))) static void find_openmp(void) {
    if (openblas_get_parallel() != OPENBLAS_OPENMP)
        return;
    FIND_FUNCTION(openmp.get_threads, RTLD_DEFAULT, "omp_get_max_threads");
    FIND_FUNCTION(openmp.set_threads, RTLD_DEFAULT, "omp_set_num_threads");
    FIND_FUNCTION(openmp.end_team, RTLD_DEFAULT, "omp_pause_resource_all");
}

static void lose_teams(void) {
    openmp.is_forked = true;
}

AT_FORK(LOCK_BLAS, NULL, NULL, lose_teams)

/* Returns what it was. */
static int set_team(int threads) {
    int found = openmp.get_threads ? openmp.get_threads() : threads;
    if (found != threads)
        openmp.set_threads(threads);
    return found;
}

static void forget_team(void *unused) {
    (void)unused;
    openmp.teams--;
}

/* Under the lock. libgomp ends the process if it cannot start a thread, as it would under hundreds of teams.
 */
static void keep_or_end_team(void) {
    enum { OMP_PAUSE_SOFT = 1 };
    static ExitHook exit_hook = {forget_team, PTHREAD_ONCE_INIT};
    static _Thread_local bool keeps;
    if (!keeps && openmp.teams < MOST_TEAMS && at_thread_exit(&exit_hook)) {
        keeps = true;
        openmp.teams++;
    }
    if (!keeps && openmp.end_team)
        openmp.end_team(OMP_PAUSE_SOFT);
}

/* OpenBLAS takes the size of a team over as its own setting. */
static XStatus run_on_team(const KernelCall *call, int most, Kernel *kernel) {
    pthread_mutex_lock(&openmp.lock);
    blas_slot_acquire();
    int setting_found = openblas_get_num_threads();
    int team_found = set_team((int)lesser(most, setting_found));
    XStatus status = kernel(call);
    if (openblas_get_num_threads() != setting_found)
        openblas_set_num_threads(setting_found);
    set_team(team_found);
    keep_or_end_team();
    blas_slot_release();
    pthread_mutex_unlock(&openmp.lock);
    return status;
}

/* ---- any build ---- */

static int enter_alone(void) {
    blas_slot_acquire();
    return set_team(1);
}

static void leave_alone(int team_found) {
    set_team(team_found);
    blas_slot_release();
}

static XStatus run_alone(const KernelCall *call, Kernel *kernel) {
    int team_found = enter_alone();
    XStatus status = kernel(call);
    leave_alone(team_found);
    return status;
}

/* OpenBLAS ends the process if it cannot start its threads, or allocate the table by which they share work.
 */
static XStatus check_room_for_threads(int threads) {
    static const size_t STACK_BYTES = 9 * MIB;
    struct rlimit space;
    if (threads == 1 || getrlimit(RLIMIT_AS, &space) != 0 || space.rlim_cur == RLIM_INFINITY ||
        addresses_are_free((size_t)threads * STACK_BYTES))
        return XM_OK;
    return fail(XM_ERR_NO_MEMORY, "the limit on address space leaves no room for OpenBLAS's %d threads",
                threads);
}

XStatus blas_run(const KernelCall *call, bool is_small, Kernel *kernel) {
    TRY(blas_slots_prepare());
    int most = (int)cores_thread_count();
    if (openmp.get_threads)
        most = openmp.is_forked ? 1 : (int)lesser(most, openmp.get_threads());
    if (is_small || (openmp.get_threads && most == 1))
        return run_alone(call, kernel);
    TRY(check_room_for_threads(openblas_get_num_threads()));
    return (openmp.get_threads ? run_on_team : run_on_own_threads)(call, most, kernel);
}

typedef struct {
    const KernelCall *call;
    KernelPart *body;
} BlasLoop;

static void run_in_slot(void *context, size_t begin, size_t end) {
    const BlasLoop *loop = context;
    int team_found = enter_alone();
    loop->body(loop->call, (int64_t)begin, (int64_t)end);
    leave_alone(team_found);
}

XStatus blas_for(const KernelCall *call, int64_t count, int64_t cost, KernelPart *body) {
    TRY(blas_slots_prepare());
    workers_for((size_t)count, cpu_grain(cost), run_in_slot, &(BlasLoop){call, body});
    return XM_OK;
}
