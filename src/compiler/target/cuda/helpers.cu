/* Helpers for generated CUDA C; emit/printer.h has the rules of this file. One that holds assembly does nothing else,
 * since the emulator of the tests replaces it whole. */

template <class T> INLINE T from_bits(u64 bits) {
    union {
        u64 from;
        T to;
    } both = {bits};
    return both.to;
}

template <class T> INLINE u64 to_bits(T x) {
    union {
        u64 to;
        T from;
    } both = {0};
    both.from = x;
    return both.to;
}

template <class T> INLINE T *global_at(u64 at) { return (T *)__cvta_global_to_generic(at); }

template <class T> INLINE T unpack(const u32 *words, i32 slot) {
    if (sizeof(T) == 8) return from_bits<T>(words[2 * slot] | (u64)words[2 * slot + 1] << 32);
    return from_bits<T>(words[slot * sizeof(T) / 4] >> slot * sizeof(T) % 4 * 8);
}

template <class T> INLINE void pack(u32 *words, i32 slot, T x) { /* slots are filled in order */
    u32 *word = words + slot * sizeof(T) / 4, shift = slot * sizeof(T) % 4 * 8;
    word[0] = (shift ? word[0] : 0) | (u32)to_bits(x) << shift;
    if (sizeof(T) == 8) word[1] = to_bits(x) >> 32;
}

template <int N> INLINE void put_words(u8 *at, const u32 *words) {
    if (N == 4) *(uint4 *)at = uint4{words[0], words[1], words[2], words[3]};
    if (N == 2) *(uint2 *)at = uint2{words[0], words[1]};
    if (N == 1) *(u32 *)at = words[0];
}

template <int N> INLINE u8 get_byte(const u8 *at, i32 lane) {
    uint4 all = N == 4   ? *(const uint4 *)at
                : N == 2 ? uint4{((const uint2 *)at)->x, ((const uint2 *)at)->y}
                         : uint4{*(const u32 *)at};
    return (lane < 4 ? all.x : lane < 8 ? all.y : lane < 12 ? all.z : all.w) >> lane % 4 * 8;
}

INLINE f32 bf16_to_f32(u16 x) { return from_bits<f32>((u32)x << 16); }

INLINE u16 convert_to_bf16(f32 x) {
    u16 y;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x));
    return y;
}

INLINE u16 f32_to_bf16(f32 x) {
#if __CUDA_ARCH__ >= 800
    return convert_to_bf16(x);
#else
    u32 y = to_bits(x);
    return x != x ? 0x7fff : (y + 0x7fff + (y >> 16 & 1)) >> 16;
#endif
}

INLINE f32 f16_to_f32(u16 x) {
    f32 y;
    asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x));
    return y;
}

INLINE u16 f32_to_f16(f32 x) {
    u16 y;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x));
    return y;
}

INLINE u16 f8e4m3_to_f16(u16 x) {
    u32 y;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(y) : "h"(x));
    return y;
}

INLINE f32 f8e4m3_to_f32(u8 x) { return f16_to_f32(f8e4m3_to_f16(x)); }

INLINE u8 f32_to_f8e4m3(f32 x) {
    u16 y;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(y) : "f"(x), "f"(0.0f));
    return y;
}

INLINE u16 f8e5m2_to_f16(u16 x) {
    u32 y;
    asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(y) : "h"(x));
    return y;
}

INLINE f32 f8e5m2_to_f32(u8 x) { return f16_to_f32(f8e5m2_to_f16(x)); }

INLINE u8 f32_to_f8e5m2(f32 x) {
    u16 y;
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;" : "=h"(y) : "f"(x), "f"(0.0f));
    return y;
}

/* A predicated instruction has no branch around it, so the loads of a tile are all in flight together. */
#define IF_LIVE(operand, text) "{ .reg .pred p; setp.ne.u32 p, %" #operand ", 0; @p " text "; }"

INLINE u32 load_u8(i64 at, u32 live, u32 x) {
    asm volatile(IF_LIVE(2, "ld.global.u8 %0, [%1]") : "+r"(x) : "l"(at), "r"(live));
    return x;
}

