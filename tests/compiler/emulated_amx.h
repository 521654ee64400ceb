/* AMX's instructions in plain C, for processors without them. A kernel includes it first, through LOWLAND_CC. */
#pragma once

static _Thread_local struct {
    unsigned char palette[16];
    unsigned short bytes[16];
    unsigned char rows[16];
} shapes;

static _Thread_local union {
    unsigned char tdpbuud[16][64];
    signed char tdpbssd[16][64];
    unsigned short halves[16][32];
    int integers[16][16];
    float floats[16][16];
} tiles[8];

static void move_tile(int tile, char *memory, long stride, int stores) {
    if (shapes.palette[0] != 1) __builtin_trap();
    for (int row = 0; row < shapes.rows[tile]; row++, memory += stride) {
        char *held = (char *)tiles[tile].tdpbuud[row];
        __builtin_memcpy(stores ? memory : held, stores ? held : memory, shapes.bytes[tile]);
    }
}

static float widened(unsigned short half) {
    union {
        unsigned bits;
        float number;
    } both = {(unsigned)half << 16};
    return both.number;
}

#define EACH_PRODUCT(c, a, b, group)                                                                                   \
    if (shapes.rows[c] != shapes.rows[a] || shapes.bytes[c] != shapes.bytes[b] ||                                      \
        shapes.bytes[a] != 4 * shapes.rows[b])                                                                         \
        __builtin_trap();                                                                                              \
    for (int m = 0; m < shapes.rows[c]; m++)                                                                           \
        for (int n = 0; n < shapes.bytes[c] / 4; n++)                                                                  \
            for (int k = 0; k < shapes.rows[b] * (group); k++)

static void tdpbf16ps(int c, int a, int b) {
    EACH_PRODUCT(c, a, b, 2)
    tiles[c].floats[m][n] += widened(tiles[a].halves[m][k]) * widened(tiles[b].halves[k / 2][2 * n + k % 2]);
}

#define BYTE_PRODUCT(op)                                                                                               \
    static void op(int c, int a, int b) {                                                                              \
        EACH_PRODUCT(c, a, b, 4) tiles[c].integers[m][n] += tiles[a].op[m][k] * tiles[b].op[k / 4][4 * n + k % 4];     \
    }
BYTE_PRODUCT(tdpbssd)
BYTE_PRODUCT(tdpbuud)

#define TILE_CONFIGURE(config) __builtin_memcpy(&shapes, &(config), sizeof shapes)
#define TILE_RELEASE() __builtin_memset(&shapes, 0, sizeof shapes)
#define TILE_ZERO(t) __builtin_memset(&tiles[t], 0, sizeof *tiles)
#define TILE_LOAD(t, at, stride) move_tile(t, at, stride, 0)
#define TILE_STORE(t, at, stride) move_tile(t, at, stride, 1)
#define TILE_DOT(op, c, a, b) op(c, a, b)
