/* Building INSTRUCTION statements: calls of a dialect's helpers, and inline assembly over register tiles. */
#ifndef TW_KERNEL_INSTRUCTION_H
#define TW_KERNEL_INSTRUCTION_H

#include "kernel/build.h"

/* `text` names its operands $0, $1, ... They end at a NULL, and `operands` may itself be NULL. */
tw_stmt *tw_instruction(tw_kernel_builder *b, const char *text, const tw_scalar *const *operands);
#define TW_OPERANDS(...) ((const tw_scalar *[]){__VA_ARGS__, NULL})

/* 32-bit registers whose meaning only instructions know. */
const tw_buffer *tw_word_tile(tw_kernel_builder *b, int count);

/* An asm statement in the making. Start from (tw_assembly){b}, and add what it writes before what it only reads. */
typedef struct {
    tw_kernel_builder *b;
    tw_text written, read;
    int count;
    tw_scalar_list operands;
} tw_assembly;

/* How a C expression names `value`. */
const char *tw_assembly_value(tw_assembly *a, const tw_scalar *value);
/* Binds a C expression under a constraint such as "r" or "+f", and returns how the assembly names it. */
const char *tw_assembly_operand(tw_assembly *a, const char *constraint, const char *expression);
/* Binds `count` registers of a tile, from `first`, and returns their names in braces. `mode` is "", "=" or "+". */
const char *tw_assembly_registers(tw_assembly *a, const char *mode, const tw_buffer *tile, int first, int count);
tw_stmt *tw_assemble(tw_assembly *a, const char *text);

#endif
