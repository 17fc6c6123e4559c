/* Programs and their inputs as files, for the oracle and for whoever reproduces a failure. */
#include "trial.h"

#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

enum { NPY_PREAMBLE = 10, NPY_HEADER = 182 }; /* together a multiple of 64 */

static const char *describe_array(tw_context *ctx, tw_type type, int rank, const int64_t *sizes, size_t *bytes) {
    const char *kind = type == TW_BF16          ? "<V"
                       : tw_type_is_float(type) ? "<f"
                       : type == TW_I1          ? "|b"
                       : type == TW_I8          ? "|i"
                                                : "<i",
               *shape = "";
    *bytes = (size_t)tw_type_size(type);
    for (int d = 0; d < rank; d++) {
        shape = tw_format(ctx, "%s%s%" PRId64 "%s", shape, d ? ", " : "", sizes[d], rank == 1 ? "," : "");
        *bytes *= (size_t)sizes[d];
    }
    return tw_format(ctx, "{'descr': '%s%d', 'fortran_order': False, 'shape': (%s), }", kind, tw_type_size(type),
                     shape);
}

static FILE *create(const char *path) {
    FILE *file = fopen(path, "wb");
    if (!file) err(2, "%s", path);
    return file;
}

const char *save_program(tw_context *ctx, const program *p, const char *directory) {
    if (mkdir(directory, 0777) && errno != EEXIST) err(2, "%s", directory);
    FILE *file = create(tw_format(ctx, "%s/program.mlir", directory));
    if (fputs(p->text, file) < 0 || fclose(file)) err(2, "%s/program.mlir", directory);
    const char *options = "";
    for (int i = 0; i < p->inputs.count; i++) {
        const input *in = &p->inputs.items[i];
        const char *path = tw_format(ctx, "%s/%d.npy", directory, i);
        size_t bytes;
        file = create(path);
        fprintf(file, "\x93NUMPY%c%c%c%c%-*s\n", 1, 0, NPY_HEADER, 0, NPY_HEADER - 1,
                describe_array(ctx, in->type, in->rank, in->sizes, &bytes));
        if (fwrite(in->data, 1, bytes, file) != bytes || fclose(file)) err(2, "%s", path);
        options = tw_format(ctx, "%s --input %s", options, path);
    }
    return options;
}

const void *load_array(tw_context *ctx, const char *path, tw_type type, int rank, const int64_t *sizes) {
    size_t bytes;
    const char *expected = describe_array(ctx, type, rank, sizes, &bytes);
    char header[NPY_PREAMBLE + NPY_HEADER] = "";
    void *data = tw_alloc(ctx, bytes, 1);
    FILE *file = fopen(path, "rb");
    if (!file) return NULL;
    const bool fits = fread(header, 1, NPY_PREAMBLE, file) == NPY_PREAMBLE && fgets(header, sizeof header, file) &&
                      strncmp(header, expected, strlen(expected)) == 0 && fread(data, 1, bytes, file) == bytes;
    fclose(file);
    return fits ? data : NULL;
}
