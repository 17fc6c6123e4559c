/* A mutator for text. A changed byte nearly always ends in the parser, while a size, a type or an op that is changed
 * as a whole word, often everywhere at once, tends to leave a valid text that reaches the code behind it. */
#include "fuzz.h"

#include "support/containers.h"

#include <ctype.h>
#include <string.h>

enum { MAX_TRIES = 64 };

/* Words that may stand for each other. */
static const char *const numbers[] = {"0",
                                      "1",
                                      "2",
                                      "3",
                                      "4",
                                      "5",
                                      "7",
                                      "8",
                                      "16",
                                      "17",
                                      "32",
                                      "33",
                                      "64",
                                      "128",
                                      "255",
                                      "256",
                                      "1024",
                                      "4097",
                                      "-1",
                                      "?",
                                      "65536",
                                      "1048576",
                                      "2147483647",
                                      "4294967296",
                                      "140737488355328",
                                      "9223372036854775807",
                                      NULL};
static const char *const *const families[] = {
    (const char *const[]){"f32", "f16", "bf16", "f64", "f8E4M3FN", "f8E5M2", NULL},
    (const char *const[]){"i1", "i4", "i8", "i16", "i32", "i48", "i64", "index", NULL},
    (const char *const[]){"d0", "d1", "d2", "d3", "d4", "(d0 + d1)", "(d1 floordiv 3)", "(d0 mod 2)", NULL},
    (const char *const[]){"parallel", "reduction", NULL},
    (const char *const[]){"addf", "subf", "mulf", "divf", "remf", "maximumf", "minnumf", NULL},
    (const char *const[]){"addi", "subi", "muli", "divsi", "remui", "floordivsi", "maxsi", "minui", "shli", "xori",
                          NULL},
    (const char *const[]){"block", "subgroup", "thread", NULL},
    (const char *const[]){"step", "split", "vector", "stages", "staged", "group", "matrix", "stream", NULL},
};

typedef struct {
    const char *chars;
    size_t size;
} span;

static size_t pick(unsigned *seed, size_t count) { return (size_t)rand_r(seed) % count; }

static bool equal(span a, span b) { return a.size == b.size && !memcmp(a.chars, b.chars, a.size); }

/* A number, a name or one other byte. The x between sizes is a word of its own. */
static span word_at(span text, size_t at) {
    const unsigned char *start = (const unsigned char *)text.chars + at;
    const bool is_name = *start == '%' || (isalpha(*start) && *start != 'x');
    size_t size = 1;
    while (at + size < text.size &&
           (is_name ? isalnum(start[size]) || start[size] == '_' : isdigit(*start) && isdigit(start[size])))
        size++;
    return (span){text.chars + at, size};
}

static span random_word(span text, unsigned *seed) {
    const char *wanted = text.chars + pick(seed, text.size);
    span word = word_at(text, 0);
    while (word.chars + word.size <= wanted) word = word_at(text, (size_t)(word.chars - text.chars) + word.size);
    return word;
}

static span random_member(const char *const *family, unsigned *seed) {
    size_t count = 1;
    while (family[count]) count++;
    const char *member = family[pick(seed, count)];
    return (span){member, strlen(member)};
}

/* Empty when none was found. */
static span relative_of(span text, span word, unsigned *seed) {
    if (isdigit((unsigned char)*word.chars) || *word.chars == '?') return random_member(numbers, seed);
    for (int i = 0; *word.chars == '%' && i < MAX_TRIES; i++) {
        const span other = random_word(text, seed);
        if (*other.chars == '%') return other;
    }
    for (int f = 0; f < TW_COUNT(families); f++)
        for (const char *const *member = families[f]; *member; member++)
            if (equal(word, (span){*member, strlen(*member)})) return random_member(families[f], seed);
    return (span){0};
}

/* Returns the new size, or 0 if that is over the capacity. */
static size_t replace(span text, span old, span new, bool everywhere, char *out, size_t capacity) {
    size_t size = 0;
    for (size_t at = 0; at < text.size;) {
        const span word = word_at(text, at);
        const span written = word.chars == old.chars || (everywhere && equal(word, old)) ? new : word;
        if (size + written.size > capacity) return 0;
        memcpy(out + size, written.chars, written.size);
        size += written.size;
        at += word.size;
    }
    return size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    const span text = {(const char *)data, size};
    const bool changes_bytes = !size || !pick(&seed, 4);
    for (int i = 0; !changes_bytes && i < MAX_TRIES; i++) {
        const span old = random_word(text, &seed), new = relative_of(text, old, &seed);
        if (!new.size) continue;
        char out[capacity];
        const size_t new_size = replace(text, old, new, *old.chars != '%' && pick(&seed, 3), out, capacity);
        memcpy(data, out, new_size);
        if (new_size) return new_size;
    }
    return LLVMFuzzerMutate(data, size, capacity);
}
