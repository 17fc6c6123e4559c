/* A .npy or safetensors file is read, and then every element of it. Zip archives are libzip's to read. */
#include "fuzz.h"

#include "cli/data/convert.h"
#include "cli/data/report.h"
#include "cli/data/tensor_file.h"

#include <jansson.h>

#include <setjmp.h>
#include <string.h>

static jmp_buf refused;

/* The linker puts this in place of `fail`, which would end the process. */
_Noreturn void refuse(const char *format, ...) __asm__("__wrap_fail");
void refuse(const char *format, ...) {
    (void)format;
    longjmp(refused, 1);
}

/* A refusal frees nothing, so JSON goes into the memory that is released after each input. */
static void *allocate_json(size_t size) { return allocate(size, 1); }
static void keep(void *block) { (void)block; }

static void read_elements(const array *given) {
    const array plain = in_plain_layout(given, given->type);
    for (int64_t i = 0; i < element_count(&plain); i++) load_real(plain.type, plain.data, i);
    describe_type(&plain);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size >= 2 && !memcmp(data, "PK", 2)) return 0;
    json_set_alloc_funcs(allocate_json, keep);
    if (!setjmp(refused)) {
        const array_list arrays = parse_tensor_file((file_contents){"input", (const char *)data, size}).arrays;
        for (size_t i = 0; i < arrays.count; i++)
            if (arrays.items[i].type) read_elements(&arrays.items[i]);
    }
    release_memory();
    return 0;
}
