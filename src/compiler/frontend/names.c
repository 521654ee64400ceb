/* Types in messages, spelled as Triton spells them. */
#include "compiler/frontend/builder.h"

const char *dtype_text(ll_dtype dtype) {
    static const char *const names[LL_DTYPE_COUNT] = {
        [LL_BOOL] = "int1",  [LL_I8] = "int8",        [LL_I16] = "int16",    [LL_I32] = "int32",
        [LL_I64] = "int64",  [LL_U8] = "uint8",       [LL_U16] = "uint16",   [LL_U32] = "uint32",
        [LL_U64] = "uint64", [LL_F16] = "fp16",       [LL_BF16] = "bf16",    [LL_F32] = "fp32",
        [LL_F64] = "fp64",   [LL_F8E4M3] = "fp8e4nv", [LL_F8E5M2] = "fp8e5", [LL_F8E4M3B15] = "fp8e4b15"};
    return names[dtype];
}

const char *element_text(Builder *builder, const Type *type) {
    const char *text = dtype_text(type->dtype);
    for (int depth = 0; depth < type->pointer_depth; depth++)
        text = arena_printf(&builder->context.arena, "pointer<%s>", text);
    return text;
}

const char *shape_text(Builder *builder, const Type *type) {
    Text text = {.arena = &builder->context.arena};
    for (int axis = 0; axis < type->rank; axis++) text_printf(&text, axis ? ", %d" : "%d", type->shape[axis]);
    return arena_printf(text.arena, "[%s]", text_string(&text));
}

const char *value_text(Builder *builder, Value value) {
    const Type *type = type_of(builder, value);
    return arena_printf(&builder->context.arena, "%s%s", element_text(builder, type),
                        type->rank ? shape_text(builder, type) : "");
}
