/* Ctrl-C and faults, while a kernel compiles or runs. */
#include "binding/launcher/launcher.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>

static atomic_bool is_exiting;
static atomic_int loads; /* in progress */

/* Python runs its signal handlers only on its main thread. One's exception stays set, for the caller to return with. */
static bool interrupted(void) {
    if (is_exiting) return true;
    if (syscall(SYS_gettid) != getpid()) return false;
    PyGILState_STATE state = PyGILState_Ensure();
    bool has_raised = PyErr_Occurred() || PyErr_CheckSignals() < 0;
    PyGILState_Release(state);
    return has_raised;
}

ll_status supervised_load(const ll_source *source, ll_kernel **kernel, ll_error *error) {
    loads++;
    ll_status status = ll_kernel_load(source, kernel, error);
    loads--;
    return status;
}

/* Ctrl-C may end the program while another thread compiles, which must still stop its compiler and remove its files. */
static void stop_other_threads(void) {
    enum { MOST_NAPS = 50, NAP_US = 10000 };
    is_exiting = true;
    for (int naps = 0; loads && naps < MOST_NAPS; naps++) usleep(NAP_US);
}

/* A label is texts that each end in a zero: the kernel's name; where it is defined; where it accesses memory, for each
 * ll_access; a name for each slot, empty unless it is a pointer. After them comes a byte of 1. */
enum { PART_NAME, PART_DEFINITION, PART_PLACES, PART_SLOTS = PART_PLACES + LL_ACCESS_WRITE + 1, LABEL_END = 1 };

static const char *part_of(const char *label, int number) {
    while (number-- > 0 && *label != LABEL_END) label += strlen(label) + 1;
    return *label == LABEL_END ? NULL : label;
}

/* Read-only, so that a kernel's stray stores cannot reach it. */
const char *label_create(const char *texts, size_t size) {
    char *label = mmap(NULL, size + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (label == MAP_FAILED) return PyErr_NoMemory(), NULL;
    memcpy(label, texts, size);
    label[size] = LABEL_END;
    if (size && !texts[size - 1] && part_of(label, PART_SLOTS - 1) && mprotect(label, size + 1, PROT_READ) == 0)
        return label;
    munmap(label, size + 1);
    return PyErr_SetString(PyExc_ValueError, "the kernel's label is incomplete"), NULL;
}

void label_free(const char *label) {
    if (label) munmap((void *)label, (size_t)((const char *)rawmemchr(label, LABEL_END) - label) + 1);
}

PyObject *label_title(const char *label, bool with_accesses) {
    return PyUnicode_FromFormat(with_accesses ? "\n  %s, which accesses memory at %s" : "\n  %s, at %s",
                                part_of(label, PART_NAME),
                                part_of(label, with_accesses ? PART_PLACES : PART_DEFINITION));
}

static void describe_nearest(char *text, size_t size, const ll_launch *launch, uint64_t address) {
    uint64_t least = UINT64_MAX;
    const char *name = part_of(launch->label, PART_SLOTS);
    for (const uint64_t *slot = launch->arguments; name; slot++, name = part_of(name, 1)) {
        uint64_t distance = address < *slot ? *slot - address : address - *slot;
        if (!*name || distance >= least) continue;
        least = distance;
        snprintf(text, size, " That is %" PRIu64 " bytes %s the start of the nearest argument, `%s`.", distance,
                 address < *slot ? "before" : "past", name);
    }
}

/* Uses no heap. */
static void describe(char *text, size_t size, const ll_launch *launch, const ll_fault *fault) {
    static const char *const verbs[] = {"used", "read", "wrote to"};
    char address[96] = "an address that lies outside the address space.", nearest[256] = "";
    if (fault->has_address) {
        snprintf(address, sizeof address, "address 0x%" PRIx64 ", which %s.", fault->address,
                 fault->access == LL_ACCESS_READ ? "has no memory" : "has no memory or is read-only");
        describe_nearest(nearest, sizeof nearest, launch, fault->address);
    }
    snprintf(text, size, "the kernel %s %s %s%s Run the program with `lowland check` to find the first stray access.",
             part_of(launch->label, PART_NAME), verbs[fault->access], address, nearest);
}

static void last_words(const ll_launch *launch, const ll_fault *fault) {
    if (!launch->label) return;
    char description[768], text[2048];
    describe(description, sizeof description, launch, fault);
    snprintf(
        text, sizeof text,
        "%.900s: fatal: %s\nThe kernel may have written over other memory on its way there, so the process ends.\n",
        part_of(launch->label, PART_PLACES + (int)fault->access), description);
    if (write(STDERR_FILENO, text, strlen(text)) < 0) return;
}

void raise_fault(KernelObject *kernel, const ll_launch *launch) {
    char description[768];
    describe(description, sizeof description, launch, launch->fault);
    Py_XDECREF(PyObject_CallMethod((PyObject *)kernel, "_raise_fault", "NiL",
                                   PyUnicode_DecodeUTF8(description, (Py_ssize_t)strlen(description), "replace"),
                                   (int)launch->fault->access, (long long)launch->fault->code_offset));
}

void supervise_runtime(void) {
    ll_runtime_supervise((ll_supervisor){interrupted, last_words});
    Py_AtExit(stop_other_threads);
}
