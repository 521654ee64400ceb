#include "lowland/cpu.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/cgroup.h"

const char *ll_isa_name(ll_isa isa) {
    static const char *const names[] = {"portable", "avx2", "avx512"};
    return names[isa];
}

static ll_isa widest_isa(void) {
#if defined(__x86_64__)
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return LL_ISA_PORTABLE;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl"))
        return LL_ISA_AVX512;
    return LL_ISA_AVX2;
#else
    return LL_ISA_PORTABLE;
#endif
}

ll_isa ll_cpu_isa(void) {
    ll_isa widest = widest_isa();
    const char *asked = getenv("LOWLAND_ISA");
    for (ll_isa isa = LL_ISA_PORTABLE; asked && isa < widest; isa++)
        if (strcmp(asked, ll_isa_name(isa)) == 0) return isa;
    return widest;
}

int ll_cpu_count(void) {
    cpu_set_t allowed;
    long count = sched_getaffinity(0, sizeof allowed, &allowed) ? sysconf(_SC_NPROCESSORS_ONLN) : CPU_COUNT(&allowed);
    int quota = cgroup_core_quota("/proc/self/cgroup", "/sys/fs/cgroup");
    if (quota < count) count = quota;
    return count > 1 ? (int)count : 1;
}
