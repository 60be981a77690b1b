#include <algorithm>
#include <map>
#include <optional>

#include "cuda/emit/emitters.h"
#include "cuda/emit/reduction_schedule.h"
#include "cuda/emit/schedule.h"
#include "sym/shape.h"

namespace snugrt::cuda {
namespace {

using ir::Code;
using ir::Reg;

/// What all the launches of a reduction agree on.
struct Reduction {
  const Kernel& kernel;
  const ir::Body& body;
  ReductionSchedule schedule;
  std::vector<ir::Placement> placements;
  int stages = 0;
  /// Stores that vary come in the last pass, after every load of what they overwrite.
  int store_pass = -1;
  /// If it is split, each Reduce leaves a result for each row and block here.
  std::map<Reg, Argument> partials;

  std::vector<Reg> select(const std::vector<Reg>& regs, bool varying) const {
    std::vector<Reg> kept;
    std::ranges::copy_if(regs, std::back_inserter(kept), [&](Reg reg) { return placements[reg].varying == varying; });
    return kept;
  }
  std::vector<Reg> reduces_of(int stage) const {
    std::vector<Reg> regs = registers_with(body, Code::Reduce);
    std::erase_if(regs, [&](Reg reg) { return placements[reg].stage != stage; });
    return regs;
  }
};

/// Prints one launch.
class ReductionPrinter {
 public:
  ReductionPrinter(Context& context, const Reduction& reduction)
      : r_(reduction),
        s_(reduction.schedule),
        groups_(sym::product(s_.groups)),
        chunks_(sym::product(s_.chunks)),
        source_(context, "reduce"),
        index_(source_),
        rows_(index_, r_.kernel.arguments, r_.body, row_points()) {
    source_.include("reduce.cuh");
    if (s_.cluster > 1) {
      source_.line("snug::ClusterReducer<{}, {}, {}, {}, {}> reduce_cluster;", s_.threads, s_.team, s_.stride,
                   s_.cluster, std::max<std::size_t>(registers_with(r_.body, Code::Reduce).size(), 1));
    }
    if (s_.resident) resident_.emplace(index_, r_.kernel.arguments, r_.body, chunk_points("member"));
    for (const bool constants : {true, false}) {
      fetch(rows_, constants, false);
      if (resident_) fetch(*resident_, constants, true);
      if (!constants) break;
      if (resident_) resident_->compute_addresses(r_.select(direct_loads(r_.body, r_.kernel.arguments, false), true));
      if (source_.context().emission.hinted(sym::product(s_.groups)) == 1) {
        source_.line("snug::yield_turn();");
      } else {
        print_dependency_wait(source_);
      }
    }
  }

  /// Accumulates the reductions of the next stage within the team, and makes the stores that are due.
  void print_pass(int pass) {
    const std::vector<Reg> reduces = r_.reduces_of(pass + 1);
    if (reduces.empty() && pass != r_.store_pass) return;
    std::vector<Reg> known;
    for (Reg reg = 0; reg < r_.body.size(); ++reg) {
      const ir::Placement& placement = r_.placements[reg];
      if (placement.varying || placement.stage > pass || r_.body[reg].code == Code::Store) continue;
      rows_.values(reg);
      known.push_back(reg);
    }
    for (const Reg reg : reduces) declare_sums(reg);

    if (resident_) {
      print_chunks(*resident_, known, reduces, pass);
    } else {
      const std::string_view type = IndexPrinter::type_below(chunks_);
      source_.line("#pragma unroll 1");
      source_.open(fmt::format("for ({0} first = {0}(blockIdx.y) * {1} + member; first < {2}; first += {3})", type,
                               s_.members() * s_.steps, source_.integer(chunks_),
                               source_.integer(s_.splits * s_.members() * s_.steps)));
      BodyPrinter chunks(index_, r_.kernel.arguments, r_.body, chunk_points("first"));
      for (const bool constants : {true, false}) fetch(chunks, constants, true);
      print_chunks(chunks, known, reduces, pass);
      source_.close();
    }
    for (const Reg reg : reduces) combine_team(reg);
  }

