/* xmem COMMAND [ARGUMENT]... */
#include <errno.h>
#include <locale.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <xmem.h>

#include "command.h"
#include "text.h"

static const Command *const commands[] = {&replay_command, &inspect_command, &info_command, NULL};

void print_error(const char *format, ...) {
    char message[8192];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    fflush(stdout);
    fputs("xmem: ", stderr);
    text_print(stderr, message);
    fputc('\n', stderr);
}

int next_option(int argc, char **argv, const struct option *known) {
    int option = getopt_long(argc, argv, ":", known, NULL);
    if (option == ':')
        print_error("%s needs a value", argv[optind - 1]);
    else if (option == '?' && optopt)
        print_error("there is no option -%c; see xmem %s --help", optopt, argv[0]);
    else if (option == '?')
        print_error("there is no option %s; see xmem %s --help", argv[optind - 1], argv[0]);
    return option == ':' ? '?' : option;
}

static void print_commands(FILE *file) {
    fputs("usage: xmem COMMAND [ARGUMENT]...\n       xmem --version\n\n", file);
    for (const Command *const *command = commands; *command; command++)
        fprintf(file, "  %-9s%s\n", (*command)->name, (*command)->summary);
    fputs("\nxmem COMMAND --help says more. The exit code is 0 on success, 1 if the work failed, and 2 if\n"
          "the command line or an input file is wrong.\n",
          file);
}

static bool asks_for_help(char **arguments) {
    for (; *arguments && strcmp(*arguments, "--") != 0; arguments++)
        if (strcmp(*arguments, "--help") == 0 || strcmp(*arguments, "-h") == 0)
            return true;
    return false;
}

static const Command *find_command(const char *name) {
    const Command *const *command = commands;
    while (*command && strcmp((*command)->name, name) != 0)
        command++;
    return *command;
}

static Outcome print_version(int argc, char **argv) {
    if (argc > 1)
        return complain(REFUSED, "--version takes no arguments, not \"%s\"", argv[1]);
    printf("xmem %s\n", xm_version());
    return DONE;
}

static Outcome dispatch(int argc, char **argv) {
    if (argc < 1) {
        print_commands(stderr);
        return REFUSED;
    }
    if (strcmp(argv[0], "--version") == 0)
        return print_version(argc, argv);
    const Command *command = find_command(argv[0]);
    if (!asks_for_help(argv))
        return command ? command->run(argc, argv)
                       : complain(REFUSED, "there is no command \"%s\"; see xmem --help", argv[0]);
    if (command)
        fputs(command->help, stdout);
    else
        print_commands(stdout);
    return DONE;
}

int main(int argc, char **argv) {
    setlocale(LC_CTYPE, "C.UTF-8");
    Outcome outcome = dispatch(argc - 1, argv + 1);
    if (fflush(stdout) != 0 || ferror(stdout))
        outcome = complain(FAILED, "standard output: %s", strerror(errno));
    return (int)outcome;
}
