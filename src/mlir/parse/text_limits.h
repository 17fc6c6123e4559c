/* The limits on a program's text, besides TW_MAX_RANK, TW_MAX_LOOPS and TW_MAX_SIZE. docs/numerics.md has them all. */
#ifndef TW_MLIR_PARSE_TEXT_LIMITS_H
#define TW_MLIR_PARSE_TEXT_LIMITS_H

enum {
    TW_MAX_NESTING = 200,     /* of regions, calls, attributes, types and affine expressions */
    TW_MAX_OPS = 1000000,     /* in the text, and again once calls are inlined */
    TW_MAX_OPERANDS = 100000, /* of one op; also its results, and a region's arguments */
    TW_MAX_ATTRIBUTES = 256,  /* of one op */
    TW_MAX_MAP_TERMS = 1000,  /* names and numbers in the results of an affine map */
    TW_MAX_NAME = 4096,       /* bytes in a name or a number */
    TW_MAX_CONSTANT_GIB = 32, /* all constants together */
    TW_MAX_FILE_GIB = 128     /* of a text or a bundle */
};

#endif
