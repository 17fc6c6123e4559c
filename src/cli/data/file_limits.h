/* The limits on files that the command line reads. docs/numerics.md has them all. */
#ifndef CLI_DATA_FILE_LIMITS_H
#define CLI_DATA_FILE_LIMITS_H

enum {
    MAX_FILE_GIB = 128,
    MAX_STREAM_GIB = 4, /* a pipe has no size to check beforehand, and some never end */
    MAX_INDEX_MIB = 16  /* of a safetensors file; parsed, it takes many times as much */
};

#endif
