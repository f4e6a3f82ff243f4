#include "options.h"

#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../transformer/complain.h"

static const char HELP[] =
    "Contracts a tensor network in Jet's format. The last line is its value's real and imaginary part.\n"
    "\n"
    "  --limit MIB    the most memory to use, for which labels are sliced; by default, what is free\n"
    "  --cpu          even if there is a GPU\n"
    "  --search       finds a path of its own, even if the file has one\n"
    "  --effort S     about so many seconds of a core for that; by default, as the network is worth\n"
    "  --seed N       for another search\n"
    "  --slice LABEL  slices this label in any case; it may be given many times\n"
    "  --slices N     makes at least so many slices\n"
    "  --double       works in double precision, as it does by itself where that is cheap or needed\n"
    "  --single       begins in single precision in any case\n"
    "  --open         keeps the labels that only one tensor has, and prints each element after its indices\n"
    "  --plan         shows the plan, and stops\n";

enum { LIMIT = 1, CPU, SEARCH, EFFORT, SEED, SLICE, SLICES, DOUBLE, SINGLE, OPEN, PLAN, HELP_WANTED = 'h' };

static const struct option FLAGS[] = {{"limit", required_argument, NULL, LIMIT},
                                      {"cpu", no_argument, NULL, CPU},
                                      {"search", no_argument, NULL, SEARCH},
                                      {"effort", required_argument, NULL, EFFORT},
                                      {"seed", required_argument, NULL, SEED},
                                      {"slice", required_argument, NULL, SLICE},
                                      {"slices", required_argument, NULL, SLICES},
                                      {"double", no_argument, NULL, DOUBLE},
                                      {"single", no_argument, NULL, SINGLE},
                                      {"open", no_argument, NULL, OPEN},
                                      {"plan", no_argument, NULL, PLAN},
                                      {"help", no_argument, NULL, HELP_WANTED},
                                      {0}};

static const double MOST_NUMBER = 1e12;

static bool read_number(const char *flag, double least, bool is_whole, double *number) {
    char *end = NULL;
    *number = strtod(optarg, &end);
    if (end != optarg && *end == '\0' && *number >= least && *number <= MOST_NUMBER &&
        (!is_whole || *number == floor(*number)))
        return true;
    *number = 0;
    return complain("--%s takes a %snumber from %g to %g, not \"%s\"", flag, is_whole ? "whole " : "", least,
                    MOST_NUMBER, optarg);
}

static bool read_flag(Options *options, int flag, const char *word) {
    double number = 0;
    bool is_good = true;
    switch (flag) {
    case LIMIT:
        is_good = read_number("limit", 0.001, false, &number);
        options->limit = (size_t)(number * 0x1p20);
        return is_good;
    case SEED:
        is_good = read_number("seed", 0, true, &number);
        options->seed = (uint64_t)number;
        return is_good;
    case SLICES:
        is_good = read_number("slices", 1, true, &number);
        options->slices = (int64_t)number;
        return is_good;
    case EFFORT:
        return read_number("effort", 0, false, &options->effort);
    case SLICE:
        for (size_t i = 0; i < options->sliced_count; i++)
            if (strcmp(options->sliced[i], optarg) == 0)
                return complain("--slice names the label \"%s\" twice", optarg);
        if (options->sliced_count == MOST_SLICED)
            return complain("at most %d labels can be sliced", MOST_SLICED);
        options->sliced[options->sliced_count++] = optarg;
        return true;
    case CPU:
        return options->cpu = true;
    case SEARCH:
        return options->search = true;
    case DOUBLE:
        return options->is_double = true;
    case SINGLE:
        return options->is_single = true;
    case OPEN:
        return options->open = true;
    case PLAN:
        return options->only_plan = true;
    default:
        return complain(flag == ':' ? "%s needs a value" : "%s is no option; see --help", word);
    }
}

bool options_read(Options *options, int count, char **arguments) {
    *options = (Options){0};
    for (int flag = 0; (flag = getopt_long(count, arguments, ":h", FLAGS, NULL)) != -1;) {
        if (flag == HELP_WANTED)
            return printf("Usage: %s [OPTION]... FILE.json\n%s", program_invocation_short_name, HELP) > 0;
        if (!read_flag(options, flag, arguments[optind - 1]))
            return false;
    }
    options->file = arguments[optind];
    return optind == count - 1 || complain("it takes one file, and was given %d; see --help", count - optind);
}
