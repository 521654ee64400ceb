#include "collective/yielding.h"

#include "collective/group.h"

enum { COSTLY_NS = 500000, GAIN_NS = 20000, MOST_DEBT_NS = 12000000, PAUSE_GROWTH = 4, LONGEST_PAUSE_NS = 2000000000 };

bool yielding_pays(YieldAccount *account, uint64_t now_ns, bool crowded) {
    /* If this rank has had work of its own, so have those that share its core: the last wait's costly yields went to
     * them, and so would this one's. */
    bool ranks_work = crowded && now_ns - account->waited_ns >= COSTLY_NS;
    if (!ranks_work) account->debt_ns += account->unbooked_ns;
    account->unbooked_ns = 0;
    account->waited_ns = now_ns;
    if (!account->debt_ns) account->pause_ns = 0;
    if (account->debt_ns > MOST_DEBT_NS) {
        account->debt_ns = MOST_DEBT_NS / 2;
        account->pause_ns = smaller(PAUSE_GROWTH * (account->pause_ns + MOST_DEBT_NS), LONGEST_PAUSE_NS);
        account->resume_ns = now_ns + account->pause_ns;
    }
    return !ranks_work && now_ns >= account->resume_ns;
}

void yielding_record(YieldAccount *account, uint64_t before_ns, uint64_t after_ns) {
    if (after_ns - before_ns >= COSTLY_NS)
        account->unbooked_ns += after_ns - before_ns;
    else
        account->debt_ns -= smaller(account->debt_ns, GAIN_NS);
    account->waited_ns = after_ns;
}
