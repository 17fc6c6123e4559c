/* Recognising files that are given in place of MLIR text. */
#ifndef TW_MLIR_PARSE_FOREIGN_H
#define TW_MLIR_PARSE_FOREIGN_H

#include <stddef.h>

/* What the bytes are and what to do about it, or NULL if they may be MLIR text. */
const char *tw_foreign_format(const char *bytes, size_t size);

#endif
