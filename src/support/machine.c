/* Asking Linux for the time, the memory, the affinity mask and the limits of cgroups, version 1 or 2. */
#include "support/machine.h"

#include "support/containers.h"

#include <inttypes.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

int64_t tw_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static const char own_membership[] = "/proc/self/cgroup", cgroup_root[] = "/sys/fs/cgroup";

typedef struct {
    const char *name;
    int64_t (*read_limit)(const char *directory);
} controller;

/* Of two limits, where 0 is none. */
static int64_t tighter(int64_t a, int64_t b) { return !a || (b && b < a) ? b : a; }

static void read_numbers(const char *directory, const char *file, int64_t *first, int64_t *second) {
    char path[PATH_MAX], line[64];
    FILE *stream = snprintf(path, sizeof path, "%s/%s", directory, file) < PATH_MAX ? fopen(path, "re") : NULL;
    if (!stream) return;
    if (fgets(line, sizeof line, stream)) {
        char *rest;
        *first = strtoll(line, &rest, 10);
        if (second) *second = strtoll(rest, NULL, 10);
    }
    fclose(stream);
}

static int64_t read_quota(const char *directory) {
    int64_t quota = 0, period = 0;
    read_numbers(directory, "cpu.max", &quota, &period);
    read_numbers(directory, "cpu.cfs_quota_us", &quota, NULL);
    read_numbers(directory, "cpu.cfs_period_us", &period, NULL);
    return quota > 0 && period > 0 ? tw_min(tw_ceil_div(quota, period), INT_MAX) : 0;
}

static int64_t read_memory(const char *directory) {
    int64_t bytes = 0;
    read_numbers(directory, "memory.max", &bytes, NULL);
    read_numbers(directory, "memory.limit_in_bytes", &bytes, NULL);
    return tw_max(bytes, 0);
}

/* A group is also bound by each group above it. */
static int64_t limit_of_group(controller c, const char *root, const char *hierarchy, const char *group) {
    char directory[PATH_MAX];
    if (snprintf(directory, sizeof directory, "%s/%s%s/", root, hierarchy, group) >= PATH_MAX) return 0;
    int64_t limit = 0;
    for (char *slash; (slash = strrchr(directory + strlen(root), '/'));) {
        *slash = '\0';
        limit = tighter(limit, c.read_limit(directory));
    }
    return limit;
}

static int64_t tightest_limit(controller c, const char *membership, const char *root) {
    FILE *stream = fopen(membership, "re");
    if (!stream) return 0;
    int64_t limit = 0;
    for (char line[PATH_MAX]; fgets(line, sizeof line, stream);) { /* ID:CONTROLLERS:GROUP */
        char *rest = line;
        strsep(&rest, ":");
        char *names = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        if (!group) continue;
        for (char *name; (name = strsep(&names, ","));) /* version 2 names none */
            if (!*name || !strcmp(name, c.name)) limit = tighter(limit, limit_of_group(c, root, name, group));
    }
    fclose(stream);
    return limit;
}

int tw_cgroup_quota(const char *membership, const char *root) {
    return (int)tightest_limit((controller){"cpu", read_quota}, membership, root);
}

int64_t tw_cgroup_memory(const char *membership, const char *root) {
    return tightest_limit((controller){"memory", read_memory}, membership, root);
}

int tw_usable_processors(void) {
    cpu_set_t sets[TW_MAX_PROCESSORS / CPU_SETSIZE];
    int allowed = sched_getaffinity(0, sizeof sets, sets) ? TW_MAX_PROCESSORS : CPU_COUNT_S(sizeof sets, sets);
    return (int)tighter(allowed, tw_cgroup_quota(own_membership, cgroup_root));
}

int64_t tw_usable_memory_bytes(void) {
    int64_t limit = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    struct rlimit addresses;
    if (!getrlimit(RLIMIT_AS, &addresses) && addresses.rlim_cur < (rlim_t)limit) limit = (int64_t)addresses.rlim_cur;
    return tighter(limit, tw_cgroup_memory(own_membership, cgroup_root));
}

int64_t tw_resident_bytes(void) {
    FILE *stream = fopen("/proc/self/statm", "re");
    if (!stream) return 0;
    int64_t resident, mapped;
    const bool is_known = fscanf(stream, "%*s %" SCNd64 " %" SCNd64, &resident, &mapped) == 2;
    fclose(stream);
    return is_known ? (resident - mapped) * sysconf(_SC_PAGESIZE) : 0;
}
