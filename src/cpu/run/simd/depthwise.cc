#include "cpu/run/simd/depthwise.h"

#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/run/simd/depthwise.cc"
#include "cpu/run/simd/dispatch.h"

#include <hwy/foreach_target.h>

#include "cpu/run/simd/finish-inl.h"

HWY_BEFORE_NAMESPACE();
namespace snugrt::cpu::HWY_NAMESPACE {
namespace {

constexpr int kPixels = kDepthwisePixels;

using HWY_NAMESPACE::load;

template <typename D>
HWY_INLINE hn::Vec<D> load(const std::uint8_t* from, D d) {
  return hn::ConvertTo(d, hn::PromoteTo(hn::RebindToSigned<D>(), hn::LoadU(hn::Rebind<std::uint8_t, D>(), from)));
}

/// The pixels from `first` on. Bit i of a part's mask says that its input i lies inside the image.
template <typename T, int Taps, int Stride, bool Masked, typename D>
HWY_NOINLINE void convolve_group(D d, const DepthwiseLine& line, int64_t first, const Finish& shared) {
  constexpr int64_t kLanes = hn::MaxLanes(D());
  const Finish finish = shared;
  const int64_t step = line.slide.input_step * line.pixel_stride;
  const int64_t start = first * line.axis.stride;
  for (int64_t next = 0; next < line.channels; next += kLanes) {
    // The last vector overlaps the one before it.
    const int64_t channel = std::min(next, line.channels - kLanes);
    if (next * sizeof(T) % kCacheLine == 0) {
      for (const int64_t upcoming : line.upcoming) {
        const T* input = reinterpret_cast<const T*>(line.input) + (upcoming + start * line.pixel_stride + channel);
        for (int i = 0; i < kPixels * Stride; ++i) __builtin_prefetch(input + i * step, 0, 2);
      }
      for (int i = 0; i < kPixels; ++i) fetch_to_write(finish.out.data + (kPixels + i) * finish.out.stride + channel);
    }
    hn::Vec<D> totals[kPixels][1];
    for_each_vector(totals, [d](hn::Vec<D>& total, int, int) SNUGRT_INLINE_LAMBDA { total = hn::Zero(d); });
    const std::uint32_t* mask = line.masks;
    for (const WindowPart& part : line.parts) {
      const std::uint32_t inside = Masked ? *mask++ : ~0U;
      hn::Vec<D> weights[Taps];
#pragma GCC unroll 8
      for (int tap = 0; tap < Taps; ++tap) weights[tap] = load(part.weights + tap * line.weight_stride + channel, d);
      const T* input =
          reinterpret_cast<const T*>(line.input) + (part.line + (start + part.position) * line.pixel_stride + channel);
#pragma GCC unroll 32
      for (int i = 0; i < (kPixels - 1) * Stride + Taps; ++i, input += step) {
        // Hides the pointer's history, or the compiler keeps one for each input and runs out of registers.
        asm("" : "+r"(input));
        if (HWY_UNLIKELY((inside >> i & 1) == 0)) continue;
        const hn::Vec<D> value = load(input, d);
#pragma GCC unroll 8
        for (int tap = 0; tap < Taps; ++tap) {
          const int pixel = (i - tap) / Stride;
          if (i < tap || (i - tap) % Stride != 0 || pixel >= kPixels) continue;
          totals[pixel][0] = hn::MulAdd(value, weights[tap], totals[pixel][0]);
        }
      }
    }
    if (line.only_sums) {
      for_each_vector(totals, [&](hn::Vec<D>& total, int row, int) SNUGRT_INLINE_LAMBDA {
        hn::StoreU(total, d, finish.out.data + row * finish.out.stride + channel);
      });
    } else {
      finish_vectors(totals, finish, 0, channel);
    }
  }
}

/// False if every input is inside the image and needed.
bool set_masks(const DepthwiseLine& line, int64_t first, int64_t count) {
  const Interval needed{0, (count - 1) * line.slide.stride + line.slide.taps};
  const int64_t step = line.slide.input_step;
  const int64_t start = first * line.axis.stride;
  const int64_t last =
      (first + (count - 1) * line.slide.output_step) * line.axis.stride + (line.axis.taps - 1) * line.axis.dilation;
  if (count == kPixels && start >= line.axis.pad && last - line.axis.pad < line.axis.input) return false;
  for (std::size_t i = 0; i < line.parts.size(); ++i) {
    if (i > 0 && line.parts[i].position == line.parts[i - 1].position) {
      line.masks[i] = line.masks[i - 1];
      continue;
    }
    const int64_t position = start + line.parts[i].position;
    const Interval inside =
        needed.where_non_negative(position, step).where_non_negative(line.axis.input - 1 - position, -step);
    line.masks[i] = (1U << inside.end) - (1U << inside.begin);
  }
  return true;
}

template <typename T, int Taps, int Stride, typename D = Floats>
void convolve(const DepthwiseLine& line, Interval pixels, const Finish& finish) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const int64_t phases = line.slide.output_step;
  float spare[kPixels * kMaxDepthwiseChannels];
  const Finish aside{.low = -kInfinity, .high = kInfinity, .out = {spare, line.channels}};
  for (int64_t block = pixels.begin; block < pixels.end; block += kPixels * phases) {
    for (int64_t first = block; first < std::min(block + phases, pixels.end); ++first) {
      const int64_t count =
          std::min<int64_t>(kPixels, phases == 1 ? pixels.end - first : ceil_div(pixels.end - first, phases));
      Finish own = finish.from(first - pixels.begin, 0);
      for (int64_t* stride : {&own.addends[0].stride, &own.addends[1].stride, &own.out.stride}) *stride *= phases;
      const bool whole = line.only_sums || (count == kPixels && line.channels % hn::MaxLanes(D()) == 0);
      const auto group = set_masks(line, first, count) ? convolve_group<T, Taps, Stride, true, D>
                                                       : convolve_group<T, Taps, Stride, false, D>;
      group(D(), line, first, whole ? own : aside);
      if (!whole) cpu::finish_sums(aside.out, {count, line.channels}, own);
    }
  }
}

template <typename T>
void convolve_any_slide(const DepthwiseLine& line, Interval pixels, const Finish& finish) {
  if constexpr (std::is_arithmetic_v<T>) {
    const bool skips = line.slide.stride == 2;
    switch (line.slide.taps) {
      case 3: return (skips ? convolve<T, 3, 2> : convolve<T, 3, 1>)(line, pixels, finish);
      case 5: return (skips ? convolve<T, 5, 2> : convolve<T, 5, 1>)(line, pixels, finish);
      case 7: return convolve<T, 7, 1>(line, pixels, finish);
      default: break;
    }
  }
  if (line.channels >= kWidth) return convolve<T, 1, 1>(line, pixels, finish);
  convolve<T, 1, 1, hn::CappedTag<float, 1>>(line, pixels, finish);
}

void convolve_depthwise(const DepthwiseLine& line, Interval pixels, const Finish& finish) {
  if (line.type == DType::U8) return convolve_any_slide<std::uint8_t>(line, pixels, finish);
  with_float_type(line.type, [&]<typename T>(T) HWY_ATTR { convolve_any_slide<T>(line, pixels, finish); });
}

}  // namespace
}  // namespace snugrt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snugrt::cpu {

Slide choose_slide(const WindowAxis<int64_t>& axis, DType type, int64_t channels) {
  constexpr int64_t kMaxPhases = 4;
  const bool dense =
      axis.stride == 1 && axis.dilation <= kMaxPhases && (axis.taps == 3 || axis.taps == 5 || axis.taps == 7);
  const bool skips = axis.stride == 2 && axis.dilation == 1 && (axis.taps == 3 || axis.taps == 5);
  if ((type != DType::F32 && type != DType::U8) || channels < kChunk || (!dense && !skips))
    return {.input_step = axis.stride};
  return {static_cast<int>(axis.taps), static_cast<int>(axis.stride), axis.dilation, axis.dilation};
}

void convolve_depthwise(const DepthwiseLine& line, Interval pixels, const Finish& finish) {
  SNUGRT_DISPATCH(convolve_depthwise)(line, pixels, finish);
}

}  // namespace snugrt::cpu
#endif
