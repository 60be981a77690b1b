#pragma once

#include <functional>
#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "compiler/fusion/roles.h"
#include "compiler/fusion/schedule.h"
#include "ir/body_builder.h"

namespace snugrt::compiler {

/// Where a value lies in its buffer, in elements. Along an axis on which it does not depend, the stride is zero.
struct Layout {
  BufferId buffer = -1;
  Shape strides;
  Expr offset;
};

/// Turns values into fused kernels and appends them to a list of tasks, merging each into an earlier one if it can.
class KernelBuilder {
 public:
  /// `constant_buffer` gives the buffer of a Folded value.
  KernelBuilder(const GraphIndex& index, const Hints& hints, const FusionOptions& options, Schedule& schedule,
                std::function<BufferId(ValueId)> constant_buffer);

  Role role(ValueId value) const { return roles_[value]; }
  /// Makes the kernels of a node that computes one Stored value.
  void compute(const ir::Node& node);
  /// Declares that `buffer` holds the value, dense and row-major from element `offset`.
  void place(ValueId value, BufferId buffer, const Expr& offset = 0);
  /// Writes the value into `buffer`, likewise.
  void write(ValueId value, BufferId buffer, const Expr& offset = 0);
  /// A buffer that holds the value, dense and row-major, and nothing else.
  BufferId dense_buffer(ValueId value);
  /// A buffer that holds a Bool scalar as an I64, for a Read step.
  BufferId widened_flag(ValueId value);
  BufferId new_buffer(const ir::TensorType& type, const std::string& name);
  /// Has a Scatter whose base is already in `buffer` update it there.
  void scatter_in_place(ValueId value, BufferId buffer) { in_place_[value] = buffer; }

  /// Appends a step. No kernel merges across it.
  void append(Task task);
  /// The tasks that `fill` appends, apart from those around them.
  std::vector<Task> collect(const std::function<void()>& fill);

 private:
  /// One kernel's body under construction.
  struct Draft {
    ir::BodyBuilder builder;
    std::vector<std::string> sources;
    struct Visit {
      std::vector<Expr> index;
      std::vector<Expr> guards;
      ir::Reg reg;
    };
    std::unordered_map<ValueId, std::vector<Visit>> visits;

    void store(BufferId buffer, DType dtype, const Expr& offset, const ir::Scalar& value);
  };

  // inline.cc
  ir::Scalar element(Draft& draft, ValueId value, const std::vector<Expr>& index, const std::vector<Expr>& guards = {});
  ir::Scalar evaluate(Draft& draft, const ir::Node& node, const std::vector<Expr>& variables,
                      const std::vector<Expr>& guards = {});
  ir::Scalar select_part(Draft& draft, const ir::Node& concat, const std::vector<Expr>& index,
                         const std::vector<Expr>& guards);
  const Layout& layout(ValueId value);
  const std::string& source_of(ValueId value) const;
  int fault(const std::string& message);

  // kernel_builder.cc
  void compute_pointwise(const ir::Node& node);
  void compute_concat(const ir::Node& node);
  void compute_scatter(const ir::Node& node);
  void copy(ValueId value, const Layout& to);
  Layout new_layout(ValueId value, const Shape& shape, const std::vector<int>& slowest_first);
  void add_loop(Draft& draft, Shape outer, Shape inner = {});
  bool try_merge(int host, Kernel& kernel);
  /// Whether the kernel at `position` could run ahead of the one at `before`, and moving it there.
  bool can_hoist(int position, int before);
  void hoist(int position, int before);
  void add_kernel(Kernel kernel, bool open_to_merging = true);

  // products.cc
  void compute_product(const ir::Node& node);
  void compute_rows(const ir::Node& node);
  /// The value as a view of `shape` that `accepts` passes, copied if need be.
  View operand(ValueId value, const Shape& shape, const std::function<bool(const View&)>& accepts);
  std::optional<View> try_view(ValueId value, const Shape& shape);

  const GraphIndex& index_;
  const Hints& hints_;
  const FusionOptions& options_;
  Schedule& schedule_;
  std::function<BufferId(ValueId)> constant_buffer_;
  std::vector<Role> roles_;
  std::vector<Layout> layouts_;
  std::unordered_map<ValueId, BufferId> in_place_;
  std::map<std::string, int> faults_;

  /// The list being filled, and what is known of its kernels since its last step.
  struct Segment {
    std::vector<Task> tasks;
    std::unordered_map<BufferId, int> last_writer;
    std::unordered_map<ValueId, BufferId> dense_copies;
    std::vector<ValueId> stored_late;  ///< Inline values that were stored on demand, and exist only in this list.
  };
  Segment segment_;
  std::vector<bool> open_to_merging_;
};

}  // namespace snugrt::compiler
