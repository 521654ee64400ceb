/* Turns arguments into slots for the kernel, and into the key of their specialisation. */
#include "binding/launcher/launcher.h"
#include "compiler/ir/numbers.h"

#include <math.h>

typedef enum { TAG_NONE, TAG_BOOL, TAG_INT, TAG_FLOAT, TAG_OBJECT, TAG_TUPLE, TAG_TENSOR, TAG_SCALAR, TAG_ONE } Tag;
enum { MAX_DEPTH = 32, SEEN_ADDRESSES = 251 };

void encoding_start(Encoding *encoding, PyObject *identities) {
    memset(encoding, 0, offsetof(Encoding, slots));
    encoding->identities = identities;
}

PyObject *look_up(PyObject *memo, PyObject *key) {
    PyObject *found = PyDict_GetItemWithError(memo, key);
    if (found || PyErr_Occurred()) return found;
    found = PyObject_GetItem(memo, key);
    Py_XDECREF(found); /* the dictionary has kept it */
    return found;
}

static int too_many(void) {
    PyErr_Format(PyExc_ValueError, "a kernel takes at most %d values, in tuples at most %d deep", MAX_SLOTS, MAX_DEPTH);
    return -1;
}

int encode_word(Encoding *encoding, uint64_t word) {
    if (encoding->key_count == MAX_KEY_WORDS) return too_many();
    encoding->key[encoding->key_count++] = word;
    return 0;
}

static int encode_tag(Encoding *encoding, Tag tag, uint64_t detail) { return encode_word(encoding, detail << 8 | tag); }

static int encode_identity(Encoding *encoding, PyObject *object) {
    PyObject *number = PyDict_GetItemWithError(encoding->identities, object);
    if (number) return encode_tag(encoding, TAG_OBJECT, PyLong_AsSsize_t(number));
    if (PyErr_Occurred() || !(number = PyLong_FromSsize_t(PyDict_GET_SIZE(encoding->identities)))) return -1;
    PyObject *kept = PyDict_SetDefault(encoding->identities, object, number);
    Py_DECREF(number);
    return kept ? encode_tag(encoding, TAG_OBJECT, PyLong_AsSsize_t(kept)) : -1;
}

static int described(PyObject **description, PyObject *made) { return (*description = made) ? 0 : -1; }

static int constant_key(Encoding *encoding, PyObject *object) {
    if (object == Py_None) return encode_tag(encoding, TAG_NONE, 0);
    if (PyBool_Check(object)) return encode_tag(encoding, TAG_BOOL, object == Py_True);
    if (PyLong_CheckExact(object)) {
        int overflow;
        long long integer = PyLong_AsLongLongAndOverflow(object, &overflow);
        if (!overflow) return encode_tag(encoding, TAG_INT, 0) < 0 ? -1 : encode_word(encoding, integer);
    } else if (PyFloat_Check(object)) {
        uint64_t bits = float_to_bits(LL_F64, PyFloat_AS_DOUBLE(object));
        return encode_tag(encoding, TAG_FLOAT, 0) < 0 ? -1 : encode_word(encoding, bits);
    }
    return encode_identity(encoding, (PyObject *)Py_TYPE(object)) < 0 ? -1 : encode_identity(encoding, object);
}

static int encode_constant(Encoding *encoding, PyObject *object, PyObject **description) {
    if (constant_key(encoding, object) < 0) return -1;
    return description ? described(description, Py_BuildValue("iO", KIND_CONSTANT, object)) : 0;
}

static int add_slot(Encoding *encoding, uint64_t bits, bool is_aligned) {
    if (encoding->slot_count == MAX_SLOTS) return too_many();
    int slot = encoding->slot_count++;
    encoding->slots[slot] = bits;
    encoding->aligned[slot / 64] |= (uint64_t)is_aligned << slot % 64;
    return 0;
}