  void save_partials(int stage) {
    for (const Reg reg : r_.reduces_of(stage)) {
      source_.open(fmt::format("if (active && member == 0) for (int i = 0; i < {}; ++i)", s_.outer_width));
      source_.line("{} = sums{}[i];", partial(reg, "blockIdx.y"), reg);
      source_.close();
    }
  }

  void combine_partials(int stage) {
    for (const Reg reg : r_.reduces_of(stage)) {
      declare_sums(reg);
      source_.open(fmt::format("for (int split = member; active && split < {}; split += {})",
                               source_.integer(s_.splits), s_.team));
      source_.line("for (int i = 0; i < {1}; ++i) sums{0}[i] = combine{0}(sums{0}[i], {2});", reg, s_.outer_width,
                   partial(reg, "split"));
      source_.close();
      combine_team(reg);
    }
  }

  void store_rows() {
    rows_.store(r_.select(registers_with(r_.body, Code::Store), false),
                s_.splits == 1 ? "member == 0" : "member == 0 && blockIdx.y == 0");
  }

  engine::Step finish(const Expr& splits) {
    return {source_.finish({.grid = {sym::ceil_div(groups_, s_.threads / s_.team), splits, s_.cluster},
                            .threads = s_.threads,
                            .cluster = {1, 1, s_.cluster}})};
  }

 private:
  std::vector<Point> row_points() {
    const std::string_view type = IndexPrinter::type_below(groups_);
    const int teams = s_.threads / s_.team;
    source_.line("const int member = threadIdx.x / {0} % {1} + blockIdx.z % {2} * {1};", s_.stride, s_.team,
                 s_.cluster);
    source_.line("const {0} group = {0}(blockIdx.x) * {1} + threadIdx.x / {2} * {3} + threadIdx.x % {3};", type, teams,
                 s_.team * s_.stride, s_.stride);
    const bool whole_blocks = sym::exact_quotient(groups_, teams).has_value();
    source_.line("const bool active = {};", whole_blocks ? "true" : "group < " + source_.integer(groups_));
    const std::vector<Expr> first = sym::unflatten(index_.variable("group", groups_), s_.groups);
    std::vector<Point> points;
    for (int i = 0; i < s_.outer_width; ++i) {
      std::vector<Expr>& at = points.emplace_back(Point{first, whole_blocks ? "" : "active"}).at;
      if (!at.empty()) at.back() = at.back() * s_.outer_width + i;
    }
    return points;
  }

  /// The points of a member's next chunks, with the row changing fastest.
  std::vector<Point> chunk_points(const std::string& first) {
    std::vector<Point> points;
    for (int step = 0; step < s_.steps; ++step) {
      Expr chunk = step;
      std::string active = rows_.points()[0].active;
      if (s_.resident && s_.team > 1 && sym::proves_less_equal((step + 1) * s_.members(), chunks_)) {
        chunk = index_.variable(first, s_.members()) + step * s_.members();
      } else if (!s_.resident || s_.team > 1 || chunks_ == 0) {
        const std::string name =
            source_.let(IndexPrinter::type_below(chunks_), fmt::format("{} + {}", first, step * s_.members()));
        chunk = index_.variable(name, chunks_);
        active = source_.let("bool", fmt::format("active && {} < {}", name, source_.integer(chunks_)));
      }
      const std::vector<Expr> inner = sym::unflatten(chunk, s_.chunks);
      for (int i = 0; i < s_.inner_width; ++i) {
        for (const Point& row : rows_.points()) {
          std::vector<Expr>& at = points.emplace_back(Point{row.at, active}).at;
          at.insert(at.end(), inner.begin(), inner.end());
          if (!inner.empty()) at.back() = at.back() * s_.inner_width + i;
        }
      }
    }
    return points;
  }

  void fetch(BodyPrinter& printer, bool constants, bool varying) const {
    for (const Reg load : r_.select(direct_loads(r_.body, r_.kernel.arguments, constants), varying))
      printer.fetch(load);
  }

