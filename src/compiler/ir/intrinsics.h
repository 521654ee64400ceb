/* The operations of low-level code that need no rule of their own: a row, as in ops.h, also says how C spells one.
 * There a vector is a type of rank 1, and a mask is a vector of bools.
 *
 * A spelling is an expression; or whole statements, if there is no value or they set `$r`. It may call the helpers of
 * its target's source file. emit/printer.c lists the other names that start with `$`. */
#pragma once

// clang-format off
/*    id                  text                   signature  immediates  flags  spelling */
#define IR_INTRINSICS(X) \
    X(GET_AT,             "get_at",              "EAi",     "",   TYPED,        "$0[$1]") \
    X(SET_AT,             "set_at",              "-AiE",    "",   EFFECT,       "$0[$1] = $2;") \
    X(EXTERNAL,           "external",            "TTT*",    "fs", TYPED,        "$s($*)") /* a library's function; 1 if it may be missing */ \
    X(IS_LINKED,          "is_linked",           "b",       "s",  TYPED,        "$s != 0") \
    X(FETCH,              "fetch",               "T_T",     "a",  EFFECT | TYPED, NULL)   /* an atomic that the target has */ \
    X(SWAP,               "swap",                "T_TT",    "",   EFFECT | TYPED, NULL)   /* address, expected, wanted */ \
    X(PRINTF,             "printf",              "-_*",     "s",  EFFECT,       NULL) \
    X(COMMENT,            "comment",             "-",       "s",  EFFECT,       "// $s") \
    IR_VECTOR_INTRINSICS(X) IR_CPU_INTRINSICS(X) IR_X86_INTRINSICS(X) IR_ARM_INTRINSICS(X) IR_CUDA_INTRINSICS(X)

/* Selecting instructions leaves no mask: each becomes integers that are 0 or -1, and an access is whole or a target's. */
#define IR_VECTOR_INTRINSICS(X) \
    X(VECTOR,             "vector",              "TE*",     "",   PURE | TYPED, "($t){$*}") /* lanes that are left out are 0 */ \
    X(SHUFFLE,            "shuffle",             "TTT",     "l",  PURE | TYPED, "SHUFFLE($i, $0, $1$l)") \
    X(CONVERT_LANES,      "convert_lanes",       "__",      "",   PURE | TYPED, "__builtin_convertvector($0, $t)") \
    X(REINTERPRET,        "reinterpret",         "__",      "",   PURE | TYPED, "($t)$0")   /* as other lanes, of as many bytes in all */ \
    X(FIRST_LANES,        "first_lanes",         "Ml",      "",   PURE | TYPED, NULL)       /* so many, or all */ \
    X(LOAD_VECTOR,        "load_vector",         "TpMT",    "f",  TYPED,        "*($t *)$0") /* bytes to add */ \
    X(LOAD_APART,         "load_apart",          "Tp",      "",   TYPED,        "*(volatile $t *)$0") \
    X(STORE_VECTOR,       "store_vector",        "-pMT",    "f",  EFFECT,       "*($t *)$0 = $2;") \
    X(LOAD_FIRST,         "load_first",          "TplT",    "",   TYPED,        "$r = $2; move_first((char *)&$r, (char *)$0, $1, $e / 8, $b);") \
    X(STORE_FIRST,        "store_first",         "-plT",    "",   EFFECT,       "move_first((char *)$0, (char *)($t[]){$2}, $1, $e / 8, $b);") \
    X(COMPARE,            "compare",             "ITT",     "o",  PURE | TYPED, "($t)($0 $o $1)") \
    X(BLEND,              "blend",               "TITT",    "",   PURE | TYPED, "($t)(((($i)$1 ^ ($i)$2) & $0) ^ ($i)$2)") \
    X(CHOOSE,             "choose",              "TbTT",    "",   PURE | TYPED, "$0 ? $1 : $2")

#define IR_CPU_INTRINSICS(X) \
    X(ROUTINE,            "routine",             "-",       "ns", OPENS | EFFECT, NULL) /* for `call`, with so many inputs. Routines come first. */ \
    X(INPUT,              "input",               "_",       "n",  TYPED,        "input$#") \
    X(LASTING,            "lasting",             "l",       "",   TYPED | DECLARED | VARIABLE, "$t $r = 0;") /* from a thread's program to its next */ \
    X(STACK,              "stack",               "p",       "n",  TYPED,        "_Alignas(64) char bytes_$r[$#]; $r = (i64)bytes_$r;") \
    X(PREFETCH,           "prefetch",            "-p",      "",   EFFECT,       "__builtin_prefetch((void *)$0, 0, 2);") \
    X(RELEASE,            "release",             "-",       "",   EFFECT,       "held = release_lock(held);") \
    X(POLL,               "poll",                "-",       "",   EFFECT,       "POLL();")

