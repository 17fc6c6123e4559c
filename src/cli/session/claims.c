/* Files are told apart by device and inode, so that links and spellings do not matter. */
#include "cli/session/claims.h"

#include "cli/data/files.h"
#include "cli/data/report.h"
#include "cli/data/tensor_file.h"
#include "cli/session/session.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    dev_t device;
    ino_t inode;
    const char *entry; /* empty, or the name of a file yet to be made in the folder that the numbers stand for */
    mode_t mode;
} identity;

typedef struct claim {
    struct claim *next;
    identity file;
    const char *description;
} claim;

static claim *claims;

/* On failure errno says why. */
static bool identify(const char *path, identity *out) {
    struct stat status;
    if (stat(path, &status) == 0) {
        *out = (identity){status.st_dev, status.st_ino, "", status.st_mode};
        return true;
    }
    if (errno != ENOENT) return false;
    const char *place = follow_links(path), *slash = strrchr(place, '/');
    if (stat(folder_of(place), &status) != 0) return false;
    *out = (identity){status.st_dev, status.st_ino, slash ? slash + 1 : place, S_IFREG};
    return true;
}

static bool identify_stream(int descriptor, identity *out) {
    struct stat status;
    if (fstat(descriptor, &status) != 0) return false;
    *out = (identity){status.st_dev, status.st_ino, "", status.st_mode};
    return S_ISREG(status.st_mode);
}

static void add_claim(identity file, const char *description) {
    claim *fresh = allocate(1, sizeof *fresh);
    *fresh = (claim){claims, file, description};
    claims = fresh;
}

/* A file that cannot be found is left for its reader to report. */
static void claim_input(const char *path, const char *description) {
    identity file;
    if (strcmp(path, "-") == 0 ? identify_stream(STDIN_FILENO, &file) : identify(path, &file))
        add_claim(file, description);
}

/* A device such as /dev/null or a terminal keeps nothing, so it may be shared. */
static void claim_for_writing(identity file, const char *description) {
    if (S_ISCHR(file.mode)) return;
    for (const claim *c = claims; c; c = c->next)
        if (c->file.device == file.device && c->file.inode == file.inode && strcmp(c->file.entry, file.entry) == 0)
            fail("%s and %s are the same file; write to another", description, c->description);
    add_claim(file, description);
}

static void claim_output(const char *path, const char *option) {
    if (!path || strcmp(path, "-") == 0) return;
    identity file;
    if (!identify(path, &file) || access(*file.entry ? folder_of(follow_links(path)) : path, W_OK) != 0)
        fail("cannot write %s: %s", path, strerror(errno));
    if (S_ISDIR(file.mode)) fail("cannot write %s: %s", path, strerror(EISDIR));
    claim_for_writing(file, format_text("%s %s", option, path));
}

static void claim_arrays(text_list places, const char *option) {
    for (int i = 0; i < places.count; i++)
        claim_input(path_in(places.items[i]), format_text("%s %s", option, places.items[i]));
}

static void claim_store(void) {
    session s = {0};
    char *path;
    require(&s, tw_store_path(&path, &s.error));
    if (path) claim_input(path, format_text("the store %s", path));
    free(path);
}

void claim_files(const settings *given, const char *program) {
    claim_store();
    if (program) claim_input(program, format_text("the program %s", program));
    for (int i = 0; i < given->inputs.count;
         i++) { /* a result may update a lone array, but would lose an archive's others */
        const char *ending = strrchr(given->inputs.items[i], '.');
        if (!ending || strcmp(ending, ".npy") != 0) claim_arrays((text_list){given->inputs.items + i, 1}, "--input");
    }
    claim_arrays(given->weights, "--weights");
    claim_arrays(given->expected, "--expect");

    identity file;
    const bool prints = !given->text_output || strcmp(given->text_output, "-") == 0;
    if (prints && identify_stream(STDOUT_FILENO, &file)) claim_for_writing(file, "standard output");
    for (int i = 0; i < given->outputs.count; i++) claim_output(given->outputs.items[i], "--output");
    claim_output(given->text_output, "--output");
    claim_output(given->html, "--html");
    claim_output(given->trace, "--trace");
}
