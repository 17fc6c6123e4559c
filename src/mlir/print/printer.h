/* What the parts of the MLIR printer share. */
#ifndef TW_MLIR_PRINT_PRINTER_H
#define TW_MLIR_PRINT_PRINTER_H

#include "index/radix.h"
#include "mlir/print/nest.h"

/* An MLIR value that holds one box of a tensor, or all of it. Its type is static where the box's sizes are. */
typedef struct {
    const char *name;
    tw_type type;
    tw_box box;
} tw_tile;

/* A region that is being printed. Its text joins its parent's only when it closes, so until then a value can still be
 * printed in front of it. */
typedef struct tw_print_scope tw_print_scope;
struct tw_print_scope {
    tw_print_scope *parent;
    int depth;
    tw_text text;
    tw_map names;     /* of index expressions, scalars and lines already printed; a tensor maps to its tw_tile */
    tw_map certain;   /* scalars that the region evaluates whatever happens */
    tw_ix_list bound; /* variables that get a new meaning here */
};

/* The id of a tensor that the printer made up, of which only one tile exists. */
enum { TW_PRINT_TILE_ONLY = -1 };

typedef struct tw_print_level tw_print_level;

typedef struct {
    tw_context *ctx;
    const tw_tiling *tiling;
    const tw_map *plans;
    tw_print_scope *scope, *function_scope;
    const char **symbols; /* names, by slot */
    int name_count;
    tw_map operands;       /* while a linalg.generic is printed, the tw_tile that it has of each tensor */
    tw_print_level *level; /* NULL outside a dispatch */
} tw_printer;

typedef TW_LIST(const char *) tw_names;

/* Text (text.c) */

const char *tw_print_new_name(tw_printer *p);
void tw_print_line(tw_printer *p, const char *format, ...) TW_PRINTF(2);
/* An op without side effects and with one result, unless the same one is in scope already. Returns its name. */
const char *tw_print_value(tw_printer *p, const char *format, ...) TW_PRINTF(2);
/* Starts the region of an op with `count` results and returns their names. */
tw_names tw_print_open(tw_printer *p, int count, const char *format, ...) TW_PRINTF(3);
void tw_print_next_region(tw_printer *p, const char *separator);
void tw_print_close(tw_printer *p, const char *format, ...) TW_PRINTF(2);
/* A terminator such as scf.yield. */
void tw_print_yield(tw_printer *p, const char *op, tw_names values, tw_names types);
/* Starts an scf.for of `trips` steps. *index and `carried` get the names that hold inside. Returns the results. */
tw_names tw_print_open_for(tw_printer *p, const tw_ix *trips, const char **index, tw_names *carried, tw_names types);
/* Gives each of `values` a new name, and returns the list "%new = %old, ...". */
const char *tw_print_rename(tw_printer *p, tw_names *values);

const char *tw_print_join(tw_printer *p, tw_names words);                                      /* with commas */
const char *tw_print_pairs(tw_printer *p, tw_names left, const char *between, tw_names right); /* likewise */
const char *tw_print_quoted(tw_printer *p, const char *string);
const char *tw_print_identifier(tw_printer *p, const char *name); /* quoted only where it must be */
const char *tw_print_literal(tw_printer *p, tw_type type, tw_value value);
const char *tw_print_dense(tw_printer *p, const tw_tensor *constant);

/* Index and scalar expressions (scalar.c). Each returns the name of the value. */

void tw_print_bind(tw_printer *p, const tw_ix *var, const char *name);
const char *tw_print_index(tw_printer *p, const tw_ix *e);
/* As the lists of slices and pads want it: constants as numbers, the others by name. */
const char *tw_print_mixed(tw_printer *p, int count, const tw_ix *const *list);
const char *tw_print_scalar(tw_printer *p, const tw_scalar *s);
tw_names tw_print_scalars(tw_printer *p, int count, const tw_scalar *const *values);
/* Appends the nodes under `s` that no condition and no fold guards, parents first. */
void tw_print_unguarded(tw_context *ctx, const tw_scalar *s, tw_map *seen, tw_scalar_list *found);

