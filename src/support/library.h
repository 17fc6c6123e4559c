/* Loading a vendor's library at run time from one list of symbols. A list is a macro of X(field, symbol) rows. */
#ifndef TW_SUPPORT_LIBRARY_H
#define TW_SUPPORT_LIBRARY_H

#include "support/error.h"

/* One row as a member of the struct of function pointers, with the type that the vendor's header gives. */
#define TW_SYMBOL_FIELD(field, symbol) __typeof__(symbol) *field;
/* One row as a name, for an array in the same order as that struct. */
#define TW_SYMBOL_NAME(field, symbol) #symbol,

/* Fills `functions`, a struct of one function pointer for each of `names`, which end in NULL. Fails with
 * TW_UNAVAILABLE. The library stays loaded for good, since drivers start threads and install handlers that outlive any
 * call. */
tw_status tw_load_library(const char *file, const char *const *names, void *functions, tw_error **error);

#endif
