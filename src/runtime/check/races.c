/* Finds races between the programs of one launch, while they run on all threads.
 *
 * Each cell of memory, the size of the kernel's smallest element, remembers two of the programs that have read it, two
 * that have written it and two that have used an atomic on it. Two are enough for one to differ from whoever is next.
 *
 * Atomics order accesses. One access comes before another if its program has used an atomic since, the other's program
 * has used the result of an atomic, and a chain of atomics on common addresses links the two programs. */
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/check/run.h"

enum {
    PAGE_CELLS = 1024,
    BLOCK_LANES = 16,
    MOST_CLAIMS = 34,
    SPELLED_OUT,
    SLAB_BYTES = 2 << 20,
    MOST_SPARE_SLABS = 128, /* kept between launches, since fresh memory costs more than the checking */
    MOST_BUCKETS = 1 << 16,
    MOST_RELEASES = 0xffff,
    MEETING = 2 * ACCESS_KIND_COUNT, /* the plane of the last program to synchronise on a cell */
    PLANE_COUNT,
};

/* An access: its program's number plus 1 in the high half, then its site, then that program's releases until then. */
typedef uint64_t Mark;
static uint32_t program_of(Mark mark) { return (uint32_t)(mark >> 32) - 1; }
static bool is_by_another(Mark mark, Mark own) { return mark && (mark ^ own) >> 32; }

/* An access to a range of a page's cells. */
typedef struct {
    Mark mark;
    uint16_t start, end;
    AccessKind kind;
} Claim;

/* While no two programs have touched one cell, a list of claims stands for the planes, which have a mark a cell. */
typedef struct Page {
    struct Page *next;
    uint64_t number;
    Mark *planes[PLANE_COUNT]; /* each null until it is needed */
    int claim_count;
    Claim claims[MOST_CLAIMS];
} Page;

typedef struct {
    atomic_flag lock; /* of its pages too, and of storing to the memory that they stand for */
    Page *pages;
} Bucket;

typedef struct Slab {
    struct Slab *next;
    size_t used;
} Slab;

typedef struct {
    _Atomic uint32_t leader; /* plus 1; 0 if it leads its group */
    _Atomic uint16_t releases;
    bool has_acquired;
} Program;

struct Shadow {
    int cell_bits;
    Program *programs; /* null if nothing acquires */
    atomic_flag slab_lock;
    Slab *slabs, *spare;
    uint64_t bucket_count;
    Bucket buckets[];
};

static _Atomic(Slab *) spare_slabs;

static void lock(atomic_flag *flag) {
    while (atomic_flag_test_and_set_explicit(flag, memory_order_acquire)) sched_yield();
}
static void unlock(atomic_flag *flag) { atomic_flag_clear_explicit(flag, memory_order_release); }

Shadow *shadow_new(const CheckPlan *plan, int64_t program_count, uint64_t written_bytes) {
    int smallest = 8;
    bool acquires = false;
    for (const Probe *probe = plan->probes; probe < plan->probes + plan->probe_count; probe++) {
        if (probe->element_bytes && probe->element_bytes < smallest) smallest = probe->element_bytes;
        acquires |= probe->acquires;
    }
    uint64_t bucket_count = 16;
    while (bucket_count < MOST_BUCKETS && bucket_count * PAGE_CELLS * (uint64_t)smallest < written_bytes)
        bucket_count *= 2;
    Shadow *shadow = program_count < UINT32_MAX ? calloc(1, sizeof *shadow + bucket_count * sizeof(Bucket)) : NULL;
    if (!shadow) return NULL;
    shadow->cell_bits = __builtin_ctz((unsigned)smallest);
    shadow->bucket_count = bucket_count;
    shadow->spare = atomic_exchange(&spare_slabs, NULL);
    if (!acquires || (shadow->programs = calloc((size_t)program_count, sizeof(Program)))) return shadow;
    shadow_free(shadow);
    return NULL;
}

/* Moves up to `most` slabs onto a list, and frees the rest. */
static Slab *keep_slabs(Slab *slabs, Slab *kept, int *most) {
    for (Slab *next; slabs; slabs = next) {
        next = slabs->next;
        if ((*most)-- <= 0) {
            free(slabs);
            continue;
        }
        slabs->next = kept;
        kept = slabs;
    }
    return kept;
}