/* Tiles as values (slice.c) */

bool tw_print_same_box(tw_box a, tw_box b);
bool tw_print_is_empty(tw_box box); /* whatever the symbols are */
const char *tw_print_type(tw_printer *p, tw_tile tile);
tw_names tw_print_tile_names(tw_printer *p, int count, const tw_tile *tiles);
tw_names tw_print_tile_types(tw_printer *p, int count, const tw_tile *tiles);
void tw_print_name_tiles(tw_tile *tiles, tw_names names);
tw_tile tw_print_empty(tw_printer *p, tw_type type, tw_box box);
tw_tile tw_print_slice(tw_printer *p, tw_tile tile, tw_box box); /* `box` is inside the tile's */
/* What follows the name of an insert_slice op that puts `tile` at its place in `whole`. */
const char *tw_print_insertion(tw_printer *p, tw_tile tile, tw_tile whole);
void tw_print_hold(tw_printer *p, const tw_tensor *tensor, tw_tile tile); /* for the rest of the region */
const tw_tile *tw_print_holder(tw_printer *p, const tw_tensor *tensor);   /* NULL when nothing in scope holds it */
/* A read at `index` of a new tensor, of which only `tile` exists. */
const tw_scalar *tw_print_read_tile(tw_printer *p, tw_tile tile, const tw_ix *const *shape, const tw_ix *const *index);

/* One linalg.generic (generic.c) */

typedef struct {
    tw_ix_list loops, offsets, sizes;
    int parallel_count; /* the reduction loops come after these */
} tw_print_domain;

typedef struct {
    const tw_ix *const *dims; /* as in tw_result */
    const tw_scalar *value;
    const tw_scalar *carried; /* what stands for the element's last value in a reduction, else NULL */
} tw_print_output;

/* Computes `outputs` over `domain`, starting from `tiles` and replacing them. Whatever is read must have a holder. */
void tw_print_generic(tw_printer *p, const tw_print_domain *domain, int count, const tw_print_output *outputs,
                      tw_tile *tiles);

/* One op (op.c) */

/* The tiles of the op's results while its loops stay in `box`. */
tw_tile *tw_print_op(tw_printer *p, const tw_op *op, tw_box box);
/* What holds all of `tensor`. One that fusion did not store is computed here. */
tw_tile tw_print_whole(tw_printer *p, const tw_tensor *tensor);

/* The ops of one tile (tile.c) */

/* The values of the nest's innermost tile, each over its store's region. */
tw_tile *tw_print_tile(tw_printer *p, const tw_loop_nest *nest);
bool tw_print_is_at_hand(tw_printer *p, const tw_tensor *tensor); /* held, and not computed by this dispatch */
/* A tile of `tensor` with all that `op` reads of it in `box`: a slice of it, or its fused producer on its region. */
tw_tile tw_print_operand(tw_printer *p, const tw_op *op, tw_box box, const tw_tensor *tensor);

/* The results of each loop of a nest that is open, outermost first. */
typedef TW_LIST(tw_names) tw_print_nest;

/* An scf.for for each of `numbers`, all of which carry `tiles`. */
tw_print_nest tw_print_open_nest(tw_printer *p, tw_ix_list numbers, int count, tw_tile *tiles);
void tw_print_close_nest(tw_printer *p, tw_print_nest nest, tw_tile *tiles);
/* Opens the loops over the steps, if any, in which the plan takes this fold of `op`. They carry `tiles`, and `box`
 * shrinks to one step. */
tw_print_nest tw_print_open_steps(tw_printer *p, const tw_op *op, const tw_fold *fold, tw_box *box, tw_tile *tiles);
void tw_print_close_steps(tw_printer *p, tw_print_nest nest, tw_tile *tiles);

/* The loops around the tiles (dispatch.c) */

void tw_print_dispatch(tw_printer *p, const tw_dispatch *dispatch);

#endif
