/* PyTorch has no hook for a few answers that we must change, so we rewrite the calling library's import table. */
#include "npu.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

/* glibc relocates the addresses in the dynamic section; other loaders leave offsets. */
static const void *dynamic_address(const struct link_map *library, uintptr_t value) {
    return (const void *)(value < library->l_addr ? library->l_addr + value : value);
}

static uintptr_t dynamic_value(const struct link_map *library, int64_t tag) {
    for (const ElfW(Dyn) *entry = library->l_ld; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag) return entry->d_un.d_val;
    return 0;
}

static bool overwrite(uintptr_t slot, void (*replacement)(void)) {
    /* The page stays writable, as it may already have been: under lazy binding the loader writes there too. */
    uintptr_t page_bytes = (uintptr_t)sysconf(_SC_PAGESIZE);
    if (mprotect((void *)(slot & ~(page_bytes - 1)), page_bytes, PROT_READ | PROT_WRITE) != 0) return false;
    atomic_store((void (*_Atomic *)(void))slot, replacement);
    return true;
}

static bool redirect_in_table(const struct link_map *library, int64_t table_tag, int64_t size_tag, const char *symbol,
                              void (*replacement)(void)) {
    const ElfW(Sym) *symbols = dynamic_address(library, dynamic_value(library, DT_SYMTAB));
    const char *names = dynamic_address(library, dynamic_value(library, DT_STRTAB));
    const ElfW(Rela) *table = dynamic_address(library, dynamic_value(library, table_tag));
    size_t count = dynamic_value(library, size_tag) / sizeof *table;
    bool found = false;
    for (size_t index = 0; index < count; index++) {
        size_t number = ELF64_R_SYM(table[index].r_info);
        if (number == 0 || strcmp(names + symbols[number].st_name, symbol) != 0) continue;
        found |= overwrite(library->l_addr + table[index].r_offset, replacement);
    }
    return found;
}

bool redirect_calls(void *library, const char *symbol, void (*replacement)(void)) {
    struct link_map *map;
    if (dlinfo(library, RTLD_DI_LINKMAP, (void *)&map) == 0 &&
        (redirect_in_table(map, DT_JMPREL, DT_PLTRELSZ, symbol, replacement) ||
         redirect_in_table(map, DT_RELA, DT_RELASZ, symbol, replacement))) /* as built with -fno-plt */
        return true;
    PyErr_Format(PyExc_RuntimeError, "this build of PyTorch does not let lowland intercept %s", symbol);
    return false;
}