void shadow_free(Shadow *shadow) {
    if (!shadow) return;
    int most = MOST_SPARE_SLABS, none = 0;
    Slab *kept = keep_slabs(shadow->slabs, keep_slabs(shadow->spare, NULL, &most), &most);
    keep_slabs(atomic_exchange(&spare_slabs, kept), NULL, &none);
    free(shadow->programs);
    free(shadow);
}

/* Zeroed, or null. */
static void *allocate(Shadow *shadow, size_t bytes) {
    lock(&shadow->slab_lock);
    Slab *slab = shadow->slabs;
    if (!slab || slab->used + bytes > SLAB_BYTES) {
        slab = shadow->spare ? shadow->spare : malloc(SLAB_BYTES);
        if (shadow->spare) shadow->spare = slab->next;
        if (slab) {
            *slab = (Slab){shadow->slabs, sizeof *slab};
            shadow->slabs = slab;
        }
    }
    void *memory = slab ? (char *)slab + slab->used : NULL;
    if (slab) slab->used += bytes;
    unlock(&shadow->slab_lock);
    return memory ? memset(memory, 0, bytes) : NULL;
}

static uint32_t leader_of(Program *programs, uint32_t program) {
    uint32_t leader = program;
    for (uint32_t next; (next = programs[leader].leader);) leader = next - 1;
    if (leader != program) programs[program].leader = leader + 1;
    return leader;
}

/* The lower number leads, so no circle can form. */
static void join(Program *programs, uint32_t first, uint32_t second) {
    while ((first = leader_of(programs, first)) != (second = leader_of(programs, second))) {
        uint32_t none = 0, low = first < second ? first : second, high = first + second - low;
        if (atomic_compare_exchange_strong(&programs[high].leader, &none, low + 1)) return;
    }
}

/* One tile's access. */
typedef struct {
    Caller caller;
    Shadow *shadow;
    Mark mark;
    AccessKind kind;
    const char *values;
    int32_t lane_step;      /* between lanes that are next to each other in memory */
    uint32_t reported_site; /* of the other side of the last race noted */
} Visit;

/* Lanes that lie next to each other in memory, or the part of them that is on one page. */
typedef struct {
    uint64_t address;
    int32_t lane;
    uint64_t first, count; /* cells: from the first lane's, and how many */
} Stretch;

static bool comes_after(const Visit *visit, Mark mark) {
    Program *programs = visit->shadow->programs;
    uint32_t own = (uint32_t)visit->caller.program, other = program_of(mark);
    if (!programs || !programs[own].has_acquired) return false;
    uint16_t releases = programs[other].releases;
    return (releases > (uint16_t)mark || releases == MOST_RELEASES) &&
           leader_of(programs, own) == leader_of(programs, other);
}

static void judge(Visit *visit, const Stretch *stretch, uint64_t cell, Mark mark, AccessKind kind) {
    const Probe *probe = visit->caller.probe;
    uint32_t site = (uint16_t)(mark >> 16);
    if (!is_by_another(mark, visit->mark) || site == visit->reported_site) return;
    uint64_t bytes = (uint64_t)probe->element_bytes,
             index = ((stretch->first + cell) << visit->shadow->cell_bits) / bytes;
    uint64_t address = stretch->address + index * bytes;
    int32_t lane = stretch->lane + (int32_t)index * visit->lane_step;
    bool both_write = kind == ACCESS_WRITE && visit->kind == ACCESS_WRITE;
    if ((both_write && !memcmp((const void *)address, visit->values + lane * bytes, bytes)) || comes_after(visit, mark))
        return;
    visit->reported_site = site;
    note_finding(visit->caller, (Finding){FOUND_RACE, .site = probe->site, .lane = lane, .slot = -1, .address = address,
                                          .other_site = site, .other_program = program_of(mark), .other_access = kind});
}

static Mark *plane(const Visit *visit, Page *page, int number) {
    if (!page->planes[number]) page->planes[number] = allocate(visit->shadow, PAGE_CELLS * sizeof(Mark));
    if (!page->planes[number]) visit->caller.run->ran_out_of_memory = true;
    return page->planes[number];
}

static Mark mark_at(const Page *page, int number, uint64_t cell) {
    return page->planes[number] ? page->planes[number][cell] : 0;
}

