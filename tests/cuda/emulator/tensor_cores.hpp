/* Asynchronous copies and matrix instructions, after NVIDIA's PTX manual. What is asynchronous happens as late as it
 * may, when it is awaited, so code that waits too little or reuses memory too early gets wrong answers. */

template <class Work, int CAPACITY> struct Queue {
    Work items[CAPACITY];
    u32 added, done, group_ends[16], committed, awaited;

    void add(const Work &work) {
        if (added - done == CAPACITY) emulated_fault("too much asynchronous work for the emulator");
        items[added++ % CAPACITY] = work;
    }
    void commit() {
        group_ends[committed++ % 16] = added;
        if (committed - awaited == 16) await(15);
    }
    void await(u32 left) {
        for (; committed - awaited > left; awaited++)
            for (; done != group_ends[awaited % 16]; done++) items[done % CAPACITY].run();
    }
    static Queue &mine() {
        static Queue queues[1024];
        return queues[threadIdx.x];
    }
};

#define __cvta_generic_to_shared(at) ((const u8 *)(at)-shared)
#define pin(x) (void)0
#define fence_for_wgmma() (void)0
#define begin_wgmma() (void)0

struct Copy {
    u8 *to;
    i64 from;
    u32 live, size;
    void run() const {
        if ((u64)to % size) emulated_fault("a misaligned copy");
        __builtin_memset(to, 0, size);
        move_if(live, to, (const void *)from, from, size);
    }
};

#define COPIES Queue<Copy, 256>::mine()
template <int SIZE, class Work = Copy> static void copy_element(u8 *to, i64 from, u32 live) {
    __builtin_memset(to, 0xff, SIZE);
    Queue<Work, 256>::mine().add({to, from, live, SIZE});
}
#define copy_async copy_element<16>
#define commit_copies() COPIES.commit()
template <int LEFT, class Work = Copy> static void await_copies() { Queue<Work, 256>::mine().await(LEFT); }

/* A barrier for bulk copies. The copies happen when a thread first waits for their phase. */
struct Arrival {
    struct TileCopy {
        u8 *to;
        EmulatedMap map;
        int position;
    } copies[8];
    u32 count, phase;
    bool announced;
    i64 missing_bytes;

    static Arrival &at(const u8 *address) {
        static Arrival arrivals[64];
        if (*(const u64 *)address != (u64)address) emulated_fault("a barrier that was never made, or was overwritten");
        return arrivals[(u64)address / 8 % 64];
    }
};

#define fence_for_bulk_copies() (void)0
static inline void make_arrival(u8 *at) { *(u64 *)at = (u64)at, Arrival::at(at) = {}; }

static inline void announce_bytes(u8 *at, u32 bytes) {
    Arrival &arrival = Arrival::at(at);
    if (arrival.announced) emulated_fault("a phase of a barrier that nobody waited for");
    arrival.announced = true;
    arrival.missing_bytes += bytes;
}

template <class Map> static void copy_tile(u8 *to, const Map &encoded, int position, u8 *at) {
    const EmulatedMap &map = *(const EmulatedMap *)&encoded;
    Arrival &arrival = Arrival::at(at);
    if ((u64)to % (32 * map.box[0]) || (u64)position >= map.shape[3]) emulated_fault("a bad bulk copy");
    __builtin_memset(to, 0xff, 4 * map.box[0] * map.box[1] * map.box[2]);
    arrival.missing_bytes -= 4 * map.box[0] * map.box[1] * map.box[2];
    arrival.copies[arrival.count++] = {to, map, position};
}

static inline void await_arrival(u8 *at, u32 phase) {
    Arrival &arrival = Arrival::at(at);
    if (arrival.phase != phase) return;
    if (!arrival.announced || arrival.missing_bytes) emulated_fault("a wait for bytes that never come");
    for (u32 index = 0; index < arrival.count; index++) {
        const auto &[to, map, position] = arrival.copies[index];
        u32 pieces = map.box[0] / 4; /* of a row */
        for (u32 piece = 0; piece < pieces * map.box[1] * map.box[2]; piece++) {
            u32 line = piece / pieces;
            u64 from = map.address + position * map.strides[3] + line / map.box[1] * map.strides[2] +
                       line % map.box[1] * map.strides[1] + piece % pieces * 16;
            ((uint4 *)to)[piece ^ piece / 8 % pieces] = *(const uint4 *)from;
        }
    }
    arrival.count = arrival.announced = 0;
    arrival.phase ^= 1;
}

