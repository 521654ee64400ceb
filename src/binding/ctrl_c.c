#include "binding/ctrl_c.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "lowland/gpu.h"

/* A call that ends in this time leaves the group usable, for a program that saves its state after Ctrl-C. */
enum { GRACE_NS = 200000000 };

static void (*_Atomic python_handler)(int);
static _Atomic uint64_t presses, pressed_ns, gpu_launches;
static atomic_bool is_standard; /* Python's handler raises KeyboardInterrupt; changing that undoes the watch */

static void note_press(int number) {
    pressed_ns = monotonic_ns();
    presses++;
    if (is_standard) gpu_launches = ll_gpu_launches();
    python_handler(number);
}

static bool is_pythons(void (*handler)(int)) {
    Dl_info its, pythons;
    return dladdr((void *)handler, &its) && dladdr((void *)PyErr_CheckSignals, &pythons) &&
           its.dli_fbase == pythons.dli_fbase;
}

/* Only Python's own handler is wrapped: another library's may already pass the signal on to ours. */
static bool is_unwatched(struct sigaction *action) {
    if (sigaction(SIGINT, NULL, action) || action->sa_flags & SA_SIGINFO) return false;
    if (action->sa_handler == note_press || action->sa_handler == SIG_DFL || action->sa_handler == SIG_IGN)
        return false;
    return action->sa_handler == python_handler || is_pythons(action->sa_handler);
}

/* A program with a handler of its own decides for itself what Ctrl-C ends. */
static int raises_keyboard_interrupt(void) {
    PyObject *module = PyImport_ImportModule("_signal"); /* no Python code, so no other thread gets a turn */
    PyObject *handler = module ? PyObject_CallMethod(module, "getsignal", "i", SIGINT) : NULL;
    PyObject *standard = handler ? PyObject_GetAttrString(module, "default_int_handler") : NULL;
    int raises = standard ? handler == standard : -1;
    Py_XDECREF(standard);
    Py_XDECREF(handler);
    Py_XDECREF(module);
    return raises;
}

int ctrl_c_watch(void) {
    struct sigaction action;
    if (!is_unwatched(&action)) return 0;
    int raises = raises_keyboard_interrupt();
    if (raises < 0) return -1;
    is_standard = raises;
    python_handler = action.sa_handler;
    action.sa_handler = note_press;
    if (sigaction(SIGINT, &action, NULL) == 0) return 0;
    PyErr_SetFromErrno(PyExc_OSError);
    return -1;
}

uint64_t ctrl_c_presses(void) { return presses; }

uint64_t ctrl_c_take_gpu_launches(void) { return atomic_exchange(&gpu_launches, 0); }

void ctrl_c_renew_watch(void) {
    struct sigaction action;
    if (!is_unwatched(&action) || !Py_IsInitialized()) return;
    PyGILState_STATE lock = PyGILState_Ensure();
    if (ctrl_c_watch()) PyErr_WriteUnraisable(NULL);
    PyGILState_Release(lock);
}

bool ctrl_c_ends_call(uint64_t presses_at_start) {
    struct sigaction action;
    bool pressed = presses != presses_at_start;
    uint64_t since_ns = pressed_ns;
    pressed = pressed && monotonic_ns() - since_ns >= GRACE_NS;
    if (!pressed && !is_unwatched(&action)) return false; /* `signal.signal` undoes the watch */
    PyGILState_STATE lock = PyGILState_Ensure();
    bool ends = ctrl_c_watch() || (pressed && raises_keyboard_interrupt());
    PyGILState_Release(lock);
    return ends;
}
