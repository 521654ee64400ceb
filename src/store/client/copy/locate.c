#include "store/client/copy/locate.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "store/client/copy/gpu.h"

/* The start of the kernel's struct procmap_query, from Linux 6.11, and room for the rest. */
typedef struct {
    uint64_t size, query_flags, address, start, end, flags, rest[7];
} MappingQuery;
#define QUERY_MAPPING _IOWR('f', 17, MappingQuery)
enum { READABLE = 1, WRITABLE = 2, NOT_OPENED = -2 };

static atomic_int maps_fd = NOT_OPENED;

static bool query_mapping(int fd, uintptr_t address, uint64_t access, StoreRegion *region) {
    MappingQuery query = {sizeof query, access, address};
    if (ioctl(fd, QUERY_MAPPING, &query) < 0) return false;
    *region = (StoreRegion){query.start, query.end, STORE_HOST};
    return true;
}

static int open_maps(void) {
    int known = atomic_load(&maps_fd);
    if (known != NOT_OPENED) return known;
    int fd = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
    bool works = fd >= 0 && query_mapping(fd, (uintptr_t)&maps_fd, WRITABLE, &(StoreRegion){0});
    bool first = atomic_compare_exchange_strong(&maps_fd, &known, works ? fd : -1);
    if (fd >= 0 && !(works && first)) close(fd);
    return atomic_load(&maps_fd);
}

void store_locator_forget_process(void) {
    int fd = atomic_exchange(&maps_fd, NOT_OPENED);
    if (fd >= 0) close(fd);
}

void store_locator_init(StoreLocator *locator, bool writes) {
    locator->writes = writes;
    locator->maps_fd = open_maps();
    locator->found = locator->last = 0;
}

/* An older kernel tells us only whether the pages are mapped, not how. */
static bool is_mapped(uintptr_t start, uintptr_t end, StoreRegion *region) {
    start &= ~((uintptr_t)getpagesize() - 1);
    *region = (StoreRegion){start, end, STORE_HOST};
    return !msync((void *)start, end - start, MS_ASYNC);
}

static const StoreRegion *find_region(StoreLocator *locator, uintptr_t address, uintptr_t end) {
    /* Pieces come in cycles over the same few buffers, so look on from the last hit. */
    size_t known = locator->found < LOCATOR_REGIONS ? locator->found : LOCATOR_REGIONS;
    for (size_t tried = 0, index = locator->last; tried < known; tried++, index = index + 1 < known ? index + 1 : 0)
        if (locator->regions[index].start <= address && address < locator->regions[index].end)
            return &locator->regions[locator->last = index];
    StoreRegion region;
    if (!(locator->maps_fd >= 0 &&
          query_mapping(locator->maps_fd, address, locator->writes ? WRITABLE : READABLE, &region)) &&
        !store_gpu_region(address, &region) && !(locator->maps_fd < 0 && is_mapped(address, end, &region)))
        return NULL;
    locator->last = locator->found++ % LOCATOR_REGIONS;
    locator->regions[locator->last] = region;
    return &locator->regions[locator->last];
}

ll_status store_locate(StoreLocator *locator, ll_store_piece piece, int *device, ll_error *error) {
    uintptr_t start = (uintptr_t)piece.start, end = start + piece.bytes;
    *device = STORE_HOST;
    for (uintptr_t address = start; address < end || end < start;) {
        const StoreRegion *region = end < start ? NULL : find_region(locator, address, end);
        if (!region || (address != start && region->device != *device))
            return ll_fail(error, LL_INVALID, "the %zu bytes at %p are not all %s memory of this process or its GPUs",
                           piece.bytes, piece.start, locator->writes ? "writable" : "readable");
        *device = region->device;
        address = region->end;
    }
    return LL_OK;
}
