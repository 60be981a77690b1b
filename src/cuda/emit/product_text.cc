// Problems and tactics as text, for the cache and for bench/kernels.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "cuda/emit/product_tactic.h"

namespace snugrt::cuda {
namespace {

constexpr std::array<std::pair<std::string_view, int Tactic::*>, 20> kFields{{
    {"wgmma", &Tactic::wgmma},     {"thin", &Tactic::thin},
    {"m", &Tactic::tile_m},        {"n", &Tactic::tile_n},
    {"k", &Tactic::tile_k},        {"stages", &Tactic::stages},
    {"split", &Tactic::split},     {"wm", &Tactic::warps_m},
    {"wn", &Tactic::warps_n},      {"residents", &Tactic::residents},
    {"batch", &Tactic::run_batch}, {"cm", &Tactic::cluster_m},
    {"cn", &Tactic::cluster_n},    {"epilogue", &Tactic::epilogue_warps},
    {"loaders", &Tactic::loaders}, {"persistent", &Tactic::persistent},
    {"overlay", &Tactic::overlay}, {"half", &Tactic::half_staging},
    {"patches", &Tactic::patches}, {"taps", &Tactic::stage_taps},
}};

}  // namespace

std::string to_string(const ProductProblem& problem) {
  const auto access = [](const OperandAccess& operand) {
    return fmt::format("{}{}{}", operand.along_k ? "k" : "t", operand.vector, operand.early ? "e" : "");
  };
  const auto axis = [](const PatchAxis& patch) {
    return fmt::format("{}+{}x{}", patch.output, patch.halo, patch.taps);
  };
  return fmt::format(
      "type={},g={},m={},n={},k={},taps={},rank={},patch={}/{},a={},b={},flags={:d}{:d}{:d}{:d}{:d},"
      "epilogue={}/{}/{}/{}/{}",
      static_cast<int>(problem.type), problem.groups, problem.m, problem.n, problem.k, problem.taps, problem.rank,
      axis(problem.patch[0]), axis(problem.patch[1]), access(problem.a), access(problem.b), problem.fits_tma,
      problem.fits_thin, problem.exact_depth, problem.half_result, problem.alone, problem.run, problem.loaded_bytes,
      problem.stored_bytes, problem.column_bytes, problem.epilogue_effort);
}

std::string to_string(const Tactic& tactic) {
  std::string text;
  for (const auto& [name, field] : kFields) {
    if (tactic.*field != Tactic{}.*field) text += fmt::format("{}{}={}", text.empty() ? "" : ",", name, tactic.*field);
  }
  return text;
}

std::optional<Tactic> parse_tactic(std::string_view text) {
  Tactic tactic;
  for (const auto& [name, field] : kFields) {
    if (!text.starts_with(name) || !text.substr(name.size()).starts_with('=')) continue;
    const char* end = std::from_chars(text.data() + name.size() + 1, text.data() + text.size(), tactic.*field).ptr;
    text.remove_prefix(std::min<std::size_t>(end + 1 - text.data(), text.size()));
  }
  return text.empty() ? std::optional(tactic) : std::nullopt;
}

}  // namespace snugrt::cuda