static bool counts_as_aligned(uint64_t bits, Parameter parameter) {
    return bits % 16 == 0 && !(parameter.flags & (ANY_VALUE | ANY_ALIGNMENT));
}

static int integer_bits(PyObject *object, ll_dtype *dtype, uint64_t *bits) {
    int overflow;
    long long integer = PyLong_AsLongLongAndOverflow(object, &overflow);
    *bits = overflow ? PyLong_AsUnsignedLongLong(object) : (uint64_t)integer;
    *dtype = PyBool_Check(object) ? LL_BOOL : overflow ? LL_U64 : integer == (int32_t)integer ? LL_I32 : LL_I64;
    if (!overflow || !PyErr_Occurred()) return 0;
    PyErr_Clear();
    PyErr_Format(PyExc_OverflowError, "the kernel argument %S does not fit in 64 bits", object);
    return -1;
}

static int refuse_misfit(PyObject *object, ll_dtype dtype) {
    PyErr_Format(PyExc_OverflowError, "the kernel argument %S does not fit %s, with which its parameter is annotated",
                 object, ll_dtype_name(dtype));
    return -1;
}

static bool fits_integer(ll_dtype dtype, ll_dtype natural, uint64_t bits) {
    if (natural == LL_U64) return dtype == LL_U64;
    return (uint64_t)wrap_integer(dtype, bits) == bits && (ll_dtype_is_signed(dtype) || (int64_t)bits >= 0);
}

static int encode_scalar(Encoding *encoding, PyObject *object, Parameter parameter, PyObject **description) {
    bool is_annotated = parameter.dtype >= 0;
    ll_dtype dtype = is_annotated ? (ll_dtype)parameter.dtype : LL_F32;
    uint64_t bits;
    bool is_one = false, is_aligned = false;
    if (PyFloat_Check(object) || (is_annotated && ll_dtype_is_float(dtype))) {
        if (!ll_dtype_is_float(dtype)) {
            PyErr_Format(PyExc_TypeError, "a parameter that is annotated as an integer got %R", object);
            return -1;
        }
        double real = PyFloat_AsDouble(object);
        if (real == -1 && PyErr_Occurred()) return -1;
        bits = float_to_bits(dtype, real);
        /* Programs pass a huge float where they mean an infinity, but never an integer. */
        if (PyLong_Check(object) && !isfinite(float_from_bits(dtype, (int64_t)bits)))
            return refuse_misfit(object, dtype);
    } else {
        ll_dtype natural;
        if (integer_bits(object, &natural, &bits) < 0) return -1;
        dtype = is_annotated ? dtype : natural;
        if (dtype == LL_BOOL) bits = bits != 0;
        if (is_annotated && dtype != LL_BOOL && !fits_integer(dtype, natural, bits))
            return refuse_misfit(object, dtype);
        is_one = bits == 1 && dtype != LL_BOOL && !(parameter.flags & ANY_VALUE);
        is_aligned = dtype != LL_BOOL && counts_as_aligned(bits, parameter);
    }
    if (add_slot(encoding, bits, is_aligned) < 0 || encode_tag(encoding, is_one ? TAG_ONE : TAG_SCALAR, dtype) < 0)
        return -1;
    return description ? described(description, Py_BuildValue("iiii", KIND_SCALAR, dtype, is_aligned, is_one)) : 0;
}

/* The last answer of one of the hooks' dictionaries. Most tensors of a launch are like the one before. */
typedef struct {
    PyObject *key, *answer;
    Py_hash_t hash;
} Recent;

static PyObject *look_up_again(Recent *recent, PyObject *memo, PyObject *key) {
    if (key == recent->key) return recent->answer;
    /* Each torch.device is a new object and slow to compare, but its hash tells its type and index. */
    bool is_device = Py_IS_TYPE(key, recent->key ? Py_TYPE(recent->key) : NULL) && recent->hash != -1;
    if (is_device && PyObject_Hash(key) == recent->hash) return recent->answer;
    PyObject *answer = look_up(memo, key), *stale = recent->key;
    if (!answer) return NULL;
    *recent = (Recent){Py_NewRef(key), answer, strcmp(Py_TYPE(key)->tp_name, "torch.device") ? -1 : PyObject_Hash(key)};
    Py_XDECREF(stale);
    return answer;
}

