#include "store/client/interruption.h"

#include "base/clock.h"
#include "base/error.h"

ll_status store_check_interrupt(const ll_store_options *options, ll_error *error) {
    static _Thread_local uint64_t next_ns;
    if (!options->interrupted || monotonic_ns() < next_ns) return LL_OK;
    if (options->interrupted(options->context))
        return ll_fail(error, LL_INTERRUPTED, "the store's call was interrupted");
    next_ns = monotonic_ns() + STORE_INTERRUPT_MS * UINT64_C(1000000);
    return LL_OK;
}
