/* The roofs of a roofline. No device's record has its clock or its memory's speed, so they are measured. */
#ifndef TW_EXPLAIN_ROOFS_H
#define TW_EXPLAIN_ROOFS_H

#include "support/error.h"

/* Billions of f32 operations, and of bytes, in a second. It takes a second or two. */
tw_status tw_measure_roofs(tw_device *device, double *gflops, double *gbytes, tw_error **error);

#endif
