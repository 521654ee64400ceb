/* The helpers that generated code calls. One that holds assembly is a single line, and does one thing. */
#include <string.h>

#include "compiler/cuda/lower/lowering.h"

typedef struct {
    const char *name; /* as it appears in a call */
    const char *definition;
    int oldest_arch; /* of several definitions, the first that the GPU has is used */
} Primitive;

/* A predicated instruction has no branch around it, so the loads of a tile are all in flight together. */
#define IF_LIVE(instruction, live) "\"{ .reg .pred p; setp.ne.u32 p, %" #live ", 0; @p " instruction "; }\""
#define ELEMENT_ACCESS(type, held, constraint)                                                                         \
    {"load_" type "(",                                                                                                 \
     "DEVICE " held " load_" type "(i64 at, u32 live, " held                                                           \
     " x) { asm volatile(" IF_LIVE("ld.global." type " %0, [%1]", 2) " : \"+" constraint                               \
                                                                     "\"(x) : \"l\"(at), \"r\"(live)); return x; }"},  \
    {                                                                                                                  \
        "store_" type "(",                                                                                             \
            "DEVICE void store_" type "(i64 at, u32 live, " held " x) { asm volatile(" IF_LIVE(                        \
                "st.global." type " [%0], %2", 1) " :: \"l\"(at), \"r\"(live), \"" constraint "\"(x) : \"memory\"); }" \
    }
#define HALF_ATOMIC(type)                                                                                              \
    {                                                                                                                  \
        "atomic_add_" type "(", "DEVICE u16 atomic_add_" type "(u16 *at, u16 x) { asm volatile(\"atom.add.noftz." type \
                                " %0, [%1], %0;\" : \"+h\"(x) : \"l\"(at) : \"memory\"); return x; }"                  \
    }
#define FP8_CASTS(kind)                                                                                                \
    {"f8" kind "_to_f16(", "DEVICE u16 f8" kind "_to_f16(u16 x) { u32 y; asm(\"cvt.rn.f16x2." kind                     \
                           "x2 %0, %1;\" : \"=r\"(y) : \"h\"(x)); return y; }"},                                       \
        {"f8" kind "_to_f32(", "DEVICE f32 f8" kind "_to_f32(u8 x) { return f16_to_f32(f8" kind "_to_f16(x)); }"}, {   \
        "f32_to_f8" kind "(", "DEVICE u8 f32_to_f8" kind "(f32 x) { u16 y; asm(\"cvt.rn.satfinite." kind               \
                              "x2.f32 %0, %2, %1;\" : \"=h\"(y) : \"f\"(x), \"f\"(0.0f)); return y; }"                 \
    }
#define ORDERING(name, instruction) "DEVICE void " name "() { asm volatile(\"" instruction ";\" ::: \"memory\"); }"
#define AWAIT(name, instruction)                                                                                       \
    "template <int LEFT> DEVICE void " name "() { asm volatile(\"" instruction " %0;\" :: \"n\"(LEFT) : \"memory\"); " \
    "}"
#define MATRIX_LOADS(name, transposition)                                                                              \
    {name "_x2(",                                                                                                      \
     "DEVICE void " name "_x2(const u8 *at, u32 *w) { asm volatile(\"ldmatrix.sync.aligned.m8n8.x2" transposition      \
     ".shared.b16 {%0, %1}, [%2];\" : \"=r\"(w[0]), \"=r\"(w[1]) : \"r\"(shared_at(at))); }"},                         \
    {                                                                                                                  \
        name "_x4(", "DEVICE void " name                                                                               \
                     "_x4(const u8 *at, u32 *w) { asm volatile(\"ldmatrix.sync.aligned.m8n8.x4" transposition          \
                     ".shared.b16 {%0, %2, %1, %3}, [%4];\" : \"=r\"(w[0]), \"=r\"(w[1]), \"=r\"(w[2]), \"=r\"(w[3]) " \
                     ": \"r\"(shared_at(at))); }"                                                                      \
    }

