#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "cuda/emit/index_printer.h"
#include "cuda/emit/spelling.h"
#include "ir/body.h"

namespace snugrt::cuda {

/// The widest access, in bytes.
inline constexpr int kVectorBytes = 16;

/// One iteration of a body.
struct Point {
  std::vector<Expr> at;  ///< Its loop variables, over those of an IndexPrinter.
  std::string active;    ///< Where this is false the point touches no memory. Empty means always true.
};

/// Prints a body for the few points that one thread handles together. Work that they share is done once, and accesses
/// that are provably adjacent and aligned merge into vectors, whichever way the points are arranged.
///
/// Instructions are printed on demand, into the source's current scope: do not use a printer outside the scope in
/// which it printed.
class BodyPrinter {
 public:
  /// Where a point finds what a Load read.
  struct Element {
    std::string pack;  ///< Empty if the point never loads.
    int width = 1;
    int position = 0;
  };

  BodyPrinter(IndexPrinter& index, std::span<const Argument> arguments, const ir::Body& body, std::vector<Point> points,
              bool half_result = false);

  const std::vector<Point>& points() const { return points_; }

  /// The register's value at each point.
  const std::vector<std::string>& values(ir::Reg reg);
  /// Supplies them instead, as for an Accumulator or a Reduce.
  void define(ir::Reg reg, std::vector<std::string> values) { values_[reg] = std::move(values); }

  /// Works out now the addresses of those of these loads and stores that need no data.
  void compute_addresses(std::span<const ir::Reg> regs);
  /// Issues a Load without waiting for it.
  const std::vector<Element>& fetch(ir::Reg load);
  /// Supplies what another scope fetched.
  void define_fetched(ir::Reg load, std::vector<Element> elements) { fetched_[load] = std::move(elements); }

  /// Prints the stores, after everything that they read. They happen only where `condition`, if any, holds.
  void store(std::span<const ir::Reg> stores, const std::string& condition = {});

 private:
  /// Points whose accesses merge. Several may share an element.
  struct Access {
    std::string base;  ///< The address, but for a constant.
    std::string address;
    std::string condition;
    std::vector<std::vector<int>> points_by_element;
  };

  Expr at_point(const Expr& e, int point);
  std::string condition_at(const ir::Instruction& instruction, int point, const std::string& also);
  std::vector<Access> accesses(const ir::Instruction& instruction, const std::string& also);
  std::string compute(ir::Reg reg, int point);
  std::string compute_apply(ir::Reg reg, int point);
  ir::Reg stored_register(const ir::Instruction& store) const;
  void print_combining_store(const ir::Instruction& store, const Access& access);

  IndexPrinter& index_;
  KernelSource& source_;
  std::span<const Argument> arguments_;
  const ir::Body& body_;
  std::vector<Point> points_;
  std::vector<Accuracy> accuracy_;
  std::vector<std::vector<std::string>> values_;
  std::vector<std::vector<Element>> fetched_;
};

std::vector<ir::Reg> registers_with(const ir::Body& body, ir::Code code);
/// For each register, whether it or anything that it is computed from is such a source.
std::vector<bool> derived_from(const ir::Body& body, const std::function<bool(const ir::Instruction&)>& is_source);
/// The loads whose addresses need no data: those of constants, or the others.
std::vector<ir::Reg> direct_loads(const ir::Body& body, std::span<const Argument> arguments, bool constants);

}  // namespace snugrt::cuda
