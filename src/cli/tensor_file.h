/* Files of arrays: .npy, .npz and safetensors, told apart by their contents. */
#ifndef CLI_TENSOR_FILE_H
#define CLI_TENSOR_FILE_H

#include "array.h"
#include "files.h"

typedef struct {
    array_list arrays; /* one whose element type is unknown has none, and is refused only if it is used */
    bool is_ordered;   /* the order is the one that its author chose */
} tensor_file;

tensor_file parse_tensor_file(file_contents file); /* its arrays may point into the file */
/* Each path is read once, however often it is asked for. */
const tensor_file *read_tensor_file(const char *path);
const array *find_array(const tensor_file *file, const char *name); /* NULL when there is none */

/* The arrays that PATH or PATH:NAME stands for. */
array_list read_arrays(const char *place);

#endif
