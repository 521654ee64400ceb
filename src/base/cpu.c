#include "lowland/cpu.h"

#include <sched.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/syscall.h>
#include <unistd.h>
#if defined(__x86_64__)
#include <cpuid.h>
#endif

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

static bool is_asked_for(const char *name) {
    static const char blanks[] = " \t\r\n";
    const char *asked = getenv("LOWLAND_ISA");
    if (!asked) return false;
    asked += strspn(asked, blanks);
    return strcspn(asked, blanks) == strlen(name) && strncasecmp(asked, name, strlen(name)) == 0;
}

ll_isa ll_cpu_isa(void) {
    ll_isa widest = widest_isa();
    for (ll_isa isa = LL_ISA_PORTABLE; isa < widest; isa++)
        if (is_asked_for(ll_isa_name(isa))) return isa;
    return widest;
}

const char *ll_products_name(ll_products products) {
    static const char *const names[] = {"avx512", "avx512-vnni", "avx512-bf16", "amx"};
    return names[products];
}

static ll_products products_up_to(ll_products limit) {
#if defined(__x86_64__)
    enum { REQUEST_STATE = 0x1023, TILE_DATA = 18, VNNI = 1 << 11, BF16 = 1 << 5, AMX = 1 << 22 | 1 << 24 | 1 << 25 };
    unsigned eax = 0, ecx = 0, edx = 0, unused = 0;
    __cpuid_count(7, 1, eax, unused, ecx, edx);
    bool has_bf16 = eax & BF16;
    __cpuid_count(7, 0, eax, unused, ecx, edx);
    if (limit < LL_PRODUCTS_VNNI || !(ecx & VNNI)) return LL_PRODUCTS_BASIC;
    if (limit < LL_PRODUCTS_BF16 || !has_bf16) return LL_PRODUCTS_VNNI;
    if (limit < LL_PRODUCTS_AMX || (edx & AMX) != AMX) return LL_PRODUCTS_BF16;
    return syscall(SYS_arch_prctl, REQUEST_STATE, TILE_DATA) ? LL_PRODUCTS_BF16 : LL_PRODUCTS_AMX;
#else
    (void)limit;
    return LL_PRODUCTS_BASIC;
#endif
}

ll_products ll_cpu_products(void) {
    if (ll_cpu_isa() < LL_ISA_AVX512) return LL_PRODUCTS_BASIC;
    ll_products limit = LL_PRODUCTS_BASIC;
    while (limit < LL_PRODUCTS_AMX && !is_asked_for(ll_products_name(limit))) limit++;
    return products_up_to(limit);
}

int ll_cpu_count(void) {
    cpu_set_t allowed;
    long count = sched_getaffinity(0, sizeof allowed, &allowed) ? sysconf(_SC_NPROCESSORS_ONLN) : CPU_COUNT(&allowed);
    int quota = cgroup_core_quota("/proc/self/cgroup", "/sys/fs/cgroup");
    if (quota < count) count = quota;
    return count > 1 ? (int)count : 1;
}
