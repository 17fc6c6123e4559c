/* Handles, errors and small conversions. */
#include "native.h"

PyTypeObject *handle_type;

PyObject *new_handle(void *pointer, void (*release)(void *), PyObject *borrowed, PyObject *source) {
    handle *self = (handle *)PyType_GenericAlloc(handle_type, 0);
    if (!self) {
        release(pointer);
        return NULL;
    }
    self->pointer = pointer;
    self->release = release;
    self->borrowed = Py_XNewRef(borrowed);
    self->source = Py_XNewRef(source);
    return (PyObject *)self;
}

static void delete_handle(PyObject *object) {
    handle *self = (handle *)object;
    WITHOUT_GIL(self->release(self->pointer));
    Py_XDECREF(self->borrowed);
    Py_XDECREF(self->source);
    PyObject_Free(self);
    Py_DECREF(handle_type);
}

PyType_Spec handle_spec = {"tilewright._native.Handle", sizeof(handle), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                           (PyType_Slot[]){{Py_tp_dealloc, delete_handle}, {0}}};

PyObject *call_package(const char *module, const char *function, PyObject *arguments) {
    PyObject *imported = arguments ? PyImport_ImportModule(module) : NULL;
    PyObject *callable = imported ? PyObject_GetAttrString(imported, function) : NULL;
    PyObject *result = callable ? PyObject_CallObject(callable, arguments) : NULL;
    Py_XDECREF(callable);
    Py_XDECREF(imported);
    Py_XDECREF(arguments);
    return result;
}

PyObject *raise_error(tw_status status, const tw_error *error, PyObject *source) {
    const char *kind = status == TW_INVALID       ? "ProgramError"
                       : status == TW_UNSUPPORTED ? "UnsupportedError"
                       : status == TW_MISMATCH    ? "MismatchError"
                                                  : "DeviceError";
    const char *message = error ? tw_error_message(error) : "out of memory";
    const bool has_place = error && source;
    PyObject *exception =
        call_package("tilewright._errors", kind,
                     Py_BuildValue("(NIIN)", PyUnicode_DecodeUTF8(message, (Py_ssize_t)strlen(message), "replace"),
                                   has_place ? tw_error_line(error) : 0, has_place ? tw_error_column(error) : 0,
                                   source ? Py_NewRef(source) : PyUnicode_FromString("")));
    if (exception) PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    return NULL;
}

bool succeeded(tw_status status, tw_error *error, PyObject *source) {
    if (status) raise_error(status, error, source);
    tw_error_free(error);
    return !status;
}

PyObject *take_text(char *text) {
    PyObject *string = PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
    free(text);
    return string;
}

int64_t *integers_of(PyObject *sequence, int *count) {
    PyObject *items = PySequence_Tuple(sequence);
    if (!items) return NULL;
    *count = (int)PyTuple_Size(items);
    int64_t *integers = PyMem_Calloc((size_t)*count + 1, sizeof *integers);
    if (!integers) PyErr_NoMemory();
    for (int i = 0; integers && i < *count; i++) {
        integers[i] = PyLong_AsLongLong(PyTuple_GetItem(items, i));
        if (integers[i] != -1 || !PyErr_Occurred()) continue;
        PyMem_Free(integers);
        integers = NULL;
    }
    Py_DECREF(items);
    return integers;
}

PyObject *tuple_of(int count, const int64_t *integers) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *item = PyLong_FromLongLong(integers[i]);
        if (!item || PyTuple_SetItem(tuple, i, item)) Py_CLEAR(tuple);
    }
    return tuple;
}