/* An attribute that C defines for a type, while that type stays as it was. */
typedef struct {
    unsigned type_version;
    const PyGetSetDef *definition; /* null if the attribute is of another kind */
} Getter;

static PyObject *get_attribute(Getter *getter, PyObject *object, PyObject *name) {
    PyTypeObject *type = Py_TYPE(object);
    if (type->tp_version_tag != getter->type_version) {
        PyObject *found = type->tp_getattro == PyObject_GenericGetAttr ? _PyType_Lookup(type, name) : NULL;
        bool is_getter = found && Py_IS_TYPE(found, &PyGetSetDescr_Type) && PyType_IsSubtype(type, PyDescr_TYPE(found));
        *getter = (Getter){type->tp_version_tag, is_getter ? ((PyGetSetDescrObject *)found)->d_getset : NULL};
    }
    const PyGetSetDef *definition = getter->type_version ? getter->definition : NULL;
    return definition && definition->get ? definition->get(object, definition->closure)
                                         : PyObject_GetAttr(object, name);
}

typedef struct {
    Getter getter;
    Recent recent;
} Attribute;

static PyObject *look_up_attribute(Attribute *known, PyObject *memo, PyObject *object, PyObject *name) {
    PyObject *attribute = get_attribute(&known->getter, object, name);
    PyObject *found = attribute ? look_up_again(&known->recent, memo, attribute) : NULL;
    Py_XDECREF(attribute);
    return found;
}

static int note_null_address(Encoding *encoding, PyObject *tensor, PyObject *place) {
    encoding->empty_place = place;
    PyObject *count = PyObject_CallMethodNoArgs(tensor, names.numel);
    int has_elements = count ? PyObject_IsTrue(count) : -1;
    Py_XDECREF(count);
    encoding->may_lack_memory |= has_elements > 0;
    return has_elements < 0 ? -1 : 0;
}

/* A view of a storage that has no memory gives its offset for an address. Real memory this low is rare, except on the
 * heap of a Python that is not position-independent. */
static const uint64_t lowest_trusted_address = UINT64_C(1) << 40;

static int note_low_address(Encoding *encoding, PyObject *tensor, uint64_t address) {
    static uint64_t seen_to_be_real[SEEN_ADDRESSES]; /* so that launches on such a heap seldom have to ask */
    uint64_t *seen = &seen_to_be_real[address / 64 % SEEN_ADDRESSES];
    if (*seen == address) return 0;
    PyObject *given = PyObject_CallMethodNoArgs(tensor, names.storage_offset);
    uint64_t offset = given ? PyLong_AsUnsignedLongLong(given) : 0;
    Py_XDECREF(given);
    if (PyErr_Occurred()) return -1;
    if (offset && address % offset == 0 && address / offset <= sizeof(uint64_t))
        encoding->may_lack_memory = true;
    else
        *seen = address;
    return 0;
}

static int encode_tensor(Encoding *encoding, PyObject *tensor, Parameter parameter, PyObject **description) {
    static Attribute known_device, known_dtype;
    PyObject *place = look_up_attribute(&known_device, hooks.places, tensor, names.device);
    PyObject *dtype = place ? look_up_attribute(&known_dtype, hooks.dtypes, tensor, names.dtype) : NULL;
    PyObject *number = dtype ? PyObject_CallMethodNoArgs(tensor, names.data_ptr) : NULL;
    if (!number) return -1;
    uint64_t address = PyLong_AsUnsignedLong(number);
    Py_DECREF(number);
    if (address == UINT64_MAX && PyErr_Occurred()) return -1;
    if (!address) {
        if (note_null_address(encoding, tensor, place) < 0) return -1;
    } else if (!encoding->place) {
        encoding->place = place;
    } else if (encoding->place != place) {
        encoding->has_several_places = true;
    }
    if (address && address < lowest_trusted_address && note_low_address(encoding, tensor, address) < 0) return -1;
    if (outgrows_storage && outgrows_storage(tensor)) encoding->may_lack_memory = true;
    bool is_aligned = counts_as_aligned(address, parameter);
    if (add_slot(encoding, address, is_aligned) < 0 || encode_tag(encoding, TAG_TENSOR, PyLong_AsLong(dtype)) < 0)
        return -1;
    return description ? described(description, Py_BuildValue("iOi", KIND_TENSOR, dtype, is_aligned)) : 0;
}

