/* What a signal handler reads and changes of the interrupted thread. */
#pragma once

#include <ucontext.h>

#include "lowland/runtime.h"

#if defined(__x86_64__)

static inline uintptr_t program_counter(const ucontext_t *context) { return context->uc_mcontext.gregs[REG_RIP]; }

static inline ll_access faulting_access(const ucontext_t *context) {
    enum { PAGE_FAULT = 14, BY_WRITE = 2 };
    if (context->uc_mcontext.gregs[REG_TRAPNO] != PAGE_FAULT) return LL_ACCESS_UNKNOWN;
    return context->uc_mcontext.gregs[REG_ERR] & BY_WRITE ? LL_ACCESS_WRITE : LL_ACCESS_READ;
}

/* The thread goes on as if it had called `function`, which must not return, with its stack ending at `stack`. */
static inline void resume_in(ucontext_t *context, void (*function)(void), uintptr_t stack) {
    context->uc_mcontext.gregs[REG_RSP] = (greg_t)(stack / 16 * 16 - 8);
    context->uc_mcontext.gregs[REG_RIP] = (greg_t)function;
}

#elif defined(__aarch64__)

static inline uintptr_t program_counter(const ucontext_t *context) { return context->uc_mcontext.pc; }

static inline ll_access faulting_access(const ucontext_t *context) { return (void)context, LL_ACCESS_UNKNOWN; }

static inline void resume_in(ucontext_t *context, void (*function)(void), uintptr_t stack) {
    context->uc_mcontext.sp = stack / 16 * 16;
    context->uc_mcontext.pc = (uintptr_t)function;
}

#else
#error "lowland runs kernels on x86-64 and AArch64"
#endif
