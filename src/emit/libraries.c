/* The shared helper libraries. The build turns each .inc file into the bytes that are included here. */
#include "emit/dialect.h"

const char tw_processor_prelude[] = {
#include "src/emit/helpers/processor.inc.bytes"
    0};

const char tw_x86_library[] = {
#include "src/emit/helpers/x86.inc.bytes"
    0};

const char tw_math_library[] = {
#include "src/emit/helpers/math.inc.bytes"
    0};

const char tw_vector_library[] = {
#include "src/emit/helpers/vector.inc.bytes"
    0};

const char tw_common_library[] = {
#include "src/emit/helpers/common.inc.bytes"
#include "src/emit/helpers/small_floats.inc.bytes"
    0};
