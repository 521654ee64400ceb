#include "runtime/check/run.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"

/* Linux maps nothing below this, and tables of pointers often hold nulls. */
enum { LOWEST_ADDRESS = 4096 };

static bool same_place(const Finding *left, const Finding *right) {
    return left->kind == right->kind && left->site == right->site && left->other_site == right->other_site &&
           (left->slot == right->slot || left->kind == FOUND_RACE);
}

static Finding *room_for_finding(CheckRun *run) {
    if (run->finding_count == run->finding_capacity) {
        size_t capacity = 2 * run->finding_capacity + 8;
        Finding *grown = realloc(run->findings, capacity * sizeof *grown);
        if (!grown) {
            run->ran_out_of_memory = true;
            return NULL;
        }
        run->findings = grown;
        run->finding_capacity = capacity;
    }
    return &run->findings[run->finding_count++];
}

void note_finding(Caller caller, Finding finding) {
    CheckRun *run = caller.run;
    finding.probe = caller.probe;
    finding.program = caller.program;
    pthread_mutex_lock(&run->noting);
    size_t index = 0;
    while (index < run->finding_count && !same_place(&run->findings[index], &finding)) index++;
    Finding *kept = index == run->finding_count                      ? room_for_finding(run)
                    : run->findings[index].program > finding.program ? &run->findings[index]
                                                                     : NULL;
    if (kept) *kept = finding;
    pthread_mutex_unlock(&run->noting);
}

static bool is_written(const CheckPlan *plan, uint32_t slot) { return plan->written & root_of_slot(slot); }

static Window window_on(const CheckRun *run, Span storage, Span quiet) {
    bool is_shared = run->plan->written >> ROOT_OF_INTEGERS;
    for (uint32_t slot = 0; slot < run->plan->slot_count; slot++) {
        Span other = run->reaches[slot].storage;
        is_shared |= is_written(run->plan, slot) && storage.low < other.low + other.size &&
                     other.low < storage.low + storage.size;
    }
    return (Window){storage.low, storage.size, quiet.low, quiet.size, is_shared && run->shadow};
}

void check_set_allocations(CheckRun *run, const Span *spans, size_t count) {
    Allocations *table = malloc(sizeof *table + count * sizeof(Region));
    if (!table) {
        run->ran_out_of_memory = true;
        return;
    }
    *table = (Allocations){run->allocations, count};
    for (size_t index = 0; index < count; index++)
        table->regions[index] = (Region){window_on(run, spans[index], spans[index]), -1};
    run->allocations = table;
}

static const Region *known_allocation(CheckRun *run, uint64_t address) {
    const Allocations *table = run->allocations;
    for (size_t low = 0, high = table ? table->count : 0; low < high;) {
        size_t middle = (low + high) / 2;
        const Region *region = &table->regions[middle];
        if (window_holds(&region->window, address, 1)) return region;
        if (address < region->window.low)
            high = middle;
        else
            low = middle + 1;
    }
    return NULL;
}

const Region *find_allocation(CheckRun *run, uint64_t address) {
    bool may_be_more = run->search && !run->has_searched_all && address >= LOWEST_ADDRESS;
    const Region *region = known_allocation(run, address);
    if (region || !may_be_more) return region;
    pthread_mutex_lock(&run->searching);
    while (!(region = known_allocation(run, address)) && !run->has_searched_all)
        run->has_searched_all = !run->search(run->search_context, run, address) || run->ran_out_of_memory;
    pthread_mutex_unlock(&run->searching);
    return region;
}

static void find_origins(void *const *frame) {
    Caller caller = caller_of(frame);
    const uint64_t *addresses = frame[FRAME_LANES];
    const Region **origins = frame[FRAME_RESULT], *region = NULL;
    for (int32_t lane = 0; lane < caller.probe->count; lane++) {
        if (!region || !window_holds(&region->window, addresses[lane], 1))
            region = find_allocation(caller.run, addresses[lane]);
        origins[lane] = region;
    }
}

static void note_faults(void *const *frame) {
    Caller caller = caller_of(frame);
    const int32_t *codes = frame[FRAME_LANES];
    int32_t last = 0;
    for (int32_t lane = 0; lane < caller.probe->count; lane++) {
        if (!codes[lane] || codes[lane] == last) continue;
        last = codes[lane];
        note_finding(caller, (Finding){caller.probe->fault, .site = fault_site(last), .lane = lane, .slot = -1,
                                       .is_nan = fault_is_nan(last)});
    }
}

ll_status check_begin(const CheckPlan *plan, const Reach *reaches, int64_t program_count, AllocationSearch *search,
                      void *context, CheckRun **begun, ll_error *error) {
    CheckRun *run = malloc(sizeof *run);
    if (!run) return ll_fail(error, LL_NO_MEMORY, "no memory to check a launch");
    size_t slots = plan->slot_count + 1;
    *run = (CheckRun){
        .header = {find_origins, inspect_lanes, track_lanes, note_faults, .origins = calloc(slots, sizeof(Window *))},
        .plan = plan,
        .reaches = calloc(slots, sizeof(Reach)),
        .arguments = calloc(slots, sizeof(Region)),
        .searching = PTHREAD_MUTEX_INITIALIZER,
        .noting = PTHREAD_MUTEX_INITIALIZER,
        .search = search,
        .search_context = context,
    };
    uint64_t written_bytes = plan->written >> ROOT_OF_INTEGERS ? UINT32_MAX : 0;
    for (uint32_t slot = 0; slot < plan->slot_count; slot++)
        if (is_written(plan, slot))
            written_bytes += reaches[slot].view.size < UINT32_MAX ? reaches[slot].view.size : UINT32_MAX;
    bool may_race = plan->checks & CHECK_RACES && plan->written && program_count > 1;
    if (may_race) run->shadow = shadow_new(plan, program_count, written_bytes);
    if (!run->header.origins || !run->reaches || !run->arguments || (may_race && !run->shadow)) {
        check_end(run);
        return ll_fail(error, LL_NO_MEMORY, "no memory to check a launch of %lld programs", (long long)program_count);
    }
    for (uint32_t slot = 0; slot < plan->slot_count; slot++) run->reaches[slot] = reaches[slot];
    for (uint32_t slot = 0; slot < plan->slot_count; slot++) {
        const Reach *reach = &run->reaches[slot];
        run->arguments[slot] =
            (Region){window_on(run, reach->storage, reach->axis_count ? (Span){0} : reach->view), (int)slot, reach};
        run->header.origins[slot] = &run->arguments[slot].window;
    }
    *begun = run;
    return LL_OK;
}

uint64_t check_header(CheckRun *run) { return (uintptr_t)&run->header; }

ll_status check_findings(const CheckRun *run, const Finding **findings, size_t *count, ll_error *error) {
    *findings = run->findings;
    *count = run->finding_count;
    return run->ran_out_of_memory
               ? ll_fail(error, LL_NO_MEMORY, "memory ran out while checking a launch; try --no-races")
               : LL_OK;
}

void check_end(CheckRun *run) {
    for (Allocations *table = run->allocations, *older; table; table = older) {
        older = table->older;
        free(table);
    }
    shadow_free(run->shadow);
    free(run->findings);
    free(run->arguments);
    free(run->reaches);
    free(run->header.origins);
    free(run);
}
