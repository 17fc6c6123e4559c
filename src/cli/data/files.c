/* Whole-file input, and output through a temporary file that is renamed into place. */
#include "cli/data/files.h"

#include "cli/data/file_limits.h"
#include "cli/data/report.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_LINKS = 40 }; /* in a chain, as for Linux */

typedef struct output {
    struct output *next;
    const char *path;        /* as the user gave it */
    const char *destination; /* with links followed */
    char *temporary;         /* NULL when the destination is written directly */
    FILE *stream;
} output;

static output *outputs;

void prepare_streams(void) {
    /* Otherwise the next file opened would take a closed stream's number, and get its text. */
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0) open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

static const char *map_file(int descriptor, size_t size, const char *name) {
    if (size == 0) return "";
    const char *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (bytes == MAP_FAILED) fail("cannot read %s: %s", name, strerror(errno));
    return bytes;
}

/* A copy in a file that exists only in memory, so that a stream is mapped like any other. */
static int copy_stream(int descriptor, const char *name) {
    const int copy = memfd_create("input", MFD_CLOEXEC);
    const double limit = fmin(ldexp(MAX_STREAM_GIB, 30), memory_limit() / 2);
    char chunk[1 << 16];
    double total = 0;
    for (ssize_t got; (got = read(descriptor, chunk, sizeof chunk)) != 0;) {
        if (got < 0 || write(copy, chunk, (size_t)got) != got) fail("cannot read %s: %s", name, strerror(errno));
        if ((total += (double)got) > limit)
            fail("%s is longer than the limit of %.0f MiB for a pipe; save it to a file", name, ldexp(limit, -20));
    }
    close(descriptor);
    return copy;
}

/* Such as /dev/zero, which never ends. */
static bool is_other_device(int descriptor, const struct stat *status) {
    struct stat null;
    return S_ISCHR(status->st_mode) && !isatty(descriptor) &&
           !(stat("/dev/null", &null) == 0 && null.st_rdev == status->st_rdev);
}

file_contents read_file(const char *path) {
    static bool standard_input_is_used;
    const bool is_standard_input = strcmp(path, "-") == 0;
    if (is_standard_input && standard_input_is_used) fail("'-' is given twice, but standard input can be read once");
    standard_input_is_used |= is_standard_input;

    const char *name = is_standard_input ? "<stdin>" : path;
    int descriptor = is_standard_input ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (descriptor < 0 || fstat(descriptor, &status) != 0) fail("cannot read %s: %s", name, strerror(errno));
    if (is_other_device(descriptor, &status)) fail("cannot read %s: it is a device, not a file", name);
    const bool has_known_size = S_ISREG(status.st_mode) && status.st_size > 0; /* those in /proc claim to be empty */
    if (!has_known_size || lseek(descriptor, 0, SEEK_CUR) != 0) descriptor = copy_stream(descriptor, name);
    const size_t size = (size_t)lseek(descriptor, 0, SEEK_END);
    if (size > (size_t)MAX_FILE_GIB << 30) fail("%s is larger than the limit of %d GiB", name, MAX_FILE_GIB);
    const file_contents file = {name, map_file(descriptor, size, name), size};
    close(descriptor);
    return file;
}

void refuse_stand_in(file_contents file) {
    static const struct {
        const char *start, *cause;
    } kinds[] = {{"\x1f\x8b", "it is compressed; unpack it with gunzip"},
                 {"version https://git-lfs", "it is only a Git LFS pointer; fetch the file with: git lfs pull"}};
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
        if (file.size >= strlen(kinds[i].start) && memcmp(file.bytes, kinds[i].start, strlen(kinds[i].start)) == 0)
            fail("cannot read %s: %s", file.name, kinds[i].cause);
}

void set_file_aside(file_contents file) {
    if (file.size) madvise((void *)file.bytes, file.size, MADV_DONTNEED);
}

static _Noreturn void fail_to_write(const output *out) { fail("cannot write %s: %s", out->path, strerror(errno)); }

static mode_t new_file_mode(void) {
    const mode_t mask = umask(0);
    umask(mask);
    return 0666 & ~mask;
}

static void discard_and_stop(int signal_number) {
    discard_outputs();
    raise(signal_number);
}

static void discard_outputs_on_signals(void) {
    static const int signals[] = {SIGHUP, SIGINT, SIGTERM};
    const struct sigaction action = {.sa_handler = discard_and_stop, .sa_flags = SA_RESETHAND};
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) {
        struct sigaction old;
        if (sigaction(signals[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN) sigaction(signals[i], &action, NULL);
    }
}

const char *folder_of(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? format_text("%.*s", (int)(slash + 1 - path), path) : "./";
}

/* NULL when `path` is no link. */
static const char *link_target(const char *path) {
    char target[PATH_MAX];
    const ssize_t size = readlink(path, target, sizeof target);
    return size > 0 ? format_text("%s%.*s", *target == '/' ? "" : folder_of(path), (int)size, target) : NULL;
}

const char *follow_links(const char *path) {
    const char *target;
    for (int links = 0; links < MAX_LINKS && (target = link_target(path)); links++) path = target;
    return path;
}

static FILE *open_temporary(output *out, const struct stat *existing) {
    out->destination = follow_links(out->path);
    if (existing && access(out->destination, W_OK) != 0) return NULL;
    char *name = format_text("%s.tilewright-XXXXXX", folder_of(out->destination));
    discard_outputs_on_signals();
    const int descriptor = mkostemp(name, O_CLOEXEC);
    if (descriptor < 0) return NULL;
    out->temporary = name;
    fchmod(descriptor, existing ? existing->st_mode & 0777 : new_file_mode());
    return fdopen(descriptor, "wb");
}

/* The descriptor of ours that `path` names, as /dev/stdout and /dev/fd/3 do, or -1. */
static int named_descriptor(const char *path) {
    struct stat descriptors, folder;
    if (stat("/proc/self/fd", &descriptors) != 0) return -1;
    for (int links = 0; path && links < MAX_LINKS; links++, path = link_target(path))
        if (stat(folder_of(path), &folder) == 0 && folder.st_dev == descriptors.st_dev &&
            folder.st_ino == descriptors.st_ino)
            return (int)strtol(basename(path), NULL, 10);
    return -1;
}

/* A descriptor is written where it stands: whoever opened it may be appending, and would not see a new file. */
static FILE *open_stream(output *out) {
    struct stat status;
    if (stat(out->path, &status) != 0) return errno == ENOENT ? open_temporary(out, NULL) : NULL;
    if (!S_ISREG(status.st_mode)) return fopen(out->path, "wbe");
    const int descriptor = named_descriptor(out->path);
    return descriptor < 0 ? open_temporary(out, &status) : fdopen(fcntl(descriptor, F_DUPFD_CLOEXEC, 0), "wb");
}

FILE *open_output(const char *path) {
    if (strcmp(path, "-") == 0) return stdout;
    output *out = allocate(1, sizeof *out);
    *out = (output){.next = outputs, .path = path};
    outputs = out;
    out->stream = open_stream(out);
    if (!out->stream) fail_to_write(out);
    return out->stream;
}

void commit_outputs(void) {
    for (const output *out = outputs; out; out = out->next)
        if (ferror(out->stream) | fclose(out->stream)) fail_to_write(out);
    for (; outputs; outputs = outputs->next)
        if (outputs->temporary && rename(outputs->temporary, outputs->destination) != 0) fail_to_write(outputs);
}

void discard_outputs(void) {
    for (const output *out = outputs; out; out = out->next)
        if (out->temporary) unlink(out->temporary);
}
