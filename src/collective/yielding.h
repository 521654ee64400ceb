/* When a waiting thread should yield its core, and when it should rather sleep.
 *
 * A yield is the quickest way to let another rank run. But a busy process that gets the core keeps it for a whole time
 * slice, whereas a sleeper that is woken goes ahead of it. So a thread keeps an account of its yields. Once the costly
 * ones outweigh the cheap ones it does without for a while, and for longer each time until the debt is paid. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Starts as zeros. */
typedef struct {
    uint64_t debt_ns, unbooked_ns, pause_ns, resume_ns;
    uint64_t waited_ns; /* when the last wait ended, roughly */
} YieldAccount;

/* Whether the wait that begins now may yield. `crowded` says that ranks share cores. */
bool yielding_pays(YieldAccount *account, uint64_t now_ns, bool crowded);
void yielding_record(YieldAccount *account, uint64_t before_ns, uint64_t after_ns);