INLINE void store_u8(i64 at, u32 live, u32 x) {
    asm volatile(IF_LIVE(1, "st.global.u8 [%0], %2")::"l"(at), "r"(live), "r"(x) : "memory");
}

INLINE u16 load_u16(i64 at, u32 live, u16 x) {
    asm volatile(IF_LIVE(2, "ld.global.u16 %0, [%1]") : "+h"(x) : "l"(at), "r"(live));
    return x;
}

INLINE void store_u16(i64 at, u32 live, u16 x) {
    asm volatile(IF_LIVE(1, "st.global.u16 [%0], %2")::"l"(at), "r"(live), "h"(x) : "memory");
}

INLINE u32 load_u32(i64 at, u32 live, u32 x) {
    asm volatile(IF_LIVE(2, "ld.global.u32 %0, [%1]") : "+r"(x) : "l"(at), "r"(live));
    return x;
}

INLINE void store_u32(i64 at, u32 live, u32 x) {
    asm volatile(IF_LIVE(1, "st.global.u32 [%0], %2")::"l"(at), "r"(live), "r"(x) : "memory");
}

INLINE u64 load_u64(i64 at, u32 live, u64 x) {
    asm volatile(IF_LIVE(2, "ld.global.u64 %0, [%1]") : "+l"(x) : "l"(at), "r"(live));
    return x;
}

INLINE void store_u64(i64 at, u32 live, u64 x) {
    asm volatile(IF_LIVE(1, "st.global.u64 [%0], %2")::"l"(at), "r"(live), "l"(x) : "memory");
}

INLINE void load_x1(i64 at, u32 live, u32 *w) { w[0] = load_u32(at, live, w[0]); }

INLINE void load_x2(i64 at, u32 live, u32 *w) {
    asm volatile(IF_LIVE(3, "ld.global.v2.u32 {%0, %1}, [%2]") : "+r"(w[0]), "+r"(w[1]) : "l"(at), "r"(live));
}

INLINE void load_x4(i64 at, u32 live, u32 *w) {
    asm volatile(IF_LIVE(5, "ld.global.v4.u32 {%0, %1, %2, %3}, [%4]")
                 : "+r"(w[0]), "+r"(w[1]), "+r"(w[2]), "+r"(w[3])
                 : "l"(at), "r"(live));
}

INLINE void store_x1(i64 at, u32 live, const u32 *w) { store_u32(at, live, w[0]); }

INLINE void store_x2(i64 at, u32 live, const u32 *w) {
    asm volatile(IF_LIVE(1, "st.global.v2.u32 [%0], {%2, %3}")::"l"(at), "r"(live), "r"(w[0]), "r"(w[1]) : "memory");
}

INLINE void store_x4(i64 at, u32 live, const u32 *w) {
    asm volatile(IF_LIVE(1, "st.global.v4.u32 [%0], {%2, %3, %4, %5}")::"l"(at), "r"(live), "r"(w[0]), "r"(w[1]),
                 "r"(w[2]), "r"(w[3])
                 : "memory");
}

/* N words at an even address: the aligned words inside it, and the half words at its ends. */
template <int N> INLINE void load_unaligned(i64 at, u32 live, u32 *w) {
    u32 skip = at & 2, inside[N], head = load_u16(at, live && skip, 0);
#pragma unroll
    for (int i = 0; i < N; i++) inside[i] = load_u32(at + skip + 4 * i, live && (i < N - 1 || !skip), 0);
    inside[N - 1] |= load_u16(at + 4 * N - 2, live && skip, 0);
#pragma unroll
    for (int i = 0; i < N; i++)
        w[i] = live ? __funnelshift_l(i ? inside[i - 1] : head << 16, inside[i], 8 * skip) : w[i];
}