#define ASM_1(text)      "__asm__(\"" text " %1, %0\" : \"=v\"($r) : \"v\"($0));"
#define ASM_2(text)      "__asm__(\"" text " %2, %1, %0\" : \"=v\"($r) : \"v\"($0), \"v\"($1));"
#define ASM_ADDING(text) "__asm__(\"" text " %2, %1, %0\" : \"+v\"($0) : \"v\"($1), \"v\"($2));"
#define ASM_BLEND(text)  "__asm__(\"" text " %3, %2, %1, %0\" : \"=x\"($r) : \"x\"($2), \"x\"($1), \"x\"($0));"
#define ASM_UNDER_K1     "__asm__ volatile(\"vpmov$y2m %2, %%k1; vmovdqu$e %1, %0%{%%k1%}\" : "
#define IR_X86_INTRINSICS(X) \
    X(X86_MIN,            "x86.min",             "TTT",     "",   PURE | TYPED, ASM_2("vminp$f")) /* the second, if either is NaN */ \
    X(X86_MAX,            "x86.max",             "TTT",     "",   PURE | TYPED, ASM_2("vmaxp$f")) \
    X(X86_INTEGER_MIN,    "x86.integer_min",     "TTT",     "",   PURE | TYPED, ASM_2("vpmin$g$y")) \
    X(X86_INTEGER_MAX,    "x86.integer_max",     "TTT",     "",   PURE | TYPED, ASM_2("vpmax$g$y")) \
    X(X86_FMA,            "x86.fma",             "TTTT",    "",   PURE | TYPED, "FMA($b, $f, $*)") \
    X(X86_SQRT,           "x86.sqrt",            "TT",      "",   PURE | TYPED, ASM_1("vsqrtp$f")) \
    X(X86_ROUND,          "x86.round",           "TT",      "n",  PURE | TYPED, ASM_1("vroundp$f $$$#,")) \
    X(X86_ROUND_SCALED,   "x86.round_scaled",    "TT",      "n",  PURE | TYPED, ASM_1("vrndscalep$f $$$#,")) \
    X(X86_MULTIPLY_EVEN,  "x86.multiply_even",   "TTT",     "",   PURE | TYPED, ASM_2("vpmuludq")) \
    X(X86_BLEND,          "x86.blend",           "TITT",    "",   PURE | TYPED, ASM_BLEND("vblendvps")) \
    X(X86_BLEND_BYTES,    "x86.blend_bytes",     "TITT",    "",   PURE | TYPED, ASM_BLEND("vpblendvb")) \
    X(X86_LOOK_UP,        "x86.look_up",         "TIT",     "",   PURE | TYPED, ASM_2("vpermps")) /* lanes, by their low bits, of a table */ \
    X(X86_SIGNS,          "x86.signs",           "q_",      "",   PURE | TYPED, "__asm__(\"vpmovmskb %1, %k0\" : \"=r\"($r) : \"x\"($0));") \
    X(X86_SIGNS_512,      "x86.signs_512",       "q_",      "",   PURE | TYPED, "__asm__(\"vpmovb2m %1, %%k1; kmovq %%k1, %0\" : \"=r\"($r) : \"v\"($0) : \"k1\");") \
    X(X86_SIGN_EXTEND,    "x86.sign_extend",     "__",      "",   PURE | TYPED, ASM_1("vpmovsx$y$z")) \
    X(X86_ZERO_EXTEND,    "x86.zero_extend",     "__",      "",   PURE | TYPED, ASM_1("vpmovzx$y$z")) \
    X(X86_TRUNCATE,       "x86.truncate",        "__",      "",   PURE | TYPED, ASM_1("vpmov$y$z")) \
    X(X86_PACK,           "x86.pack",            "__",      "",   PURE | TYPED, "__asm__(\"vextracti128 $$1, %1, %0; vpackus$y$z %0, %x1, %0\" : \"=&x\"($r) : \"x\"($0));") \
    X(X86_FROM_F16,       "x86.from_f16",        "__",      "",   PURE | TYPED, ASM_1("vcvtph2ps")) \
    X(X86_TO_F16,         "x86.to_f16",          "__",      "",   PURE | TYPED, ASM_1("vcvtps2ph $$0,")) \
    X(X86_TO_I32,         "x86.to_i32",          "__",      "",   PURE | TYPED, ASM_1("vcvttp$f2dq")) \
    X(X86_LOAD_UNDER,     "x86.load_under",      "T_pT",    "",   TYPED,        "$r = $2; " ASM_UNDER_K1 "\"+v\"($r) : \"m\"(*($t *)$1), \"v\"($0) : \"k1\");") \
    X(X86_STORE_UNDER,    "x86.store_under",     "-_pT",    "",   EFFECT,       ASM_UNDER_K1 "\"+m\"(*($t *)$1) : \"v\"($2), \"v\"($0) : \"k1\");") \
    X(X86_MASKED_LOAD,    "x86.masked_load",     "TIp",     "",   TYPED,        "__asm__ volatile(\"vmaskmovps %1, %2, %0\" : \"=x\"($r) : \"m\"(*($t *)$1), \"x\"($0));") \
    X(X86_MASKED_STORE,   "x86.masked_store",    "-IpT",    "",   EFFECT,       "__asm__ volatile(\"vmaskmovps %1, %2, %0\" : \"+m\"(*($t *)$1) : \"x\"($2), \"x\"($0));") \
    X(X86_LOAD_HIGH,      "x86.load_high",       "__p",     "",   TYPED,        "__asm__(\"vinsertf128 $$1, %2, %t1, %0\" : \"=x\"($r) : \"x\"($0), \"m\"(*(typeof($0) *)$1));") \
    X(X86_REGISTER,       "x86.register",        "_",       "n",  TYPED | DECLARED | VARIABLE, "register $t $r __asm__(\"xmm$#\");") \
    X(X86_PAIRS,          "x86.pairs",           "TTT",     "",   PURE | TYPED, ASM_2("vpmaddwd")) \
    X(X86_ADD_PAIRS,      "x86.add_pairs",       "-ATT",    "",   EFFECT,       ASM_ADDING("vpdpwssd")) \
    X(X86_ADD_QUADS,      "x86.add_quads",       "-ATT",    "",   EFFECT,       ASM_ADDING("vpdpbusd")) /* unsigned bytes by signed ones */ \
    X(X86_ADD_BF16_PAIRS, "x86.add_bf16_pairs",  "-ATT",    "",   EFFECT,       ASM_ADDING("vdpbf16ps")) \
    X(AMX_CONFIGURE,      "amx.configure",       "-nn",     "",   EFFECT,       "TILE_SHAPES($0, $1);") /* rows; bytes of depth */ \
    X(AMX_RELEASE,        "amx.release",         "-",       "",   EFFECT,       "TILE_RELEASE();") \
    X(AMX_ZERO,           "amx.zero",            "-",       "n",  EFFECT,       "TILE_ZERO($#);") \
    X(AMX_LOAD,           "amx.load",            "-pl",     "n",  EFFECT,       "TILE_LOAD($#, (char *)$0, $1);") \
    X(AMX_STORE,          "amx.store",           "-pl",     "n",  EFFECT,       "TILE_STORE($#, (char *)$0, $1);") \
    X(AMX_DOT_BF16,       "amx.dot_bf16",        "-nnn",    "",   EFFECT,       "TILE_DOT(tdpbf16ps, $*);") \
    X(AMX_DOT_I8,         "amx.dot_i8",          "-nnn",    "",   EFFECT,       "TILE_DOT(tdpbssd, $*);") \
    X(AMX_DOT_U8,         "amx.dot_u8",          "-nnn",    "",   EFFECT,       "TILE_DOT(tdpbuud, $*);")

