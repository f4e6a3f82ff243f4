/* The subcommands of xmem, and what they share. */
#ifndef XMEM_CLI_COMMAND_H
#define XMEM_CLI_COMMAND_H

#include <getopt.h>

typedef enum {
    DONE = 0,
    FAILED = 1, /* the work could not be done: no memory, no such device, no place for the output */
    REFUSED = 2 /* the command line or an input file is wrong */
} Outcome;

typedef struct {
    const char *name;
    const char *summary;                   /* one line, for xmem --help */
    const char *help;                      /* for xmem NAME --help */
    Outcome (*run)(int argc, char **argv); /* argv[0] is the name */
} Command;

/* To add one, declare it here and list it in main.c. */
extern const Command replay_command, inspect_command, info_command;

/* Prints one line on standard error. The arguments may hold any bytes. */
void print_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Prints the error and gives the outcome. It is a macro so that analysers see which outcome that is. */
#define complain(outcome, ...) (print_error(__VA_ARGS__), (Outcome)(outcome))

/* getopt_long for long options alone. It complains of a wrong one, and then returns '?'. */
int next_option(int argc, char **argv, const struct option *known);

#endif
