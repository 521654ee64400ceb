#include <limits.h>

#include "base/cgroup.h"
#include "check.h"

int main(void) {
    CHECK(cgroup_core_quota("cgroups/v2.membership", "cgroups/v2") == 3); /* an ancestor's 2.5 cores */
    CHECK(cgroup_core_quota("cgroups/v1.membership", "cgroups/v1") == 4);
    CHECK(cgroup_core_quota("cgroups/v2.membership", "cgroups/missing") == INT_MAX);
    CHECK(cgroup_core_quota("cgroups/missing", "cgroups/v2") == INT_MAX);
    CHECK(cgroup_memory_limit("cgroups/v2.membership", "cgroups/v2") == 1073741824);
    CHECK(cgroup_memory_limit("cgroups/v1.membership", "cgroups/v1") == LONG_MAX);
    return 0;
}