static void visit_cell(Visit *visit, const Stretch *stretch, Page *page, uint64_t start, uint64_t cell) {
    Mark writer = mark_at(page, 2 * ACCESS_WRITE, start + cell);
    /* A program may read back what it wrote. Others that write there too are found out if their values differ. */
    if (visit->kind == ACCESS_READ && writer &&
        (!is_by_another(writer, visit->mark) || mark_at(page, 2 * ACCESS_WRITE + 1, start + cell)))
        return;
    for (int number = 0; number < MEETING; number++) {
        AccessKind kind = (AccessKind)(number / 2);
        if (kind != visit->kind || kind == ACCESS_WRITE)
            judge(visit, stretch, cell, mark_at(page, number, start + cell), kind);
    }
    int own = 2 * (int)visit->kind;
    Mark *marks = plane(visit, page, own + is_by_another(mark_at(page, own, start + cell), visit->mark));
    if (marks) marks[start + cell] = visit->mark;
}

static void meet(const Visit *visit, Mark *marks, uint64_t count) {
    for (Mark joined = 0, *mark = marks; mark < marks + count; *mark++ = visit->mark)
        if (is_by_another(*mark, visit->mark) && *mark != joined)
            join(visit->shadow->programs, program_of(joined = *mark), program_of(visit->mark));
}

/* Notes the access in brief, unless it meets one that needs a closer look. */
static bool add_claim(const Visit *visit, Page *page, Claim claim) {
    if (page->claim_count >= MOST_CLAIMS) return false;
    for (const Claim *other = page->claims; other < page->claims + page->claim_count; other++) {
        if (other->end <= claim.start || other->start >= claim.end) continue;
        if (is_by_another(other->mark, claim.mark) || (other->kind == ACCESS_WRITE && visit->kind == ACCESS_READ))
            return false;
    }
    page->claims[page->claim_count++] = claim;
    return true;
}

static void spell_out_claims(const Visit *visit, Page *page) {
    for (int index = 0; page->claim_count != SPELLED_OUT && index < page->claim_count; index++) {
        Claim claim = page->claims[index];
        Mark *marks = plane(visit, page, 2 * (int)claim.kind);
        for (int cell = claim.start; marks && cell < claim.end; cell++) marks[cell] = claim.mark;
    }
    page->claim_count = SPELLED_OUT;
}

static bool is_touched_by_others(const Page *page, Claim claim) {
    bool is_touched = claim.kind == ACCESS_READ && page->planes[2 * ACCESS_WRITE];
    for (int number = 0; number < MEETING; number++)
        for (int cell = claim.start; page->planes[number] && cell < claim.end; cell++)
            is_touched |= is_by_another(page->planes[number][cell], claim.mark);
    return is_touched;
}

static void visit_page(Visit *visit, const Stretch *stretch, Page *page, uint64_t start) {
    const Probe *probe = visit->caller.probe;
    Mark *marks = visit->shadow->programs && (probe->releases || probe->acquires) ? plane(visit, page, MEETING) : NULL;
    if (marks) meet(visit, marks + start, stretch->count);
    Claim claim = {visit->mark, (uint16_t)start, (uint16_t)(start + stretch->count), visit->kind};
    /* A volatile load expects others to write. */
    if (probe->is_volatile || add_claim(visit, page, claim)) return;
    spell_out_claims(visit, page);
    if (is_touched_by_others(page, claim)) {
        for (uint64_t cell = 0; cell < stretch->count; cell++) visit_cell(visit, stretch, page, start, cell);
        return;
    }
    marks = plane(visit, page, 2 * (int)claim.kind);
    for (int cell = claim.start; marks && cell < claim.end; cell++) marks[cell] = claim.mark;
}

static void store(const Visit *visit, uint64_t address, int32_t lane, uint64_t count) {
    size_t bytes = (size_t)visit->caller.probe->element_bytes, step = (size_t)visit->lane_step * bytes;
    const char *from = visit->values + lane * bytes;
    char *to = (char *)address;
    if (step == bytes) {
        memcpy(to, from, count * bytes);
        return;
    }
    for (; count--; to += bytes, from += step)
        bytes == 4 ? memcpy(to, from, 4) : bytes == 2 ? memcpy(to, from, 2) : memcpy(to, from, bytes); /* inline */
}