template <int N> INLINE void store_unaligned(i64 at, u32 live, const u32 *w) {
    u32 skip = at & 2;
    store_u16(at, live && skip, w[0]);
#pragma unroll
    for (int i = 0; i < N - 1; i++) store_u32(at + skip + 4 * i, live, __funnelshift_r(w[i], w[i + 1], 8 * skip));
    store_u32(at + 4 * N - 4, live && !skip, w[N - 1]);
    store_u16(at + 4 * N - 2, live && skip, w[N - 1] >> 16);
}

INLINE u16 atomic_add_f16(u16 *at, u16 x) {
    asm volatile("atom.add.noftz.f16 %0, [%1], %0;" : "+h"(x) : "l"(at) : "memory");
    return x;
}

INLINE u16 atomic_add_bf16(u16 *at, u16 x) {
    asm volatile("atom.add.noftz.bf16 %0, [%1], %0;" : "+h"(x) : "l"(at) : "memory");
    return x;
}

INLINE f32 quick_exp2(f32 x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

INLINE f32 quick_reciprocal(f32 x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

/* Brings a divisor to where its reciprocal is normal. */
INLINE f32 divisor_scale(f32 y) { return fabsf(y) < 0x1p-126f ? 0x1p24f : fabsf(y) > 0x1p126f ? 0.25f : 1.0f; }

/* In the divisions, the elements that have one divisor share most of the work. */
INLINE f32 quick_divide(f32 x, f32 y) { return x * divisor_scale(y) * quick_reciprocal(y * divisor_scale(y)); }

/* One correction by the exact remainder rounds rightly, unless that underflows. */
INLINE f32 corrected_divide(f32 x, f32 y) {
    x *= divisor_scale(y), y *= divisor_scale(y);
    f32 reciprocal = 1.0f / y, quotient = x * reciprocal, remainder = fmaf(-y, quotient, x);
    return fabsf(remainder) < fabsf(x) ? fmaf(remainder, reciprocal, quotient) : quotient;
}

/* After one Newton step from below, the inverse is short of 2^32 / y by less than 2, and so is the quotient. */
INLINE u32 divide_u32(u32 x, u32 y) {
    u32 inverse = 4294965248.0f * quick_reciprocal((f32)(y ? y : 1));
    inverse += __umulhi(inverse, -y * inverse);
    u32 quotient = __umulhi(x, y ? inverse : 0), remainder = x - quotient * y;
    if (y && remainder >= y) quotient++, remainder -= y;
    return y && remainder >= y ? quotient + 1 : quotient;
}

INLINE i32 divide_i32(i32 x, i32 y) {
    u32 size = divide_u32(x < 0 ? -(u32)x : x, y < 0 ? -(u32)y : y);
    return (x ^ y) < 0 ? -size : size;
}

/* Counts from the end, so that the one band that is narrower comes first. With no width, a band has 512 programs:
 * enough for two turns of a large GPU, and few enough that their data stays in its cache. */
template <int SLOWEST, bool DESCENDING, u32 WIDTH> INLINE void place_in_bands(i32 *place) {
    u32 size[3] = {gridDim.x, gridDim.y, gridDim.z}, length = size[SLOWEST], near = size[!SLOWEST],
        far = size[SLOWEST < 2 ? 2 : 1], width = WIDTH ? WIDTH : 511 / length + 1;
    place[0] = blockIdx.x, place[1] = blockIdx.y, place[2] = blockIdx.z;
    if ((u64)length * near * far >> 27) return;
    u32 back = length * near * far - 1 - (blockIdx.x + size[0] * (blockIdx.y + size[1] * blockIdx.z));
    u32 before = back / (width * length) * width, within = back - before * length;
    if (width > near * far - before) width = near * far - before;
    u32 along = within / width, across = near * far - 1 - (before + within - along * width);
    place[SLOWEST] = DESCENDING ? along : length - 1 - along;
    place[!SLOWEST] = across % near, place[SLOWEST < 2 ? 2 : 1] = across / near;
}

template <int...> struct Shape {};

INLINE u32 shared_at(const u8 *at) { return __cvta_generic_to_shared(at); }

INLINE void copy_async(u8 *to, i64 from, u32 live) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_at(to)), "l"(from), "r"(live ? 16 : 0)
                 : "memory");
}

