#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "ops/map.h"

// Fourier transforms and their companions. A signal's last axis has extent 1 if it is real, and 2 if it is complex.
namespace snugrt::ops {

/// The signal is first cut or zero-padded to `length`. `one_sided` keeps the first length / 2 + 1 frequencies or, for
/// an inverse, takes only those and gives a real signal.
Value fourier_transform(Value x, std::int64_t axis, std::optional<Expr> length, bool inverse, bool one_sided);

/// x[B, samples, 1 or 2] gives [B, frames, frequencies, 2]. The window may be absent.
Value short_time_fourier_transform(Value x, const Expr& hop, const Expr& frame_length, Value window, bool one_sided);

/// a[0] - a[1] cos(t) + a[2] cos(2t), as t makes one turn.
Value cosine_window(GraphBuilder& graph, DType dtype, const Expr& size, bool periodic, const std::array<double, 3>& a);

/// Triangular filters, evenly spaced in mels: [length / 2 + 1, bands]. The three rates are scalars, in hertz.
Value mel_filters(DType dtype, const Expr& bands, const Expr& length, Value sample_rate, Value lowest, Value highest);

}  // namespace snugrt::ops