#define ASM_FMLA(lanes) "$r = $2; __asm__(\"fmla %0." lanes ", %1." lanes ", %2." lanes "\" : \"+w\"($r) : \"w\"($0), \"w\"($1));"
#define IR_ARM_INTRINSICS(X) \
    X(ARM_FMA_F32,        "arm.fma_f32",         "TTTT",    "",   PURE | TYPED, ASM_FMLA("4s")) \
    X(ARM_FMA_F64,        "arm.fma_f64",         "TTTT",    "",   PURE | TYPED, ASM_FMLA("2d"))

/* A buffer comes with an offset in bytes, and a variable with the number of an element. A bool says whether to act. */
#define IR_CUDA_INTRINSICS(X) \
    X(THREAD,             "cuda.thread",         "i",       "",   PURE | TYPED, "threadIdx.x") \
    X(FROM_LANE,          "cuda.from_lane",      "TTi",     "",   TYPED,        "__shfl_sync(~0U, $*)") \
    X(FROM_PARTNER,       "cuda.from_partner",   "TTi",     "",   TYPED,        "__shfl_xor_sync(~0U, $*)") \
    X(IN_ANY_THREAD,      "cuda.in_any_thread",  "bb",      "",   TYPED,        "__syncthreads_or($0) != 0") \
    X(ELECTED,            "cuda.elected",        "b",       "",   TYPED,        "elected()") \
    X(PLACE_IN_BANDS,     "cuda.place_in_bands", "-annn",   "",   EFFECT,       "place_in_bands<$1, $2, $3>($0);") \
    X(FIRST_PROGRAM,      "cuda.first_program",  "i",       "n",  PURE | TYPED, "launch.first[$#]") \
    X(AWAIT_KERNELS,      "cuda.await_kernels",  "-",       "",   EFFECT,       "await_earlier_kernels();") \
    X(FAIL,               "cuda.fail",           "-",       "",   EFFECT,       "*(volatile u32 *)launch.failure = $u;") \
    X(HEED,               "cuda.heed",           "-",       "",   EFFECT,       "heed_requests(pulse, launch.requests, launch.number, launch.kernel);") \
    X(HEED_SELDOM,        "cuda.heed_seldom",    "-",       "",   EFFECT,       "heed_requests_seldom(pulse, launch.requests, launch.number, launch.kernel);") \
    X(HEED_NOW,           "cuda.heed_now",       "-",       "",   EFFECT,       "stop_if_requested(launch.requests, launch.number, launch.kernel);") \
    X(QUICK_EXP2,         "cuda.quick_exp2",     "TT",      "",   PURE | TYPED, "quick_exp2($0)") \
    X(QUICK_DIVIDE,       "cuda.quick_divide",   "TTT",     "",   PURE | TYPED, "quick_divide($*)") \
    X(CORRECTED_DIVIDE,   "cuda.corrected_divide", "TTT",   "",   PURE | TYPED, "corrected_divide($*)") \
    X(DIVIDE,             "cuda.divide",         "TTT",     "",   PURE | TYPED, "divide_$t($*)") \
    X(CONVERT,            "cuda.convert",        "__",      "",   PURE | TYPED, "$c_to_$t($0)") \
    X(UNPACK,             "cuda.unpack",         "_ai",     "",   TYPED,        "unpack<$t>($*)") \
    X(PACK,               "cuda.pack",           "-ai_",    "",   EFFECT,       "pack<$t>($*);") \
    X(SHARED_BUFFER,      "cuda.shared_buffer",  "p",       "n",  TYPED | DECLARED, "u8 *const $r = shared + $#;") \
    X(SCRATCH_BUFFER,     "cuda.scratch_buffer", "p",       "n",  TYPED | DECLARED, "u8 *const $r = scratch + $#;") \
    X(READ,               "cuda.read",           "_mi",     "",   TYPED,        "*($t *)($0 + $1)") \
    X(READ_BYTE,          "cuda.read_byte",      "_miin",   "",   TYPED,        "get_byte<$3>($0 + $1, $2)") \
    X(WRITE,              "cuda.write",          "-bmi_",   "",   EFFECT,       "if ($0) *($t *)($1 + $2) = $3;") \
    X(WRITE_WORDS,        "cuda.write_words",    "-bmian",  "",   EFFECT,       "if ($0) put_words<$4>($1 + $2, $3);") \
    X(COUNT_IN,           "cuda.count_in",       "-bmi",    "",   EFFECT,       "if ($0) atomicAdd((i32 *)($1 + $2), 1);") \
    X(LOAD_IF,            "cuda.load_if",        "TpbT",    "",   TYPED,        "load_$t($*)") \
    X(STORE_IF,           "cuda.store_if",       "-pb_",    "",   EFFECT,       "store_$t($*);") \
    X(LOAD_WORDS,         "cuda.load_words",     "-pbain",  "",   EFFECT,       "load_x$4($0, $1, $2 + $3);") \
    X(STORE_WORDS,        "cuda.store_words",    "-pbain",  "",   EFFECT,       "store_x$4($0, $1, $2 + $3);") \
    X(LOAD_UNALIGNED,     "cuda.load_unaligned", "-pbain",  "",   EFFECT,       "load_unaligned<$4>($0, $1, $2 + $3);") \
    X(STORE_UNALIGNED,    "cuda.store_unaligned", "-pbain", "",   EFFECT,       "store_unaligned<$4>($0, $1, $2 + $3);") \
    X(ADD_WORDS,          "cuda.add_words",      "-pbain",  "",   EFFECT,       NULL) \
    X(ADD_HALF,           "cuda.add_half",       "T_T",     "",   EFFECT | TYPED, "atomic_add_$t(global_at<$t>($0), $1)") \
    X(ORDER_ACCESSES,     "cuda.order_accesses", "-b",      "",   EFFECT,       "if ($0) order_accesses();") \
    X(COPY_VECTOR,        "cuda.copy_vector",    "-bmipbn", "",   EFFECT,       "if ($0) copy_async($1 + $2, $3, $4);") \
    X(COPY_ELEMENT,       "cuda.copy_element",   "-bmipbn", "",   EFFECT,       "if ($0) copy_element<$5>($1 + $2, $3, $4);") \
    X(COMMIT_COPIES,      "cuda.commit_copies",  "-",       "",   EFFECT,       "commit_copies();") \
    X(AWAIT_COPIES,       "cuda.await_copies",   "-",       "n",  EFFECT,       "await_copies<$#>();") \
    X(MAP_STRIDE,         "cuda.map_stride",     "l",       "n",  TYPED,        "maps.strides[$#]") \
    X(COPY_TILE,          "cuda.copy_tile",      "-miimi",  "n",  EFFECT,       "copy_tile($0 + $1, maps.maps[$#], $2, $3 + 8 * $4);") \
    X(MAKE_ARRIVAL,       "cuda.make_arrival",   "-mi",     "",   EFFECT,       "make_arrival($0 + 8 * $1);") \
    X(ANNOUNCE_BYTES,     "cuda.announce_bytes", "-mii",    "",   EFFECT,       "announce_bytes($0 + 8 * $1, $2);") \
    X(AWAIT_ARRIVAL,      "cuda.await_arrival",  "-mii",    "",   EFFECT,       "await_arrival($0 + 8 * $1, $2);") \
    X(FENCE_FOR_COPIES,   "cuda.fence_for_copies", "-",     "",   EFFECT,       "fence_for_bulk_copies();") \
    X(FENCE_FOR_WGMMA,    "cuda.fence_for_wgmma", "-",      "",   EFFECT,       "fence_for_wgmma();") \
    X(LOAD_MATRICES,      "cuda.load_matrices",  "-mian",   "",   EFFECT,       "load_matrices_x$3($0 + $1, $2);") \
    X(LOAD_TRANSPOSED,    "cuda.load_transposed", "-mian",  "",   EFFECT,       "load_transposed_matrices_x$3($0 + $1, $2);") \
    X(DESCRIBE_PANELS,    "cuda.describe_panels", "qmiinn", "",   TYPED,        "describe_panels<$3>($0 + $1, $4, $2)") \
    /* The sums, at their upper and lower row; the columns; the right factor; the left, in registers with its rows too. */ \
    X(MMA,                "cuda.mma",            "-aiinaaii", "dn", EFFECT,     NULL) \
    X(WGMMA,              "cuda.wgmma",          "-aiinqq", "dn", EFFECT,       NULL) /* a bit for each side that is transposed */ \
    X(WGMMA_OF_REGISTERS, "cuda.wgmma_of_registers", "-aiinqaii", "dn", EFFECT, NULL) \
    X(BEGIN_WGMMA,        "cuda.begin_wgmma",    "-",       "",   EFFECT,       "begin_wgmma();") \
    X(COMMIT_WGMMA,       "cuda.commit_wgmma",   "-",       "",   EFFECT,       "commit_wgmma();") \
    X(AWAIT_WGMMA,        "cuda.await_wgmma",    "-",       "n",  EFFECT,       "await_wgmma<$#>();") \
    X(PIN,                "cuda.pin",            "-ai",     "",   EFFECT,       "pin($0[$1]);")
// clang-format on
