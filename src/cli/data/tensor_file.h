/* Files of arrays: .npy, .npz and safetensors, told apart by their contents. */
#ifndef CLI_DATA_TENSOR_FILE_H
#define CLI_DATA_TENSOR_FILE_H

#include "cli/data/array.h"
#include "cli/data/files.h"

typedef struct npz_archive npz_archive;

typedef struct {
    array_list arrays;    /* one whose element type is unknown has none, and is refused only if it is used */
    bool is_ordered;      /* the order is the one that its author chose */
    npz_archive *archive; /* of a .npz file, whose arrays are only names until they are asked for */
} tensor_file;

tensor_file parse_tensor_file(file_contents file); /* its arrays may point into the file */
/* Each path is read once, however often it is asked for. */
const tensor_file *read_tensor_file(const char *path);
void close_tensor_files(void);
const array *find_array(const tensor_file *file, const char *name); /* NULL when there is none */

/* The arrays that PATH or PATH:NAME stands for. Those of a whole archive that no program takes get a note instead. */
array_list read_arrays(const char *place);
const char *path_in(const char *place); /* its PATH */

#endif