template <int COUNT, bool TRANSPOSED> static void load_matrices(const u8 *at, u32 *words) {
    if ((u64)at % 16) emulated_fault("a misaligned matrix row");
    const Exchanged *lanes = emulated_exchange(&at, sizeof at);
    int group = threadIdx.x % 32 / 4, pair = threadIdx.x % 4 * 2;
    for (int matrix = 0; matrix < COUNT; matrix++) {
        auto element = [&](int row, int column) -> u32 {
            return (*(const u16 *const *)lanes[8 * matrix + row])[column];
        };
        words[COUNT == 4 ? matrix % 2 * 2 + matrix / 2 : matrix] = TRANSPOSED ? element(pair, group) | element(pair + 1, group) << 16
                                   : element(group, pair) | element(group, pair + 1) << 16;
    }
}
#define load_matrices_x2 load_matrices<2, false>
#define load_matrices_x4 load_matrices<4, false>
#define load_transposed_matrices_x2 load_matrices<2, true>
#define load_transposed_matrices_x4 load_matrices<4, true>

/* By the numbers of ll_dtype. */
enum { KIND_I8 = 1, KIND_F16 = 9, KIND_BF16 = 10, KIND_TF32 = 11, KIND_E4M3 = 13, KIND_E5M2 = 14 };
static constexpr int size_of_kind(int kind) { return kind == KIND_I8 || kind >= KIND_E4M3 ? 1 : kind == KIND_TF32 ? 4 : 2; }

template <int KIND> static double number_at(const void *at) {
    if (KIND == KIND_I8) return *(const signed char *)at;
    if (KIND >= KIND_E4M3) return f16_to_f32((KIND == KIND_E4M3 ? f8e4m3_to_f16 : f8e5m2_to_f16)(*(const u8 *)at));
    if (KIND == KIND_TF32) return reinterpreted<float>(*(const u32 *)at & ~0x1fffU);
    return KIND == KIND_F16 ? f16_to_f32(*(const u16 *)at) : widen_bf16(*(const u16 *)at);
}

/* The 32 bytes of one row or column, which four lanes hold as two words each. */
static inline void gather_line(const Exchanged *four, int first_word, u32 *line) {
    for (int word = 0; word < 8; word++) line[word] = four[word % 4][first_word + word / 4];
}

template <int KIND, class Sum> static void add_products(Sum &sum, const u32 *row, const u32 *column) {
    double total = sum;
    for (int byte = 0; byte < 32; byte += size_of_kind(KIND))
        total += number_at<KIND>((const u8 *)row + byte) * number_at<KIND>((const u8 *)column + byte);
    sum = KIND == KIND_I8 ? (Sum)(i64)total : (Sum)total;
}

template <template <int...> class Shape, int KIND, class Sum>
static void mma(Shape<8, KIND, 0, 0>, Sum *upper, Sum *lower, const u32 *a_upper, const u32 *a_lower, const u32 *b) {
    u32 mine[] = {a_upper[0], a_upper[1], a_lower[0], a_lower[1], b[0], b[1]}, row[8], column[8];
    const Exchanged *lanes = emulated_exchange(mine, sizeof mine);
    for (int which = 0; which < 4; which++) {
        gather_line(lanes + threadIdx.x % 32 / 4 * 4, which & 2, row);
        gather_line(lanes + (threadIdx.x % 4 * 2 + which % 2) * 4, 4, column);
        add_products<KIND>((which & 2 ? lower : upper)[which % 2], row, column);
    }
}

