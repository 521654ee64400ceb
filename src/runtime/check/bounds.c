/* Looks at each lane of an access that its extent could not clear. */
#include "runtime/check/run.h"

/* How many bytes from this address on belong to the view, up to its next gap. */
static uint64_t room_in_view(const Reach *reach, uint64_t address) {
    uint64_t offset = address - reach->view.low, row_bytes = reach->axis_count ? reach->row_bytes : reach->view.size;
    for (int axis = 0; axis < reach->axis_count; axis++) {
        if (offset / reach->axes[axis].stride_bytes >= reach->axes[axis].length) return 0;
        offset %= reach->axes[axis].stride_bytes;
    }
    return offset < row_bytes ? row_bytes - offset : 0;
}

static void count_lane(Finding *finding, int32_t lane, uint64_t address, uint64_t exact, const Region *region) {
    if (finding->lane_count++) return;
    *finding = (Finding){.lane = lane,
                         .lane_count = 1,
                         .slot = region ? region->slot : -1,
                         .address = address,
                         .drift = (int64_t)(exact - address)};
    if (region) finding->storage = (Span){region->window.low, region->window.size};
}

void inspect_lanes(void *const *frame) {
    Caller caller = caller_of(frame);
    const Probe *probe = caller.probe;
    const uint64_t *addresses = frame[FRAME_LANES], *exact = frame[FRAME_LANES + 3],
                   bytes = (uint64_t)probe->element_bytes;
    const uint8_t *mask = frame[FRAME_LANES + 1];
    const Region *const *origins = frame[FRAME_LANES + 2], *region = NULL;
    uint8_t *allowed = frame[FRAME_RESULT];
    bool by_lane = probe->origin_by_lane;
    if (!by_lane && (const Window *)origins[0] != &caller.run->header.nowhere) region = origins[0];
    Finding found[FOUND_WRAPPED_OFFSET + 1] = {0};
    Window row = {0}; /* of the view, around the last lane */
    for (int32_t lane = 0; lane < probe->count; lane++) {
        if (by_lane) allowed[lane] = mask[lane];
        if (!mask[lane]) continue;
        uint64_t address = addresses[lane];
        if (by_lane && origins[lane] != region) {
            region = origins[lane];
            row.size = 0;
        }
        if (address == exact[lane] && window_holds(&row, address, bytes)) continue;
        if (!region) region = find_allocation(caller.run, address);
        bool is_inside = region && window_holds(&region->window, address, bytes);
        if (by_lane) allowed[lane] = is_inside;
        row = !is_inside      ? (Window){0}
              : region->reach ? (Window){address, room_in_view(region->reach, address)}
                              : region->window;
        FindingKind kind = address != exact[lane] ? FOUND_WRAPPED_OFFSET
                           : !region              ? FOUND_WILD_POINTER
                           : !is_inside           ? FOUND_OUT_OF_BOUNDS
                                                  : FOUND_OUTSIDE_VIEW;
        if (kind != FOUND_OUTSIDE_VIEW || row.size < bytes)
            count_lane(&found[kind], lane, address, exact[lane], region);
    }
    if (!by_lane) *(const Window **)frame[FRAME_RESULT] = region ? &region->window : &caller.run->header.nowhere;
    for (FindingKind kind = 0; kind <= FOUND_WRAPPED_OFFSET; kind++) {
        found[kind].kind = kind;
        found[kind].site = probe->site;
        if (found[kind].lane_count) note_finding(caller, found[kind]);
    }
}