  void print_chunks(BodyPrinter& chunks, const std::vector<Reg>& known, const std::vector<Reg>& reduces, int pass) {
    const std::vector<Point>& points = chunks.points();
    for (const Reg reg : known) {
      std::vector<std::string> values;
      for (std::size_t i = 0; i < points.size(); ++i) values.push_back(rows_.values(reg)[i % s_.outer_width]);
      chunks.define(reg, std::move(values));
    }
    for (const Reg reg : reduces) {
      const std::vector<std::string>& values = chunks.values(r_.body[reg].args[0]);
      for (std::size_t i = 0; i < points.size(); ++i) {
        // What an idle team sums is never stored.
        const std::string& active = points[i].active;
        source_.line("{0}sums{1}[{2}] = combine{1}(sums{1}[{2}], {3});",
                     active.empty() || active == "active" ? "" : "if (" + active + ") ", reg, i % s_.outer_width,
                     values[i]);
      }
    }
    if (pass == r_.store_pass) chunks.store(r_.select(registers_with(r_.body, Code::Store), true));
  }

  void declare_sums(Reg reg) {
    const ir::Instruction& reduce = r_.body[reg];
    source_.line("const auto combine{} = {};", reg, spell_combiner(reduce.op, reduce.type));
    source_.line("{} sums{}[{}];", register_name(reduce.type), reg, s_.outer_width);
    source_.line("for (auto& sum : sums{}) sum = {};", reg,
                 spell_number(ir::identity(reduce.op, reduce.type), reduce.type));
  }

  void combine_team(Reg reg) {
    // Each reduction has shared memory of its own, since each combiner has a type of its own.
    source_.line("snug::reduce_team<{0}, {1}, {2}>(sums{3}, combine{3});", s_.threads, s_.team, s_.stride, reg);
    if (s_.cluster > 1) source_.line("reduce_cluster(sums{0}, combine{0});", reg);
    std::vector<std::string> values;
    for (int i = 0; i < s_.outer_width; ++i) values.push_back(fmt::format("sums{}[{}]", reg, i));
    rows_.define(reg, std::move(values));
  }

  std::string partial(Reg reg, std::string_view split) {
    return fmt::format("{}[(i64(group) * {} + {}) * {} + i]", source_.pointer(r_.partials.at(reg)),
                       source_.integer(s_.splits), split, s_.outer_width);
  }

  const Reduction& r_;
  const ReductionSchedule& s_;
  Expr groups_;
  Expr chunks_;
  KernelSource source_;
  IndexPrinter index_;
  BodyPrinter rows_;
  std::optional<BodyPrinter> resident_;
};

Steps emit_split(Context& context, Reduction& r, const Expr& rows) {
  const Expr& splits = r.schedule.splits;
  for (const Reg reg : registers_with(r.body, Code::Reduce))
    r.partials[reg] = workspace(context, r.body[reg].type, rows * splits);
  Steps steps;
  for (int pass = 0; pass <= r.stages; ++pass) {
    ReductionPrinter printer(context, r);
    for (int stage = 1; stage <= pass; ++stage) printer.combine_partials(stage);
    printer.print_pass(pass);
    printer.save_partials(pass + 1);
    if (pass == r.stages) printer.store_rows();
    steps.push_back(printer.finish(pass < r.stages || pass == r.store_pass ? splits : 1));
  }
  return steps;
}

}  // namespace

Steps emit_reduction(Context& context, const Kernel& kernel, const compiler::LoopKernel& loop) {
  Reduction r{kernel, loop.body, schedule_reduction(context, loop),
              ir::place(loop.body, static_cast<int>(loop.outer.size()))};
  for (const ir::Placement& placement : r.placements) r.stages = std::max(r.stages, placement.stage);
  for (const Reg store : r.select(registers_with(r.body, Code::Store), true)) {
    r.store_pass = std::max({r.store_pass, r.placements[store].stage, r.stages - 1});
  }
  if (r.schedule.splits != 1) return emit_split(context, r, sym::product(loop.outer));

  ReductionPrinter printer(context, r);
  for (int pass = 0; pass <= r.stages; ++pass) printer.print_pass(pass);
  printer.store_rows();
  return {printer.finish(1)};
}

}  // namespace snugrt::cuda