/* Each comes after those that it calls. */
// clang-format off
static const Primitive primitives[] = {
    {"from_bits<", "template <class T> DEVICE T from_bits(u64 bits) { union { u64 from; T to; } both = {bits}; return both.to; }"},
    {"to_bits(", "template <class T> DEVICE u64 to_bits(T x) { union { u64 to; T from; } both = {0}; both.from = x; return both.to; }"},
    {"global_at<", "template <class T> DEVICE T *global_at(u64 at) { return (T *)__cvta_global_to_generic(at); }"},
    {"unpack<",
     "template <class T> DEVICE T unpack(const u32 *words, i32 slot) {\n"
     "  if (sizeof(T) == 8) return from_bits<T>(words[2 * slot] | (u64)words[2 * slot + 1] << 32);\n"
     "  return from_bits<T>(words[slot * sizeof(T) / 4] >> slot * sizeof(T) % 4 * 8);\n"
     "}"},
    {" pack<",
     "template <class T> DEVICE void pack(u32 *words, i32 slot, T x) { /* slots are filled in order */\n"
     "  u32 *word = words + slot * sizeof(T) / 4, shift = slot * sizeof(T) % 4 * 8;\n"
     "  word[0] = (shift ? word[0] : 0) | (u32)to_bits(x) << shift;\n"
     "  if (sizeof(T) == 8) word[1] = to_bits(x) >> 32;\n"
     "}"},
    {"put_words<",
     "template <int N> DEVICE void put_words(u8 *at, const u32 *words) {\n"
     "  if (N == 4) *(uint4 *)at = uint4{words[0], words[1], words[2], words[3]};\n"
     "  if (N == 2) *(uint2 *)at = uint2{words[0], words[1]};\n"
     "  if (N == 1) *(u32 *)at = words[0];\n"
     "}"},
    {"get_byte<",
     "template <int N> DEVICE u8 get_byte(const u8 *at, i32 lane) {\n"
     "  uint4 all = N == 4 ? *(const uint4 *)at : N == 2 ? uint4{((const uint2 *)at)->x, ((const uint2 *)at)->y} : uint4{*(const u32 *)at};\n"
     "  return (lane < 4 ? all.x : lane < 8 ? all.y : lane < 12 ? all.z : all.w) >> lane % 4 * 8;\n"
     "}"},
    /* The instruction for 8 and 16 bits runs at an eighth of the rate of an addition. */
    {"small_to_f32(", "DEVICE f32 small_to_f32(u32 bits, u32 sign) { return from_bits<f32>(bits ^ (0x4b000000 | sign)) - (0x1p23f + sign); }"},
    {"bf16_to_f32(", "DEVICE f32 bf16_to_f32(u16 x) { return from_bits<f32>((u32)x << 16); }"},
    {"f32_to_bf16(", "DEVICE u16 f32_to_bf16(f32 x) { u16 y; asm(\"cvt.rn.bf16.f32 %0, %1;\" : \"=h\"(y) : \"f\"(x)); return y; }", 80},
    {"f32_to_bf16(", "DEVICE u16 f32_to_bf16(f32 x) { u32 y = to_bits(x); return x != x ? 0x7fff : (y + 0x7fff + (y >> 16 & 1)) >> 16; }"},
    {" f16_to_f32(", "DEVICE f32 f16_to_f32(u16 x) { f32 y; asm(\"cvt.f32.f16 %0, %1;\" : \"=f\"(y) : \"h\"(x)); return y; }"},
    {"f32_to_f16(", "DEVICE u16 f32_to_f16(f32 x) { u16 y; asm(\"cvt.rn.f16.f32 %0, %1;\" : \"=h\"(y) : \"f\"(x)); return y; }"},
    FP8_CASTS("e4m3"),
    FP8_CASTS("e5m2"),
    ELEMENT_ACCESS("u8", "u32", "r"),
    ELEMENT_ACCESS("u16", "u16", "h"),
    ELEMENT_ACCESS("u32", "u32", "r"),
    ELEMENT_ACCESS("u64", "u64", "l"),
    {"load_x1(", "DEVICE void load_x1(i64 at, u32 live, u32 *w) { w[0] = load_u32(at, live, w[0]); }"},
    {"load_x2(", "DEVICE void load_x2(i64 at, u32 live, u32 *w) { asm volatile(" IF_LIVE("ld.global.v2.u32 {%0, %1}, [%2]", 3)
                 " : \"+r\"(w[0]), \"+r\"(w[1]) : \"l\"(at), \"r\"(live)); }"},
    {"load_x4(", "DEVICE void load_x4(i64 at, u32 live, u32 *w) { asm volatile(" IF_LIVE("ld.global.v4.u32 {%0, %1, %2, %3}, [%4]", 5)
                 " : \"+r\"(w[0]), \"+r\"(w[1]), \"+r\"(w[2]), \"+r\"(w[3]) : \"l\"(at), \"r\"(live)); }"},
    {"store_x1(", "DEVICE void store_x1(i64 at, u32 live, const u32 *w) { store_u32(at, live, w[0]); }"},
    {"store_x2(", "DEVICE void store_x2(i64 at, u32 live, const u32 *w) { asm volatile(" IF_LIVE("st.global.v2.u32 [%0], {%2, %3}", 1)
                  " :: \"l\"(at), \"r\"(live), \"r\"(w[0]), \"r\"(w[1]) : \"memory\"); }"},
    {"store_x4(", "DEVICE void store_x4(i64 at, u32 live, const u32 *w) { asm volatile(" IF_LIVE("st.global.v4.u32 [%0], {%2, %3, %4, %5}", 1)
                  " :: \"l\"(at), \"r\"(live), \"r\"(w[0]), \"r\"(w[1]), \"r\"(w[2]), \"r\"(w[3]) : \"memory\"); }"},
    /* N words at an even address: the aligned words inside it, and the half words at its ends. */
    {"load_unaligned<",
     "template <int N> DEVICE void load_unaligned(i64 at, u32 live, u32 *w) {\n"
     "  u32 skip = at & 2, inside[N], head = load_u16(at, live && skip, 0);\n"
     "  _Pragma(\"unroll\") for (int i = 0; i < N; i++) inside[i] = load_u32(at + skip + 4 * i, live && (i < N - 1 || !skip), 0);\n"
     "  inside[N - 1] |= load_u16(at + 4 * N - 2, live && skip, 0);\n"
     "  _Pragma(\"unroll\") for (int i = 0; i < N; i++) w[i] = live ? __funnelshift_l(i ? inside[i - 1] : head << 16, inside[i], 8 * skip) : w[i];\n"
     "}"},
    {"store_unaligned<",
     "template <int N> DEVICE void store_unaligned(i64 at, u32 live, const u32 *w) {\n"
     "  u32 skip = at & 2;\n"
     "  store_u16(at, live && skip, w[0]);\n"
     "  _Pragma(\"unroll\") for (int i = 0; i < N - 1; i++) store_u32(at + skip + 4 * i, live, __funnelshift_r(w[i], w[i + 1], 8 * skip));\n"
     "  store_u32(at + 4 * N - 4, live && !skip, w[N - 1]);\n"
     "  store_u16(at + 4 * N - 2, live && skip, w[N - 1] >> 16);\n"
     "}"},
    HALF_ATOMIC("f16"),
    HALF_ATOMIC("bf16"),
    {"quick_exp2(", "DEVICE f32 quick_exp2(f32 x) { asm(\"ex2.approx.ftz.f32 %0, %0;\" : \"+f\"(x)); return x; }"},
    {"quick_reciprocal(", "DEVICE f32 quick_reciprocal(f32 x) { asm(\"rcp.approx.ftz.f32 %0, %0;\" : \"+f\"(x)); return x; }"},
    /* Brings a divisor to where its reciprocal is normal. */
    {"divisor_scale(", "DEVICE f32 divisor_scale(f32 y) { return fabsf(y) < 0x1p-126f ? 0x1p24f : fabsf(y) > 0x1p126f ? 0.25f : 1.0f; }"},
    /* In these three, the elements that have one divisor share most of the work. */
    {"quick_divide(", "DEVICE f32 quick_divide(f32 x, f32 y) { return x * divisor_scale(y) * quick_reciprocal(y * divisor_scale(y)); }"},
    /* One correction by the exact remainder rounds rightly, unless that underflows. */
    {"corrected_divide(",
     "DEVICE f32 corrected_divide(f32 x, f32 y) {\n"
     "  x *= divisor_scale(y), y *= divisor_scale(y);\n"
     "  f32 reciprocal = 1.0f / y, quotient = x * reciprocal, remainder = fmaf(-y, quotient, x);\n"
     "  return fabsf(remainder) < fabsf(x) ? fmaf(remainder, reciprocal, quotient) : quotient;\n"
     "}"},
    /* After one Newton step from below, the inverse is short of 2^32 / y by less than 2, and so is the quotient. */
    {"divide_u32(",
     "DEVICE u32 divide_u32(u32 x, u32 y) {\n"
     "  u32 inverse = 4294965248.0f * quick_reciprocal((f32)(y ? y : 1));\n"
     "  inverse += __umulhi(inverse, -y * inverse);\n"
     "  u32 quotient = __umulhi(x, y ? inverse : 0), remainder = x - quotient * y;\n"
     "  if (y && remainder >= y) quotient++, remainder -= y;\n"
     "  return y && remainder >= y ? quotient + 1 : quotient;\n"
     "}"},
    {"divide_i32(",
     "DEVICE i32 divide_i32(i32 x, i32 y) {\n"
     "  u32 size = divide_u32(x < 0 ? -(u32)x : x, y < 0 ? -(u32)y : y);\n"
     "  return (x ^ y) < 0 ? -size : size;\n"
     "}"},
    /* Counts from the end, so that the one band that is narrower comes first. */
    {"place_in_bands<",
     "template <int SLOWEST, bool DESCENDING> DEVICE void place_in_bands(u32 width, i32 *place) {\n"
     "  u32 size[3] = {gridDim.x, gridDim.y, gridDim.z}, length = size[SLOWEST], near = size[!SLOWEST], far = size[SLOWEST < 2 ? 2 : 1];\n"
     "  place[0] = blockIdx.x, place[1] = blockIdx.y, place[2] = blockIdx.z;\n"
     "  if ((u64)length * near * far >> 27) return;\n"
     "  u32 back = length * near * far - 1 - (blockIdx.x + size[0] * (blockIdx.y + size[1] * blockIdx.z));\n"
     "  u32 before = back / (width * length) * width, within = back - before * length;\n"
     "  if (width > near * far - before) width = near * far - before;\n"
     "  u32 along = within / width, across = near * far - 1 - (before + within - along * width);\n"
     "  place[SLOWEST] = DESCENDING ? along : length - 1 - along;\n"
     "  place[!SLOWEST] = across % near, place[SLOWEST < 2 ? 2 : 1] = across / near;\n"
     "}"},
    {"Shape<", "template <int...> struct Shape {};"},
    {"shared_at(", "DEVICE u32 shared_at(const u8 *at) { return __cvta_generic_to_shared(at); }"},
    {"copy_async(", "DEVICE void copy_async(u8 *to, i64 from, u32 live) { asm volatile(\"cp.async.cg.shared.global [%0], [%1], 16, %2;\""
                    " :: \"r\"(shared_at(to)), \"l\"(from), \"r\"(live ? 16 : 0) : \"memory\"); }"},
    {"copy_element<", "template <int SIZE> DEVICE void copy_element(u8 *to, i64 from, u32 live) { asm volatile(\"cp.async.ca.shared.global [%0], [%1], %2, %3;\""
                      " :: \"r\"(shared_at(to)), \"l\"(from), \"n\"(SIZE), \"r\"(live ? SIZE : 0) : \"memory\"); }"},
    {"order_accesses(", ORDERING("order_accesses", "fence.acq_rel.gpu")},
    {"commit_copies(", ORDERING("commit_copies", "cp.async.commit_group")},
    {"await_copies<", AWAIT("await_copies", "cp.async.wait_group")},
    {"TileMap ", "struct __align__(64) TileMap { u64 words[16]; };"},
    {"opaque(", "DEVICE i32 opaque(i32 x) { asm volatile(\"\" : \"+r\"(x)); return x; }"},
    {"elected(", "DEVICE u32 elected() { u32 x; asm volatile(\"{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }\" : \"=r\"(x)); return x; }"},
    {"make_arrival(", "DEVICE void make_arrival(u8 *at) { asm volatile(\"mbarrier.init.shared::cta.b64 [%0], 1;\" :: \"r\"(shared_at(at)) : \"memory\"); }"},
    {"announce_bytes(", "DEVICE void announce_bytes(u8 *at, u32 bytes) { asm volatile(\"mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;\""
                        " :: \"r\"(shared_at(at)), \"r\"(bytes) : \"memory\"); }"},
    {"copy_tile(", "DEVICE void copy_tile(u8 *to, const TileMap &map, i32 position, u8 *arrival) { asm volatile(\"cp.async.bulk.tensor.4d.shared::cluster.global"
                   ".mbarrier::complete_tx::bytes [%0], [%1, {0, 0, 0, %2}], [%3];\" :: \"r\"(shared_at(to)), \"l\"(&map), \"r\"(position), \"r\"(shared_at(arrival)) : \"memory\"); }"},
    {"await_arrival(", "DEVICE void await_arrival(u8 *at, u32 phase) { asm volatile(\"{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
                       " @!p bra again; }\" :: \"r\"(shared_at(at)), \"r\"(phase) : \"memory\"); }"},
    {"fence_for_bulk_copies(", ORDERING("fence_for_bulk_copies", "fence.proxy.async")},
    {"await_earlier_kernels(", ORDERING("await_earlier_kernels", "griddepcontrol.wait")},
    MATRIX_LOADS("load_matrices", ""),
    MATRIX_LOADS("load_transposed_matrices", ".trans"),
    /* Swizzled over the panel's width, with groups of eight rows one after the other. */
    {"describe_panels<",
     "template <int WIDTH> DEVICE u64 describe_panels(const u8 *at, u32 panel_bytes, u32 further) {\n"
     "  u64 swizzle = WIDTH == 128 ? 1 : WIDTH == 64 ? 2 : 3;\n"
     "  return swizzle << 62 | (u64)(WIDTH / 2) << 32 | ((panel_bytes << 12) + (shared_at(at) >> 4 & 0x3fff) + (further >> 4));\n"
     "}"},
    {"fence_for_wgmma(", ORDERING("fence_for_wgmma", "fence.proxy.async.shared::cta")},
    {"begin_wgmma(", ORDERING("begin_wgmma", "wgmma.fence.sync.aligned")},
    {"commit_wgmma(", ORDERING("commit_wgmma", "wgmma.commit_group.sync.aligned")},
    {"await_wgmma<", AWAIT("await_wgmma", "wgmma.wait_group.sync.aligned")},
    {" pin(", "DEVICE void pin(f32 &x) { asm volatile(\"\" : \"+f\"(x)); }\n"
              "template <class T> DEVICE void pin(T &x) { asm volatile(\"\" : \"+r\"(x)); }"},
};
// clang-format on

const char *primitives_for(Arena *arena, const char *text, int arch) {
    enum { COUNT = sizeof primitives / sizeof *primitives };
    const char *needed = "";
    for (int index = COUNT - 1; index >= 0; index--) {
        const Primitive *primitive = &primitives[index];
        bool outdone = index && !strcmp(primitive[-1].name, primitive->name) && primitive[-1].oldest_arch <= arch;
        if (primitive->oldest_arch > arch || outdone) continue;
        if (strstr(text, primitive->name) || strstr(needed, primitive->name))
            needed = arena_printf(arena, "%s\n%s", primitive->definition, needed);
    }
    return arena_printf(arena, "#define DEVICE static __device__ __forceinline__\n%s", needed);
}
