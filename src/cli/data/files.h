/* Reading whole files, and writing files that appear whole or not at all. */
#ifndef CLI_DATA_FILES_H
#define CLI_DATA_FILES_H

#include <stddef.h>
#include <stdio.h>

/* Makes a closed standard stream, a broken pipe and a file size limit show as failed reads and writes. */
void prepare_streams(void);

typedef struct {
    const char *name; /* for messages */
    const char *bytes;
    size_t size;
} file_contents;

/* A regular file is mapped; a pipe, or standard input as "-", is read. The bytes last as long as the process. */
file_contents read_file(const char *path);
/* Fails, with the remedy, for a file that is compressed or that only points to the real one. */
void refuse_stand_in(file_contents file);
/* Lets the system take back the memory of a mapped file that will seldom be looked at again. */
void set_file_aside(file_contents file);

const char *folder_of(const char *path); /* it ends in a slash */
/* Where the chain of symbolic links from `path` ends, whether or not a file is there. */
const char *follow_links(const char *path);

/* A stream whose contents reach `path` at commit_outputs. "-", a device, a pipe or an open descriptor is written
 * directly. The path must have been claimed: see claims.h. */
FILE *open_output(const char *path);
/* Finishes every open output. None replaces its file unless all were written in full. */
void commit_outputs(void);
void discard_outputs(void); /* safe in a signal handler */

#endif
