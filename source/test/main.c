/* The test program: chooses tests by its arguments, runs them under CUnit, and sums up. */
#include <CUnit/CUnit.h>
#include <inttypes.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "test/harness/runner.h"

static const char usage[] =
    "usage: %s [cpu] [sim] [gpu] [NAME...] [OPTION...]\n"
    "Runs the tests on the back ends named, or on all. With a NAME, only those whose SUITE/TEST holds one.\n"
    "  --skip=NAME  leave out the tests whose SUITE/TEST holds NAME\n"
    "  --quick      leave out the tests that take gibibytes or seconds\n"
    "  --seed=N     seed the random tests and the simulated device's order of work (default 1)\n"
    "  --calls=N    run each test of the soak for N calls\n"
    "  --seconds=N  or for N seconds; with both, until the first is reached\n"
    "  --list       name the tests and do not run them\n"
    "  --verbose    print each test's time\n";

enum { MAX_NAMES = 64, NAME_BYTES = 200, PATIENCE_SECONDS = 600, EXIT_USAGE = 2, EXIT_SKIPPED = 77 };

typedef struct {
    const char *each[MAX_NAMES];
    size_t count;
} Names;

static struct {
    char *program;
    unsigned backends;
    Names wanted, unwanted;
    const char *alone; /* the one FRESH test that this process was started for */
    uint64_t seed;
    TestLength length;
    bool quick, list, verbose;
} options = {.seed = 1};

/* By suite, then as in their file. */
static Test *tests;

/* In CUnit's order. Its test functions take no argument, so each call takes the next one. */
static Trial *trials;
static size_t trial_count, trials_begun;

static size_t tally[OUTCOMES];
static char last_words[NAME_BYTES + 64];

static bool comes_before(const Test *a, const Test *b) {
    int order = strcmp(a->suite->name, b->suite->name);
    return order != 0 ? order < 0 : a->line < b->line;
}

void test_register(Test *test) {
    Test **place = &tests;
    while (*place && comes_before(*place, test))
        place = &(*place)->next;
    test->next = *place;
    *place = test;
}

/* ---- choosing ---- */

typedef struct {
    char text[NAME_BYTES];
} FullName;

static FullName full_name(const Test *test) {
    FullName name;
    snprintf(name.text, sizeof name.text, "%s/%s", test->suite->name, test->name);
    return name;
}

static bool names_add(Names *names, const char *name) {
    if (names->count == MAX_NAMES)
        return false;
    names->each[names->count++] = name;
    return true;
}

static bool names_match(const Names *names, const char *text) {
    for (size_t i = 0; i < names->count; i++)
        if (strstr(text, names->each[i]))
            return true;
    return false;
}

