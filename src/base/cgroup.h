#pragma once

/* The tightest CPU quota on the cgroups that the file `membership` lists and on their ancestors under `mount`, in
 * cores, rounded up. INT_MAX where there is none. Knows both versions of cgroups. */
int cgroup_core_quota(const char *membership, const char *mount);

/* Likewise the tightest memory limit, in bytes. LONG_MAX where there is none. */
long cgroup_memory_limit(const char *membership, const char *mount);