static void visit_lanes(Visit *visit, uint64_t address, int32_t lane, uint64_t count) {
    Shadow *shadow = visit->shadow;
    if (!shadow) {
        if (visit->values) store(visit, address, lane, count);
        return;
    }
    int lane_bits = __builtin_ctz((unsigned)visit->caller.probe->element_bytes) - shadow->cell_bits;
    Stretch stretch = {address, lane};
    for (uint64_t stored = 0, cell_count = count << lane_bits; stretch.first < cell_count;
         stretch.first += stretch.count) {
        uint64_t cell = (address >> shadow->cell_bits) + stretch.first, number = cell / PAGE_CELLS,
                 start = cell % PAGE_CELLS;
        stretch.count =
            cell_count - stretch.first < PAGE_CELLS - start ? cell_count - stretch.first : PAGE_CELLS - start;
        Bucket *bucket = &shadow->buckets[number & (shadow->bucket_count - 1)];
        lock(&bucket->lock);
        Page *page = bucket->pages;
        while (page && page->number != number) page = page->next;
        if (!page && (page = allocate(shadow, sizeof *page))) {
            page->next = bucket->pages;
            page->number = number;
            bucket->pages = page;
        }
        if (page)
            visit_page(visit, &stretch, page, start);
        else
            visit->caller.run->ran_out_of_memory = true;
        uint64_t reached = (stretch.first + stretch.count) >> lane_bits;
        if (visit->values)
            store(visit, address + (stored << lane_bits << shadow->cell_bits),
                  lane + (int32_t)stored * visit->lane_step, reached - stored);
        stored = reached;
        unlock(&bucket->lock);
    }
}

/* The axis along which the first lanes lie next to each other, or the last. Gives its length. */
static int32_t choose_axis(Visit *visit, const uint64_t *addresses) {
    const Probe *probe = visit->caller.probe;
    for (int32_t axis = probe->rank - 1, step = 1; axis >= 0; step *= probe->shape[axis--])
        if (probe->shape[axis] > 1 && addresses[step] - addresses[0] == (uint64_t)probe->element_bytes) {
            visit->lane_step = step;
            return step == 1 ? probe->count : probe->shape[axis];
        }
    return probe->count;
}

typedef uint64_t Block[BLOCK_LANES];

/* Whether so many lanes are all on, and lie at these steps from `first`. Its fixed length lets the compiler use
 * vectors. */
static bool is_block(const uint64_t *addresses, const uint8_t *mask, uint64_t first, const Block steps) {
    uint64_t differences = 0, on[BLOCK_LANES / 8];
    for (int lane = 0; lane < BLOCK_LANES; lane++) differences |= addresses[lane] - first - steps[lane];
    memcpy(on, mask, sizeof on);
    return !differences && (on[0] & on[1]) == 0x0101010101010101;
}

void track_lanes(void *const *frame) {
    Caller caller = caller_of(frame);
    const Probe *probe = caller.probe;
    const uint64_t *addresses = frame[FRAME_LANES], bytes = (uint64_t)probe->element_bytes;
    const uint8_t *mask = frame[FRAME_LANES + 1];
    Shadow *shadow = caller.run->shadow;
    Program *program = shadow && shadow->programs ? &shadow->programs[caller.program] : NULL;
    Mark mark = (Mark)(caller.program + 1) << 32 | (probe->site <= UINT16_MAX ? probe->site << 16 : 0) |
                (program ? program->releases : 0);
    Visit visit = {caller,
                   shadow,
                   mark,
                   probe->releases ? ACCESS_ATOMIC : probe->access,
                   probe->access == ACCESS_WRITE ? frame[FRAME_LANES + 2] : NULL,
                   1,
                   UINT32_MAX};
    /* Before the atomic itself, after which another program may go ahead at once. */
    if (program && probe->releases && program->releases < MOST_RELEASES) program->releases++;
    Block steps;
    for (int lane = 0; lane < BLOCK_LANES; lane++) steps[lane] = lane * bytes;
    int32_t length = choose_axis(&visit, addresses), step = visit.lane_step;
    for (int32_t outer = 0; outer < probe->count; outer += length * step)
        for (int32_t line = outer; line < outer + step; line++)
            for (int32_t lane = line, end = line + length * step, first; lane < end;) {
                if (!mask[lane]) {
                    lane += step;
                    continue;
                }
                uint64_t next = addresses[first = lane];
                for (; step == 1 && end - lane >= BLOCK_LANES && is_block(addresses + lane, mask + lane, next, steps);
                     lane += BLOCK_LANES)
                    next += BLOCK_LANES * bytes;
                for (; lane < end && mask[lane] && addresses[lane] == next; lane += step) next += bytes;
                visit_lanes(&visit, addresses[first], first, (uint64_t)((lane - first) / step));
            }
    if (program && probe->acquires) program->has_acquired = true;
}