static const char *after_prefix(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static bool parse_number(const char *digits, uint64_t *number) {
    char *end;
    *number = strtoull(digits, &end, 10);
    return end != digits && *end == '\0';
}

static bool parse_argument(const char *argument) {
    for (unsigned backend = ON_CPU; backend <= ON_GPU; backend *= 2) {
        if (strcmp(argument, backend_name(backend)) == 0) {
            options.backends |= backend;
            return true;
        }
    }
    if (after_prefix(argument, "--seed="))
        return parse_number(after_prefix(argument, "--seed="), &options.seed);
    if (after_prefix(argument, "--calls="))
        return parse_number(after_prefix(argument, "--calls="), &options.length.calls);
    if (after_prefix(argument, "--seconds="))
        return parse_number(after_prefix(argument, "--seconds="), &options.length.seconds);
    if (after_prefix(argument, "--skip="))
        return names_add(&options.unwanted, after_prefix(argument, "--skip="));

    if (after_prefix(argument, "--alone="))
        options.alone = after_prefix(argument, "--alone=");
    else if (strcmp(argument, "--quick") == 0)
        options.quick = true;
    else if (strcmp(argument, "--list") == 0)
        options.list = true;
    else if (strcmp(argument, "--verbose") == 0)
        options.verbose = true;
    else
        return argument[0] != '-' && names_add(&options.wanted, argument);
    return true;
}

static bool is_chosen(const Test *test, unsigned backend) {
    unsigned backends = (test->flags & ON_ALL) ? test->flags : test->suite->backends;
    if (!(backends & backend & options.backends) || (options.quick && (test->flags & HEAVY)))
        return false;

    FullName name = full_name(test);
    if (options.alone)
        return strcmp(name.text, options.alone) == 0;
    return (options.wanted.count == 0 || names_match(&options.wanted, name.text)) &&
           !names_match(&options.unwanted, name.text);
}

static void choose_trials(void) {
    size_t test_count = 0;
    for (const Test *test = tests; test; test = test->next)
        test_count++;
    trials = uncounted_alloc(3 * test_count * sizeof *trials);

    for (unsigned backend = ON_CPU; backend <= ON_GPU; backend *= 2)
        for (const Test *test = tests; test; test = test->next)
            if (is_chosen(test, backend))
                trials[trial_count++] = (Trial){test, backend, options.seed, options.length};
}

/* ---- running ---- */

static void say_last_words(int signal_number) {
    ssize_t written = write(STDOUT_FILENO, last_words, strlen(last_words));
    (void)written;
    signal(signal_number, SIG_DFL);
    raise(signal_number);
}

/* Names the test that crashes or hangs, unless a sanitizer has more to say. */
static void catch_deaths(void) {
    static const int deadly[] = {SIGSEGV, SIGBUS, SIGFPE, SIGABRT, SIGALRM, SIGTERM, SIGINT};
    for (size_t i = 0; i < COUNT_OF(deadly); i++) {
        struct sigaction present;
        if (sigaction(deadly[i], NULL, &present) == 0 && present.sa_handler == SIG_DFL)
            signal(deadly[i], say_last_words);
    }
}

static Outcome run_in_fresh_process(const Trial *trial) {
    char alone[NAME_BYTES + 16];
    char seed[32];
    snprintf(alone, sizeof alone, "--alone=%s", full_name(trial->test).text);
    snprintf(seed, sizeof seed, "--seed=%" PRIu64, trial->seed);

    char *arguments[] = {options.program, (char *)backend_name(trial->backend), alone, seed, NULL};
    pid_t child = 0;
    int status = -1;
    bool exited = posix_spawnp(&child, options.program, NULL, NULL, arguments, environ) == 0 &&
                  waitpid(child, &status, 0) == child && WIFEXITED(status);
    if (exited && WEXITSTATUS(status) == EXIT_SUCCESS)
        return PASSED;
    if (exited && WEXITSTATUS(status) == EXIT_SKIPPED)
        return SKIPPED;
    printf("%s [%s]: FAILED in its own process, with wait status %#x\n", full_name(trial->test).text,
           backend_name(trial->backend), (unsigned)status);
    return FAILED;
}

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void test_note_progress(void) {
    alarm(PATIENCE_SECONDS);
}

static void run_next_trial(void) {
    const Trial *trial = &trials[trials_begun++];
    FullName name = full_name(trial->test);
    snprintf(last_words, sizeof last_words, "%s [%s]: FAILED by a signal, with --seed=%" PRIu64 "\n",
             name.text, backend_name(trial->backend), trial->seed);

    double start = seconds_now();
    test_note_progress();
    bool elsewhere = (trial->test->flags & FRESH) && !options.alone;
    Outcome outcome = elsewhere ? run_in_fresh_process(trial) : trial_run(trial);
    alarm(0);
    last_words[0] = '\0';

    tally[outcome]++;
    if (outcome == FAILED)
        CU_assertImplementation(CU_FALSE, 0, elsewhere ? "in its own process" : trial_complaint(), "", "",
                                CU_FALSE);
    if (options.verbose)
        printf("%8.3f s  %s [%s]\n", seconds_now() - start, name.text, backend_name(trial->backend));
}

static void finish_suite(CU_pSuite suite, CU_pFailureRecord failures) {
    const char *verdict = failures ? "FAILED" : "ok";
    if (!suite->fActive) {
        verdict = "skipped (no GPU)";
        tally[SKIPPED] += suite->uiNumberOfTests;
    }
    if (!options.alone)
        printf("%-32s %3u tests  %s\n", suite->pName, suite->uiNumberOfTests, verdict);
}

static bool starts_suite(size_t index) {
    return index == 0 || trials[index].backend != trials[index - 1].backend ||
           strcmp(trials[index].test->suite->name, trials[index - 1].test->suite->name) != 0;
}

/* Only the GPU can be absent, and its trials come last, so those that run are the first ones. */
static void register_with_cunit(void) {
    CU_pSuite suite = NULL;
    for (size_t i = 0; i < trial_count; i++) {
        if (starts_suite(i)) {
            char name[NAME_BYTES];
            snprintf(name, sizeof name, "%s [%s]", trials[i].test->suite->name,
                     backend_name(trials[i].backend));
            suite = CU_add_suite(name, NULL, NULL);
            CU_set_suite_active(suite, backend_is_present(trials[i].backend));
        }
        CU_add_test(suite, trials[i].test->name, run_next_trial);
    }
}

/* The end of a long log is all that some readers see. */
static void repeat_failures(void) {
    for (CU_pFailureRecord failure = CU_get_failure_list(); failure; failure = failure->pNext)
        printf("%s %s: FAILED: %s\n", failure->pSuite->pName, failure->pTest->pName, failure->strCondition);
}

static int run_trials(void) {
    bool bare = options.alone && (trials[0].test->flags & BARE);
    if (bare)
        setenv("CUDA_VISIBLE_DEVICES", "", 1);
    devices_set_up(!bare && options.backends != ON_GPU);
    catch_deaths();

    if (CU_initialize_registry() != CUE_SUCCESS)
        return EXIT_FAILURE;
    register_with_cunit();
    CU_set_fail_on_inactive(CU_FALSE);
    CU_set_suite_complete_handler(finish_suite);
    CU_run_all_tests();
    if (!options.alone) {
        printf("\n");
        CU_print_run_results(stdout);
        printf("\n\n");
        repeat_failures();
        printf("%zu passed, %zu failed, %zu skipped\n", tally[PASSED], tally[FAILED], tally[SKIPPED]);
    }
    CU_cleanup_registry();

    if (tally[FAILED] > 0 || tally[PASSED] + tally[SKIPPED] != trial_count)
        return EXIT_FAILURE;
    return options.alone && tally[SKIPPED] > 0 ? EXIT_SKIPPED : EXIT_SUCCESS;
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    options.program = argv[0];
    for (int i = 1; i < argc; i++) {
        if (!parse_argument(argv[i])) {
            fprintf(stderr, usage, argv[0]);
            return EXIT_USAGE;
        }
    }
    if (options.backends == 0)
        options.backends = ON_ALL;

    choose_trials();
    if (trial_count == 0) {
        fprintf(stderr, "no test fits these arguments; --list alone names them all\n");
        return EXIT_USAGE;
    }
    if (!options.list)
        return run_trials();
    for (size_t i = 0; i < trial_count; i++)
        printf("%s [%s]\n", full_name(trials[i].test).text, backend_name(trials[i].backend));
    return EXIT_SUCCESS;
}
