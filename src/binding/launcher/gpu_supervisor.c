/* Ctrl-C and faults in kernels on a GPU, which run while the program is elsewhere, perhaps in a wait of PyTorch's. */
#include "binding/ctrl_c.h"
#include "binding/launcher/launcher.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>

#include "base/clock.h"
#include "lowland/gpu.h"

/* A request lapses, because all replays of a graph carry the number of the launch that was captured. */
enum { NAP_US = 50000, STOP_AFTER_MS = 200, LAPSE_AFTER_MS = 30000 };

/* It needs no lock of Python's to stop a kernel, since whoever waits for the kernel may hold that. */
static void *pass_on_ctrl_c(void *Py_UNUSED(none)) {
    for (uint64_t lapse_ns = 0;; usleep(NAP_US)) {
        uint64_t launches = ctrl_c_take_gpu_launches();
        if (launches) {
            usleep(STOP_AFTER_MS * 1000);
            ll_gpu_stop(launches);
            lapse_ns = monotonic_ns() + LAPSE_AFTER_MS * UINT64_C(1000000);
        } else if (monotonic_ns() >= lapse_ns) {
            ll_gpu_stop(0);
            ctrl_c_renew_watch();
        }
    }
    return NULL;
}

int supervise_gpu_loops(void) {
    static bool has_started;
    if (ctrl_c_watch()) return -1;
    if (has_started) return 0;
    pthread_t thread;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = pthread_create(&thread, NULL, pass_on_ctrl_c, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure) return errno = failure, PyErr_SetFromErrno(PyExc_OSError), -1;
    pthread_setname_np(thread, "lowland-ctrl-c");
    has_started = true;
    return 0;
}

/* Null if there is nothing to say. */
static PyObject *describe_suspects(void) {
    ll_gpu_suspects suspects;
    ll_gpu_find_suspects(&suspects);
    if (!suspects.count && !suspects.was_stopped) return NULL;
    PyObject *text = PyUnicode_FromString(
        suspects.was_stopped
            ? "lowland: Ctrl-C stopped a kernel on the GPU. This process cannot use the GPU again."
            : "lowland: the GPU reports a fault late, so this call may be innocent. The cause may be one of the "
              "kernels that were launched last, latest first:");
    for (int index = 0; index < suspects.count; index++)
        if (suspects.labels[index])
            PyUnicode_AppendAndDel(&text, label_title(suspects.labels[index], !suspects.was_stopped));
    if (!suspects.was_stopped)
        PyUnicode_AppendAndDel(
            &text,
            PyUnicode_FromString(
                "\nA GPU does not report the address. To find the first stray access, its line and its argument, run "
                "the program on the CPU with `lowland check` (`lowland check --cuda` if it uses cuda tensors)."));
    return text;
}

/* Runs no Python code and never fails: KeyboardInterrupt may be pending, and PyTorch does not expect a failure while it
 * makes an exception. */
static void add_note(PyObject *error) {
    PyObject *note = PyExceptionInstance_Check(error) ? describe_suspects() : NULL;
    PyObject *notes = note ? PyObject_GetAttrString(error, "__notes__") : NULL;
    PyErr_Clear();
    if (note && (!notes || !PySequence_Contains(notes, note)))
        Py_XDECREF(PyObject_CallMethod(error, "add_note", "O", note));
    PyErr_Clear();
    Py_XDECREF(notes);
    Py_XDECREF(note);
}

void note_gpu_suspects(void) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    add_note(error);
    PyErr_Restore(type, error, traceback);
}

static PyObject *initialise_error(PyObject *previous, PyObject *arguments, PyObject *keywords) {
    PyObject *result = PyObject_Call(previous, arguments, keywords);
    if (result && PyTuple_GET_SIZE(arguments)) add_note(PyTuple_GET_ITEM(arguments, 0));
    return result;
}

/* A Ctrl-C that is still pending would only spoil the report of the error that it caused. */
static PyObject *report_uncaught(PyObject *previous, PyObject *arguments) {
    if (PyErr_CheckSignals() < 0) PyErr_Clear();
    PyObject *error = PyTuple_GET_SIZE(arguments) > 1 ? PyTuple_GET_ITEM(arguments, 1) : Py_None;
    if (PyErr_GivenExceptionMatches(error, PyExc_RuntimeError)) add_note(error);
    return PyObject_Call(previous, arguments, NULL);
}

static int wrap(PyObject *owner, PyMethodDef *wrapper) {
    PyObject *previous = PyObject_GetAttrString(owner, wrapper->ml_name);
    PyObject *function = previous ? PyCFunction_New(wrapper, previous) : NULL;
    if (function && PyType_Check(owner)) Py_SETREF(function, PyInstanceMethod_New(function));
    int status = function ? PyObject_SetAttrString(owner, wrapper->ml_name, function) : -1;
    Py_XDECREF(function);
    Py_XDECREF(previous);
    return status;
}

/* PyTorch's own class reaches handlers, threads, tests and notebooks. cuBLAS's and NCCL's errors are not of it. */
int supervise_gpu_faults(void) {
    static PyMethodDef hook = {"excepthook", report_uncaught, METH_VARARGS},
                       initialiser = {"__init__", (PyCFunction)(void (*)(void))initialise_error,
                                      METH_VARARGS | METH_KEYWORDS};
    static bool has_hook, has_initialiser;
    PyObject *modules = PyImport_GetModuleDict(), *sys = PyDict_GetItemString(modules, "sys"),
             *torch = PyDict_GetItemString(modules, "torch");
    if (!has_hook && sys && !(has_hook = wrap(sys, &hook) == 0)) return -1;
    if (has_initialiser || !torch) return 0;
    PyObject *type = PyObject_GetAttrString(torch, "AcceleratorError");
    has_initialiser = type && wrap(type, &initialiser) == 0;
    Py_XDECREF(type);
    return has_initialiser ? 0 : -1;
}