template <int SIZE> INLINE void copy_element(u8 *to, i64 from, u32 live) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared_at(to)), "l"(from), "n"(SIZE),
                 "r"(live ? SIZE : 0)
                 : "memory");
}

INLINE void order_accesses() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int LEFT> INLINE void await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(LEFT) : "memory"); }

struct __align__(64) TileMap {
    u64 words[16];
};

INLINE i32 opaque(i32 x) {
    asm volatile("" : "+r"(x));
    return x;
}

INLINE u32 elected() {
    u32 x;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(x));
    return x;
}

INLINE void make_arrival(u8 *at) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_at(at)) : "memory");
}

INLINE void announce_bytes(u8 *at, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_at(at)), "r"(bytes) : "memory");
}

INLINE void copy_tile(u8 *to, const TileMap &map, i32 position, u8 *arrival) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {0, 0, 0, "
                 "%2}], [%3];" ::"r"(shared_at(to)),
                 "l"(&map), "r"(position), "r"(shared_at(arrival))
                 : "memory");
}

INLINE void await_arrival(u8 *at, u32 phase) {
    asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again; }" ::"r"(
                     shared_at(at)),
                 "r"(phase)
                 : "memory");
}

INLINE void fence_for_bulk_copies() { asm volatile("fence.proxy.async;" ::: "memory"); }

INLINE void await_earlier_kernels() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

INLINE u64 nanoseconds() {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

/* It traps, because later work would take the outputs of a program that returned for results. */
INLINE void stop_if_requested(u64 requests, u64 number, u64 kernel) {
    volatile u64 *words = (volatile u64 *)requests;
    if (words[0] < number) return;
    words[1] = kernel;
    __threadfence_system();
    __trap();
}

/* The low byte of `pulse` counts trips. The rest is when to look next, in units of about a millisecond, since a look
 * crosses the bus. */
INLINE void heed_requests(u32 &pulse, u64 requests, u64 number, u64 kernel) {
    u32 now = (u32)(nanoseconds() >> 20) << 8, due = pulse & ~255;
    if (due && (i32)(now - due) < 0) return;
    if (due) stop_if_requested(requests, number, kernel);
    pulse = (now + (due ? 32 << 8 : 400 << 8)) | 256;
}

INLINE void heed_requests_seldom(u32 &pulse, u64 requests, u64 number, u64 kernel) {
    if (__builtin_expect((++pulse & 255) != 0, 1)) return;
    pulse -= 256;
    heed_requests(pulse, requests, number, kernel);
}

INLINE void load_matrices_x2(const u8 *at, u32 *w) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(w[0]), "=r"(w[1])
                 : "r"(shared_at(at)));
}

INLINE void load_matrices_x4(const u8 *at, u32 *w) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %2, %1, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                 : "r"(shared_at(at)));
}

INLINE void load_transposed_matrices_x2(const u8 *at, u32 *w) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                 : "=r"(w[0]), "=r"(w[1])
                 : "r"(shared_at(at)));
}

INLINE void load_transposed_matrices_x4(const u8 *at, u32 *w) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %2, %1, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                 : "r"(shared_at(at)));
}

/* Swizzled over the panel's width, with groups of eight rows one after the other. */
template <int WIDTH> INLINE u64 describe_panels(const u8 *at, u32 panel_bytes, u32 further) {
    u64 swizzle = WIDTH == 128 ? 1 : WIDTH == 64 ? 2 : 3;
    return swizzle << 62 | (u64)(WIDTH / 2) << 32 |
           ((panel_bytes << 12) + (shared_at(at) >> 4 & 0x3fff) + (further >> 4));
}

INLINE void fence_for_wgmma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

INLINE void begin_wgmma() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

INLINE void commit_wgmma() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int LEFT> INLINE void await_wgmma() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(LEFT) : "memory");
}

INLINE void pin(f32 &x) { asm volatile("" : "+f"(x)); }
template <class T> INLINE void pin(T &x) { asm volatile("" : "+r"(x)); }
