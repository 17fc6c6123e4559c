/* The module tilewright._native. */
#include "native.h"

static PyTypeObject *add_type(PyObject *module, PyType_Spec *spec) {
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(spec);
    if (type && PyModule_AddType(module, type)) Py_CLEAR(type);
    return type;
}

PyMODINIT_FUNC PyInit__native(void); /* NOLINT(bugprone-reserved-identifier) */

PyMODINIT_FUNC PyInit__native(void) { /* NOLINT(bugprone-reserved-identifier) */
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tilewright._native", NULL, -1, program_functions};
    PyObject *module = PyModule_Create(&definition);
    if (!module) return NULL;
    handle_type = add_type(module, &handle_spec);
    tensor_type = handle_type ? add_type(module, &tensor_spec) : NULL;
    if (!tensor_type || !add_type(module, &call_spec) || !add_type(module, &builder_spec) ||
        PyModule_AddFunctions(module, tensor_functions))
        Py_CLEAR(module);
    return module;
}
