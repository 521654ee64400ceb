// Small copies and sums of a graph on the CPU, as loops that are laid out once. PyTorch's kernels lay theirs out at
// every call, which between two products, with cold caches, takes several times as long as the work.
#include "graph.h"

#include <ATen/ExpandUtils.h>

#include <bit>
#include <cstring>

namespace lowland {
namespace {

constexpr int64_t MOST_LOOP_ELEMENTS = 1 << 15; // above this PyTorch's kernels use threads

using Row = void(char *out, const char *left, const char *right, int64_t length);

// Over an output and two inputs whose last axes are dense.
struct Loop {
    Row *row;
    int64_t length;
    std::vector<std::array<char *, 3>> starts;

    void operator()() const {
        for (const auto &[out, left, right] : starts) row(out, left, right, length);
    }
};

template <size_t BYTES> void copy_row(char *out, const char *source, const char *, int64_t length) {
    std::memmove(out, source, length * BYTES);
}

float widened(float value) { return value; }
float widened(uint16_t bfloat) { return std::bit_cast<float>(uint32_t{bfloat} << 16); }
void store_rounded(float &out, float value) { out = value; }
void store_rounded(uint16_t &bfloat, float value) {
    auto bits = std::bit_cast<uint32_t>(value);
    bfloat = (value == value ? bits + 0x7FFF + (bits >> 16 & 1) : 0x7FC00000) >> 16;
}

// In runs of a fixed length, which compilers vectorise at any level of optimisation.
template <class T, char OPERATION>
[[gnu::always_inline]] inline void compute_run(T *__restrict out, const T *left, const T *right, int length) {
    for (int at = 0; at < length; at++) {
        float a = widened(left[at]), b = widened(right[at]);
        store_rounded(out[at], OPERATION == '+' ? a + b : OPERATION == '-' ? a - b : OPERATION == '*' ? a * b : -a);
    }
}

template <class T, char OPERATION>
#if defined(__x86_64__) && !defined(__clang__)
[[gnu::target_clones("avx2", "default")]]
#endif
void compute_row(char *out, const char *left, const char *right, int64_t length) {
    constexpr int RUN = 16;
    auto *results = reinterpret_cast<T *>(out);
    const auto *a = reinterpret_cast<const T *>(left), *b = reinterpret_cast<const T *>(right);
    int64_t at = 0;
    for (; at + RUN <= length; at += RUN) compute_run<T, OPERATION>(results + at, a + at, b + at, RUN);
    compute_run<T, OPERATION>(results + at, a + at, b + at, int(length - at));
}

template <char OPERATION> Row *row_for(c10::ScalarType dtype) {
    if (dtype == c10::kFloat) return compute_row<float, OPERATION>;
    return dtype == c10::kBFloat16 ? compute_row<uint16_t, OPERATION> : nullptr;
}

Row *copy_row_for(size_t bytes) {
    return bytes == 1   ? copy_row<1>
           : bytes == 2 ? copy_row<2>
           : bytes == 4 ? copy_row<4>
           : bytes == 8 ? copy_row<8>
                        : nullptr;
}

std::optional<Loop> loop_of(Row *row, const at::Tensor &out, const at::Tensor &left, const at::Tensor &right) {
    auto suits = [&](const at::Tensor &input) {
        return input.dtype() == out.dtype() && !input.is_neg() && !input.is_conj() && !input._is_zerotensor() &&
               !input.is_alias_of(out) && at::is_expandable_to(input.sizes(), out.sizes());
    };
    if (!row || !suits(left) || !suits(right) || out.is_neg() || out.is_conj() || out.numel() > MOST_LOOP_ELEMENTS)
        return std::nullopt;
    std::array tensors{out, left.expand(out.sizes()), right.expand(out.sizes())};
    Loop loop{row, 1, {{}}};
    for (size_t index = 0; index < 3; index++)
        loop.starts[0][index] = static_cast<char *>(const_cast<void *>(tensors[index].const_data_ptr()));
    for (int64_t axis = out.dim() - 1; axis >= 0; axis--) {
        auto continues = [&](const at::Tensor &tensor) { return tensor.stride(axis) == loop.length; };
        if (out.size(axis) == 1 ||
            (loop.starts.size() == 1 && std::all_of(tensors.begin(), tensors.end(), continues))) {
            loop.length *= out.size(axis);
            continue;
        }
        if (loop.length < 8 || out.stride(axis) == 0 || out.size(axis) == 0) return std::nullopt;
        for (size_t count = loop.starts.size(), next = 0; next < count * (out.size(axis) - 1); next++) {
            auto start = loop.starts[next];
            for (size_t index = 0; index < 3; index++) start[index] += tensors[index].stride(axis) * out.itemsize();
            loop.starts.push_back(start);
        }
    }
    return loop;
}

std::optional<Loop> copy_loop(const at::Tensor &out, const at::Tensor &source) {
    return loop_of(copy_row_for(out.itemsize()), out, source, source);
}

std::function<void()> joining_loops(const at::Tensor &out, c10::ArrayRef<c10::IValue> parts, int64_t axis) {
    std::vector<Loop> loops;
    for (int64_t first = 0; const c10::IValue &each : parts) {
        const at::Tensor &part = each.toTensor();
        if (part.dim() != out.dim()) return nullptr;
        auto loop = copy_loop(out.narrow(axis, std::exchange(first, first + part.size(axis)), part.size(axis)), part);
        if (!loop) return nullptr;
        loops.push_back(std::move(*loop));
    }
    return [loops = std::move(loops)] {
        for (const Loop &loop : loops) loop();
    };
}

} // namespace

std::function<void()> as_loop(std::string_view name, c10::ArrayRef<c10::IValue> arguments, const at::Tensor &out) {
    if (backing.gpu || arguments.empty() || !out.defined() || out.numel() == 0) return nullptr;
    if (name == "aten::cat" && arguments[1].isInt())
        return joining_loops(out, arguments[0].toListRef(), arguments[1].toInt());
    if (!arguments[0].isTensor()) return nullptr;
    const at::Tensor &left = arguments[0].toTensor();
    std::optional<Loop> loop;
    if (name == "aten::clone" || name == "aten::_to_copy") {
        loop = copy_loop(out, left);
    } else if (name == "aten::neg") {
        loop = loop_of(row_for<'n'>(out.scalar_type()), out, left, left);
    } else if (arguments.size() > 1 && arguments[1].isTensor()) {
        const at::Tensor &right = arguments[1].toTensor();
        bool is_unscaled = arguments.size() == 3 && arguments[2].isScalar() && arguments[2].toScalar().equal(1);
        if (name == "aten::copy_") loop = copy_loop(out, right);
        if (name == "aten::mul") loop = loop_of(row_for<'*'>(out.scalar_type()), out, left, right);
        if (name == "aten::add" && is_unscaled) loop = loop_of(row_for<'+'>(out.scalar_type()), out, left, right);
        if (name == "aten::sub" && is_unscaled) loop = loop_of(row_for<'-'>(out.scalar_type()), out, left, right);
    }
    return loop ? std::function<void()>(std::move(*loop)) : nullptr;
}

} // namespace lowland
