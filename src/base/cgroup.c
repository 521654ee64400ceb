#include "base/cgroup.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The `field`th number on the file's first line; 0 for a missing file or for "max". */
static long read_number(const char *folder, const char *name, int field) {
    char path[2 * PATH_MAX], line[64] = "";
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file) return 0;
    char *cursor = fgets(line, sizeof line, file);
    fclose(file);
    long number = 0;
    for (int index = 0; cursor && index <= field; index++) number = strtol(cursor, &cursor, 10);
    return number;
}

static long folder_quota(const char *folder) {
    long quota = read_number(folder, "cpu.max", 0), period = read_number(folder, "cpu.max", 1);
    if (quota <= 0) {
        quota = read_number(folder, "cpu.cfs_quota_us", 0);
        period = read_number(folder, "cpu.cfs_period_us", 0);
    }
    return quota > 0 && period > 0 ? (quota + period - 1) / period : LONG_MAX;
}

static long folder_memory_limit(const char *folder) {
    long limit = read_number(folder, "memory.max", 0);
    if (limit <= 0) limit = read_number(folder, "memory.limit_in_bytes", 0);
    return limit > 0 ? limit : LONG_MAX;
}

static long tightest_limit(const char *membership, const char *mount, long (*folder_limit)(const char *)) {
    FILE *file = fopen(membership, "re");
    if (!file) return LONG_MAX;
    long tightest = LONG_MAX;
    char line[PATH_MAX / 2], folder[PATH_MAX];
    while (fgets(line, sizeof line, file)) { /* "id:controllers:/path" */
        line[strcspn(line, "\n")] = '\0';
        char *controllers = strchr(line, ':');
        char *path = controllers ? strchr(++controllers, ':') : NULL;
        if (!path) continue;
        *path++ = '\0';
        for (char *cut = path + strlen(path); cut; cut = strrchr(path, '/')) {
            *cut = '\0';
            snprintf(folder, sizeof folder, "%s/%s%s", mount, controllers, path);
            long limit = folder_limit(folder);
            if (limit < tightest) tightest = limit;
        }
    }
    fclose(file);
    return tightest;
}

int cgroup_core_quota(const char *membership, const char *mount) {
    long quota = tightest_limit(membership, mount, folder_quota);
    return quota < INT_MAX ? (int)quota : INT_MAX;
}

long cgroup_memory_limit(const char *membership, const char *mount) {
    return tightest_limit(membership, mount, folder_memory_limit);
}
