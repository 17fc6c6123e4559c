/* The table of instruction sets, asking the processor which it has, and the device record of each. */
#include "cpu/host.h"

#include "backends.h"
#include "support/environment.h"
#include "support/machine.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>
#include <xxhash.h>

enum { KIB = 1024, MIB = 1024 * KIB, TYPICAL_THREADS = 8 };

typedef struct {
    const char *name, *options, *native_options;
    int lanes, registers;
    unsigned abilities;
    int64_t l2_bytes; /* of a typical processor */
} instruction_set;

enum { X86_V1, X86_V2, X86_V3, X86_V4, ARM_V8 };

static const instruction_set instruction_sets[] = {
    [X86_V1] = {"x86-64", "-march=x86-64", "-march=native", 4, 16, TW_CAN_STREAM, 256 * KIB},
    [X86_V2] = {"x86-64-v2", "-march=x86-64-v2", "-march=native", 4, 16, TW_CAN_STREAM, 256 * KIB},
    [X86_V3] = {"x86-64-v3", "-march=x86-64-v3", "-march=native", 8, 16, TW_CAN_STREAM, 512 * KIB},
    [X86_V4] = {"x86-64-v4", "-march=x86-64-v4 -mprefer-vector-width=512", "-march=native -mprefer-vector-width=512",
                16, 32, TW_CAN_STREAM | TW_CAN_MASK_LANES, MIB},
    [ARM_V8] = {"armv8", "-march=armv8-a", "-mcpu=native", 4, 32, 0, 512 * KIB},
};

#if defined(__x86_64__)
#include <cpuid.h>

#define HAS(feature) __builtin_cpu_supports(feature)

static const instruction_set *host_set(void) {
    if (HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl")) return &instruction_sets[X86_V4];
    if (HAS("avx2") && HAS("fma")) return &instruction_sets[X86_V3];
    return &instruction_sets[HAS("sse4.2") ? X86_V2 : X86_V1];
}

static unsigned host_extra_abilities(void) { return HAS("avx512vnni") ? TW_CAN_DOT_I8 : 0; }

void tw_cpu_name(char *name, size_t size) {
    unsigned words[13] = {0};
    for (unsigned *w = words, leaf = 0x80000002; w < words + 12; w += 4) __get_cpuid(leaf++, w, w + 1, w + 2, w + 3);
    const char *brand = (const char *)words + strspn((const char *)words, " ");
    size_t length = strlen(brand);
    while (length && brand[length - 1] == ' ') length--;
    snprintf(name, size, "%.*s", (int)length, brand);
}

uint64_t tw_cpu_fingerprint(void) {
    unsigned words[12] = {0};
    __get_cpuid(1, words, words + 1, words + 2, words + 3);
    words[1] = 0; /* the number of the core that answered */
    __get_cpuid_count(7, 0, words + 4, words + 5, words + 6, words + 7);
    __get_cpuid_count(7, 1, words + 8, words + 9, words + 10, words + 11);
    return XXH3_64bits(words, sizeof words);
}

#elif defined(__aarch64__)

static const instruction_set *host_set(void) { return &instruction_sets[ARM_V8]; }
static unsigned host_extra_abilities(void) { return 0; }
void tw_cpu_name(char *name, size_t size) { snprintf(name, size, "64-bit Arm processor"); }
uint64_t tw_cpu_fingerprint(void) { return tw_hash_mix(getauxval(AT_HWCAP), getauxval(AT_HWCAP2)); }

#else
#error "the cpu backend supports x86-64 and 64-bit Arm"
#endif

tw_status tw_cpu_thread_count(int requested, int *count, tw_error **error) {
    if (requested < 0 || requested > TW_MAX_PROCESSORS)
        return tw_fail(error, TW_INVALID, "%d threads were asked for; the number must be from 1 to %d", requested,
                       TW_MAX_PROCESSORS);
    *count = requested;
    tw_status status = requested ? TW_OK : tw_integer_setting("TILEWRIGHT_THREADS", 0, TW_MAX_PROCESSORS, count, error);
    if (!*count) *count = tw_usable_processors();
    return status;
}

/* Records */

static const instruction_set *named_set(const char *arch) {
    for (int i = 0; i < TW_COUNT(instruction_sets); i++)
        if (!strcmp(arch, instruction_sets[i].name)) return &instruction_sets[i];
    return NULL;
}

static void describe_host(tw_target *target) {
    static const int levels[] = {_SC_LEVEL1_DCACHE_SIZE, _SC_LEVEL2_CACHE_SIZE, _SC_LEVEL3_CACHE_SIZE};
    for (int i = 0; i < TW_COUNT(levels); i++) {
        long bytes = sysconf(levels[i]);
        if (bytes > 0) target->cache_bytes[i] = bytes;
    }
    target->units = tw_usable_processors();
    target->abilities |= host_extra_abilities();
}

tw_status tw_cpu_describe(const char *arch, tw_architecture *out, tw_error **error) {
    bool is_native = !arch || !strcmp(arch, "native");
    const instruction_set *set = is_native ? host_set() : named_set(arch);
    if (!set)
        return tw_fail(error, TW_INVALID,
                       "unknown cpu architecture '%s'; use native, x86-64, x86-64-v2, x86-64-v3, x86-64-v4 or armv8",
                       arch);
    *out = (tw_architecture){.target = {.units = TYPICAL_THREADS,
                                        .max_threads = 1,
                                        .subgroup_size = 1,
                                        .vector_lanes = set->lanes,
                                        .registers = set->registers,
                                        .local_bytes = 16 * MIB,
                                        .cache_bytes = {32 * KIB, set->l2_bytes, 8 * MIB},
                                        .max_parameter_bytes = INT_MAX,
                                        .abilities = TW_CAN_F64 | set->abilities,
                                        .costs = &tw_cpu_costs}};
    snprintf(out->arch, sizeof out->arch, "%s", is_native ? "native" : set->name);
    if (is_native) describe_host(&out->target);
    return TW_OK;
}

/* Each x86 set holds those before it. */
int tw_cpu_fitness(const tw_driver *driver, const char *arch) {
    (void)driver;
    const instruction_set *set = named_set(arch), *host = host_set(), *arm = &instruction_sets[ARM_V8];
    return set && set <= host && (set == arm) == (host == arm) ? (int)(set - instruction_sets) + 1 : 0;
}

const char *tw_cpu_options(const tw_architecture *architecture) {
    const instruction_set *set = named_set(architecture->arch);
    return set ? set->options : host_set()->native_options;
}
