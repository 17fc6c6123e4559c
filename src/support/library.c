/* Opening a shared library and looking up a list of its symbols. */
#include "support/library.h"

#include <dlfcn.h>
#include <string.h>

tw_status tw_load_library(const char *file, const char *const *names, void *functions, tw_error **error) {
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library) return tw_fail(error, TW_UNAVAILABLE, "%s", dlerror());
    tw_status status = TW_OK;
    for (size_t i = 0; names[i] && !status; i++) {
        void *address = dlsym(library, names[i]);
        if (!address) status = tw_fail(error, TW_UNAVAILABLE, "%s lacks %s; install a newer one", file, names[i]);
        memcpy((char *)functions + i * sizeof address, &address, sizeof address); /* ISO C has no such cast */
    }
    dlclose(library);
    return status;
}
