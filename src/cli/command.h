/* A command is one file that defines NAME_command, and one entry in COMMANDS. */
#ifndef CLI_COMMAND_H
#define CLI_COMMAND_H

#include "cli/session/settings.h"

typedef struct {
    const char *name;
    const char *operands; /* as the usage line shows them */
    int least_operands, most_operands;
    const char *summary;
    const char *examples;                 /* whole lines */
    unsigned options;                     /* option_group bits */
    int (*run)(const settings *settings); /* returns the exit status */
} command;

#define COMMANDS(X) X(run) X(bench) X(tune) X(explain) X(emit) X(tile) X(compile) X(devices) X(store)

#define DECLARE_COMMAND(name) extern const command name##_command;
COMMANDS(DECLARE_COMMAND)

#endif
