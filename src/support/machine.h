/* What the operating system tells of the machine: its clock, its memory and the processors that we may use. */
#ifndef TW_SUPPORT_MACHINE_H
#define TW_SUPPORT_MACHINE_H

#include <stdint.h>

int64_t tw_nanoseconds(void); /* on a steady clock */

/* The least of the machine's memory, the cgroup's and the address space. */
int64_t tw_usable_memory_bytes(void);
/* What the process holds now, without mapped files, whose pages the system can take back. */
int64_t tw_resident_bytes(void);

enum { TW_MAX_PROCESSORS = 4096 };

/* As many as both the affinity mask and the cgroup's quota allow. */
int tw_usable_processors(void);
/* The processors' worth of time allowed by the cgroups that the file `membership` lists under `root`; 0 for any. */
int tw_cgroup_quota(const char *membership, const char *root);
int64_t tw_cgroup_memory(const char *membership, const char *root); /* likewise, in bytes */

#endif