static int encode_tuple(Encoding *encoding, PyObject *tuple, Parameter parameter, PyObject **description) {
    Py_ssize_t count = PyTuple_GET_SIZE(tuple);
    if (encode_tag(encoding, TAG_TUPLE, count) < 0) return -1;
    if (!PyTuple_CheckExact(tuple) && encode_identity(encoding, (PyObject *)Py_TYPE(tuple)) < 0) return -1;
    PyObject *items = NULL;
    if (description) {
        items = PyTuple_New(count);
        if (!items || described(description, Py_BuildValue("iON", KIND_TUPLE, Py_TYPE(tuple), items)) < 0) return -1;
    }
    for (Py_ssize_t index = 0; index < count; index++)
        if (encode(encoding, PyTuple_GET_ITEM(tuple, index), parameter,
                   items ? &PySequence_Fast_ITEMS(items)[index] : NULL) < 0)
            return -1;
    return 0;
}

/* Takes over the reference to `stand_in`. */
static int encode_stand_in(Encoding *encoding, PyObject *stand_in, Parameter parameter, PyObject **description) {
    if (!stand_in) return -1;
    if (!encoding->kept) encoding->kept = PyList_New(0);
    int status = encoding->kept ? PyList_Append(encoding->kept, stand_in) : -1;
    if (status == 0) status = encode(encoding, stand_in, parameter, description);
    Py_DECREF(stand_in);
    return status;
}

static int encode_other(Encoding *encoding, PyObject *object, Parameter parameter, PyObject **description) {
    if (PyTuple_Check(object)) return encode_tuple(encoding, object, parameter, description);
    bool is_constexpr = parameter.flags & IS_CONSTEXPR;
    static Recent recent_kind;
    PyObject *found = look_up_again(&recent_kind, hooks.kinds, (PyObject *)Py_TYPE(object));
    if (!found) return -1;
    long kind = PyLong_AsLong(found);
    if (kind == KIND_TENSOR && !is_constexpr) return encode_tensor(encoding, object, parameter, description);
    if (kind == KIND_CONSTANT) return encode_constant(encoding, object, description);
    if (kind == KIND_WRAPPED)
        return encode_stand_in(encoding, PyObject_GetAttr(object, names.value), (Parameter){IS_CONSTEXPR}, description);
    PyObject *adapted = PyObject_CallFunctionObjArgs(hooks.adapt, object, is_constexpr ? Py_True : Py_False, NULL);
    if (adapted != object) return encode_stand_in(encoding, adapted, parameter, description);
    Py_DECREF(adapted);
    return encode_constant(encoding, object, description);
}

int encode(Encoding *encoding, PyObject *object, Parameter parameter, PyObject **description) {
    if (object == Py_None) return encode_constant(encoding, object, description);
    if (PyLong_Check(object) || PyFloat_CheckExact(object))
        return parameter.flags & IS_CONSTEXPR ? encode_constant(encoding, object, description)
                                              : encode_scalar(encoding, object, parameter, description);
    if (encoding->depth == MAX_DEPTH) return too_many();
    encoding->depth++;
    int status = encode_other(encoding, object, parameter, description);
    encoding->depth--;
    return status;
}
