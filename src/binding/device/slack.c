/* Ascend kernels often store a whole last block past the end of a tensor, which Huawei's pooled allocator forgives.
 * On the heap it would corrupt a neighbour, so host memory for npu tensors has room to spare. */
#include "npu.h"

#include "base/huge_pages.h"

enum { SLACK_BYTES = 4096, HUGE_FROM_BYTES = 4 << 20 };

static Allocator *plain_allocator(void) { return libtorch.allocator(&(int8_t){DEVICE_CPU}); }

static DataPtr allocate(Allocator *Py_UNUSED(self), size_t bytes) {
    Allocator *plain = plain_allocator();
    DataPtr memory = plain->methods->allocate(plain, bytes == 0 || bytes > SIZE_MAX / 2 ? bytes : bytes + SLACK_BYTES);
    if (bytes >= HUGE_FROM_BYTES) prefer_huge_pages(memory.data, bytes);
    return memory;
}

static void *raw_deleter(Allocator *Py_UNUSED(self)) {
    return plain_allocator()->methods->raw_deleter(plain_allocator());
}

static struct {
    TableHeader header;
    AllocatorMethods methods;
} table;

static Allocator slack_allocator = {&table.methods};

/* Results come from the CPU kernels, which ask for the allocator themselves. */
static Allocator *allocator_for_kernels(void) { return result_device < 0 ? plain_allocator() : &slack_allocator; }

Allocator *install_slack_allocator(void) {
    table.header = *libtorch.allocator_table;
    table.methods = host_allocator_methods(allocate);
    table.methods.raw_deleter = raw_deleter;
    bool redirected = redirect_calls(libtorch.cpu, "_ZN3c1015GetCPUAllocatorEv", (void (*)(void))allocator_for_kernels);
    return redirected ? &slack_allocator : NULL;
}
