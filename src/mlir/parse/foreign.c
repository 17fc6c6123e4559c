/* Recognising files that are given in place of MLIR text. */
#include "mlir/parse/lex.h"

#include <string.h>

#define EXPORT "; tilewright reads MLIR text, so export the model as docs/models.md describes"
#define UTF16 "this text is in UTF-16; save it as UTF-8, or convert it with: iconv -f UTF-16 -t UTF-8 FILE"
#define SIGNATURE(offset, bytes) offset, sizeof(bytes) - 1, bytes

/* The first that matches counts. MLIR text can match none: each has a byte or a word that it cannot have there. */
static const struct {
    size_t offset, size;
    const char *bytes, *message;
} formats[] = {
    {SIGNATURE(0, "ML\xEFR"), "this is MLIR bytecode; convert it to text with: mlir-opt FILE -o model.mlir"},
    {SIGNATURE(0, "\xFF\xFE"), UTF16},
    {SIGNATURE(0, "\xFE\xFF"), UTF16},
    {SIGNATURE(0, "\x93NUMPY"), "this is a NumPy array, not a program; it can be one of a program's inputs"},
    {SIGNATURE(4, "\0\0\0\0{"), "this is a safetensors file, which holds a model's weights but not its program"},
    {SIGNATURE(0, "GGUF"), "this is a GGUF file, which holds a model's weights but not its program"},
    {SIGNATURE(0, "PK\3\4"), "this is a zip archive, such as a PyTorch or Keras model or a .npz file" EXPORT},
    {SIGNATURE(0, "\x89HDF"), "this is an HDF5 file, such as a Keras model" EXPORT},
    {SIGNATURE(3, "\0TFL3"), "this is a TensorFlow Lite model" EXPORT},
    {SIGNATURE(3, "\0ORTM"), "this is an ONNX Runtime model" EXPORT},
    {SIGNATURE(3, "\0ET12"), "this is an ExecuTorch program" EXPORT},
    {SIGNATURE(0, "\x80"), "this looks like a Python pickle, such as a PyTorch checkpoint" EXPORT},
    /* Protocol buffers have no signature, but both of these start with a version. */
    {SIGNATURE(0, "\x08\x01\x12"), "this looks like a TensorFlow SavedModel" EXPORT},
    {SIGNATURE(0, "\x08"),
     "this looks like an ONNX model; convert it with tilewright-onnx, as docs/models.md describes"},
};

const char *tw_foreign_format(const char *bytes, size_t size) {
    for (int i = 0; i < TW_COUNT(formats); i++)
        if (size >= formats[i].offset + formats[i].size &&
            !memcmp(bytes + formats[i].offset, formats[i].bytes, formats[i].size))
            return formats[i].message;
    const bool has_zero_byte = size >= 2 && !bytes[0] != !bytes[1];
    return has_zero_byte ? UTF16 : NULL;
}
