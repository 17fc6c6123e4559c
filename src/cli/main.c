/* The tilewright command: finds the command that was named, and prints the help. */
#include "cli/command.h"
#include "cli/data/files.h"
#include "cli/data/report.h"
#include "cli/data/tensor_file.h"
#include "cli/session/claims.h"
#include "cli/session/session.h"

#include <string.h>

#define COMMAND_ADDRESS(name) &name##_command,
static const command *const commands[] = {COMMANDS(COMMAND_ADDRESS) NULL};

static const command *find_command(const char *name) {
    for (const command *const *c = commands; *c; c++)
        if (strcmp((*c)->name, name) == 0) return *c;
    fail("there is no %s '%s'; see 'tilewright --help'", *name == '-' ? "option" : "command", name);
}

static void print_overview(FILE *stream) {
    fputs("tilewright tiles, fuses, compiles and runs tensor programs (MLIR linalg) on CUDA, OpenCL and the CPU.\n\n"
          "Usage: tilewright COMMAND [OPTION]...\n\nCommands:\n",
          stream);
    for (const command *const *c = commands; *c; c++) fprintf(stream, "  %-9s %s\n", (*c)->name, (*c)->summary);
    fputs("\nExamples:\n", stream);
    for (const command *const *c = commands; *c; c++)
        fprintf(stream, "%.*s\n", (int)strcspn((*c)->examples, "\n"), (*c)->examples);
    fputs("\n'tilewright COMMAND --help' lists a command's options, and 'tilewright --version' prints the version.\n"
          "Exit status: 0 fine; 1 results differ; 2 a bad program, input or usage; 3 a device or compiler failed.\n",
          stream);
}

static void print_help(const command *c) {
    printf("Usage: tilewright %s %s%s[OPTION]...\n\n%s.\n\nOptions:\n", c->name, c->operands, *c->operands ? " " : "",
           c->summary);
    print_options(c->options);
    printf("\nExamples:\n%s", c->examples);
}

static int run_command_line(int argc, char **argv) {
    const command *c = find_command(argv[0]);
    const settings s = parse_settings(argc, argv, c->options);
    if (s.help) {
        print_help(c);
        return 0;
    }
    if (s.operands.count < c->least_operands)
        fail("%s needs %s; see 'tilewright %s --help'", c->name, c->operands, c->name);
    if (s.operands.count > c->most_operands)
        fail("%s does not expect '%s'; see 'tilewright %s --help'", c->name, s.operands.items[c->most_operands],
             c->name);
    claim_files(&s, c->options & OPTIONS_PROGRAM ? s.operands.items[0] : NULL);
    return c->run(&s);
}

static void serve_tuner(void) {
    session s = {0};
    require(&s, tw_tune_serve(&s.error));
}

int main(int argc, char **argv) {
    prepare_streams();
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_BAD_INPUT;
    }
    const bool wants_help = !strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help");
    int exit_status = 0;
    if (wants_help && argc > 2)
        print_help(find_command(argv[2]));
    else if (wants_help)
        print_overview(stdout);
    else if (strcmp(argv[1], TW_TUNE_WORKER_ARGUMENT) == 0)
        serve_tuner();
    else if (strcmp(argv[1], "--version") == 0)
        puts("tilewright " TW_VERSION);
    else
        exit_status = run_command_line(argc - 1, argv + 1);
    flush_output();
    close_tensor_files();
    release_memory();
    return exit_status;
}
