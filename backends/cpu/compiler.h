/* The system's C compiler, which is $CC or else cc, and loading what it makes. */
#ifndef TW_CPU_COMPILER_H
#define TW_CPU_COMPILER_H

#include "device/backend.h"

/* Text that changes when the compiler or our options do, found without running it. TW_UNAVAILABLE if there is none. */
tw_status tw_cc_identify(const tw_architecture *architecture, char *identity, size_t size, tw_error **error);

/* Makes a shared object. */
tw_status tw_cc_compile(const tw_architecture *architecture, const char *source, tw_binary *out, tw_error **error);
/* `library` is for dlsym and dlclose. */
tw_status tw_cc_load(const tw_binary *binary, void **library, tw_error **error);

#endif
