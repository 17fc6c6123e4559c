/* What the files of the extension share. It keeps to Python's limited API, so one build serves every version from 3.10.
 * python/tilewright/_native.pyi describes it from the other side. */
#ifndef TW_PYTHON_NATIVE_H
#define TW_PYTHON_NATIVE_H

#define Py_LIMITED_API 0x030A0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <tilewright.h>

enum { MAX_RANK = 64 }; /* NumPy's; the library refuses what is past its own */

/* handle.c */

/* An object of the library, which is freed with this one. Only then does it let go of `borrowed`. */
typedef struct {
    PyObject_HEAD void *pointer;
    void (*release)(void *);
    PyObject *borrowed;
    PyObject *source; /* the name of the program's text, for errors; or NULL */
} handle;

extern PyType_Spec handle_spec;
extern PyTypeObject *handle_type;

/* Takes over `pointer`, also when it fails. `borrowed` and `source` may be NULL. */
PyObject *new_handle(void *pointer, void (*release)(void *), PyObject *borrowed, PyObject *source);
/* Raises `error`, which may be NULL, as one of the package's exceptions. Returns NULL. */
PyObject *raise_error(tw_status status, const tw_error *error, PyObject *source);
/* Whether `status` is TW_OK. If not, it raises and frees `error`. */
bool succeeded(tw_status status, tw_error *error, PyObject *source);
PyObject *take_text(char *text); /* frees it */
/* Calls a function of one of the package's Python modules, and takes over `arguments`, which may be NULL. */
PyObject *call_package(const char *module, const char *function, PyObject *arguments);
/* The integers of a sequence, for the caller to release with PyMem_Free; or NULL. */
int64_t *integers_of(PyObject *sequence, int *count);
PyObject *tuple_of(int count, const int64_t *integers);

/* Runs a statement that may take long, or may wait for a thread that needs the GIL. */
#define WITHOUT_GIL(statement)                      \
    do {                                            \
        PyThreadState *saved = PyEval_SaveThread(); \
        statement;                                  \
        PyEval_RestoreThread(saved);                \
    } while (0)

/* tensor.c */

typedef struct {
    DLTensor tensor;
    PyObject *owner; /* a new reference, which keeps the elements alive */
    bool is_torch;
    int64_t sizes[MAX_RANK], strides[MAX_RANK];
} borrowed_tensor;

typedef struct {
    const tw_parameter *parameter; /* gives a Python number its type; NULL refuses one */
    bool is_written;
    bool is_brief; /* the value will not be given other storage while it is borrowed */
} tensor_use;

bool borrow_tensor(PyObject *value, tensor_use use, borrowed_tensor *out);
const char *dtype_name(DLDataType dtype);
PyObject *new_tensor(DLManagedTensor *managed); /* takes it over */

extern PyType_Spec tensor_spec;
extern PyTypeObject *tensor_type;
extern PyMethodDef tensor_functions[];

/* program.c, call.c and builder.c */

void free_module(void *module);
extern PyMethodDef program_functions[];
extern PyType_Spec call_spec, builder_spec;

#endif
