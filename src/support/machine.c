/* Asking Linux for the time, the memory, the affinity mask and the quotas of cgroups, version 1 or 2. */
#include "support/machine.h"

#include "support/containers.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

int64_t tw_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

int64_t tw_physical_memory_bytes(void) { return (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

static void read_numbers(const char *directory, const char *file, long *first, long *second) {
    char path[PATH_MAX], line[64];
    FILE *stream = snprintf(path, sizeof path, "%s/%s", directory, file) < PATH_MAX ? fopen(path, "re") : NULL;
    if (!stream) return;
    if (fgets(line, sizeof line, stream)) {
        char *rest;
        *first = strtol(line, &rest, 10);
        if (second) *second = strtol(rest, NULL, 10);
    }
    fclose(stream);
}

static int tighter(int a, int b) { return !a || (b && b < a) ? b : a; }

/* A group is also bound by each group above it. */
static int quota_of_group(const char *root, const char *controller, const char *group) {
    char directory[PATH_MAX];
    if (snprintf(directory, sizeof directory, "%s%s%s/", root, controller, group) >= PATH_MAX) return 0;
    int limit = 0;
    for (char *slash; (slash = strrchr(directory + strlen(root), '/'));) {
        *slash = '\0';
        long quota = 0, period = 0;
        read_numbers(directory, "cpu.max", &quota, &period);
        read_numbers(directory, "cpu.cfs_quota_us", &quota, NULL);
        read_numbers(directory, "cpu.cfs_period_us", &period, NULL);
        if (quota > 0 && period > 0) limit = tighter(limit, (int)tw_min(tw_ceil_div(quota, period), INT_MAX));
    }
    return limit;
}

int tw_cgroup_quota(const char *membership, const char *root) {
    FILE *stream = fopen(membership, "re");
    if (!stream) return 0;
    int limit = 0;
    for (char line[PATH_MAX]; fgets(line, sizeof line, stream);) { /* ID:CONTROLLERS:GROUP */
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        if (!group) continue;
        if (!*controllers) limit = tighter(limit, quota_of_group(root, "", group));
        for (char *name; (name = strsep(&controllers, ","));)
            if (!strcmp(name, "cpu")) limit = tighter(limit, quota_of_group(root, "/cpu", group));
    }
    fclose(stream);
    return limit;
}

int tw_usable_processors(void) {
    cpu_set_t sets[TW_MAX_PROCESSORS / CPU_SETSIZE];
    int allowed = sched_getaffinity(0, sizeof sets, sets) ? TW_MAX_PROCESSORS : CPU_COUNT_S(sizeof sets, sets);
    return tighter(allowed, tw_cgroup_quota("/proc/self/cgroup", "/sys/fs/cgroup"));
}