/* One row or column of a factor in shared memory, through its descriptor. */
static inline void read_line(u64 descriptor, bool transposed, int outer, u32 *line) {
    u32 start = (descriptor & 0x3fff) << 4, leading = (descriptor >> 16 & 0x3fff) << 4,
        stride = (descriptor >> 32 & 0x3fff) << 4;
    u32 width = 256 >> (descriptor >> 62);
    if (width > 128) emulated_fault("this swizzle is not emulated");
    for (int half = 0; half < 16; half++) {
        u32 at = start + (transposed ? 2 * outer / width * leading + 2 * outer % width + half / 8 * stride + half % 8 * width
                                     : outer / 8 * stride + outer % 8 * width + half * 2);
        ((u16 *)line)[half] = *(const u16 *)(shared + (at ^ (at >> 7) % (width / 16) << 4));
    }
}

struct GroupProduct {
    void (*multiply)(GroupProduct &);
    void *sums[2];
    u64 a, b; /* `a` is 0 where `rows` came from registers */
    u32 rows[2][8];
    void run() { multiply(*this); }
};

template <int WIDTH, int KIND, int A_TRANSPOSED, int B_TRANSPOSED, class Sum>
static void multiply_group(GroupProduct &work) {
    for (int half = 0; half < 2 && work.a; half++)
        read_line(work.a, A_TRANSPOSED, threadIdx.x / 32 % 4 * 16 + half * 8 + threadIdx.x % 32 / 4, work.rows[half]);
    for (int slot = 0; slot < WIDTH / 4; slot++) {
        u32 column[8];
        read_line(work.b, B_TRANSPOSED, slot / 2 * 8 + threadIdx.x % 4 * 2 + slot % 2, column);
        for (int half = 0; half < 2; half++)
            add_products<KIND>(((Sum *)work.sums[half])[slot], work.rows[half], column);
    }
}

#define PRODUCTS Queue<GroupProduct, 256>::mine()
#define commit_wgmma() PRODUCTS.commit()
template <int LEFT, class Work = GroupProduct> static void await_wgmma() { Queue<Work, 256>::mine().await(LEFT); }

template <template <int...> class Shape, int WIDTH, int KIND, int A_TURNED, int B_TURNED, class Sum>
static void wgmma(Shape<WIDTH, KIND, A_TURNED, B_TURNED>, Sum *upper, Sum *lower, u64 a, u64 b) {
    PRODUCTS.add({multiply_group<WIDTH, KIND, A_TURNED, B_TURNED, Sum>, {upper, lower}, a, b});
}

template <template <int...> class Shape, int WIDTH, int KIND, int A_TURNED, int B_TURNED, class Sum>
static void wgmma(Shape<WIDTH, KIND, A_TURNED, B_TURNED>, Sum *upper, Sum *lower, const u32 *a_upper,
                  const u32 *a_lower, u64 b) {
    u32 mine[] = {a_upper[0], a_upper[1], a_lower[0], a_lower[1]};
    const Exchanged *lanes = emulated_exchange(mine, sizeof mine);
    GroupProduct work = {multiply_group<WIDTH, KIND, A_TURNED, B_TURNED, Sum>, {upper, lower}, 0, b};
    for (int half = 0; half < 2; half++) gather_line(lanes + threadIdx.x % 32 / 4 * 4, 2 * half, work.rows[half]);
    PRODUCTS.add(work);
}

template <template <int...> class Shape, int WORDS, int KIND>
static void add_words(Shape<WORDS, KIND>, i64 at, u32 live, const u32 *w) {
    if (live && at % (4 * WORDS)) emulated_fault("a misaligned address");
    for (int index = 0; live && index < 4 * WORDS / size_of_kind(KIND); index++) {
        if (KIND == KIND_F16) atomic_add_f16((u16 *)at + index, ((const u16 *)w)[index]);
        if (KIND == KIND_BF16) atomic_add_bf16((u16 *)at + index, ((const u16 *)w)[index]);
        if (KIND == KIND_TF32) atomicAdd((float *)at + index, ((const float *)w)[index]);
    }
}
