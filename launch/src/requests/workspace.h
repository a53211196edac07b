#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dist/src/expression/tensor_scope.h"
#include "ops/src/array/basic_view.h"
#include "shardex/infer.h"

namespace shardex::detail {

struct Expression;

/// Throws unless an expression can refer to a tensor by `name`.
void check_name(std::string_view operation, std::string_view name);
/// The name that a write to `target`, such as "x[1:]", goes to.
[[nodiscard]] std::string written_name(const std::string& target);

/// The same view as `base[index].transpose(axes)`, where the base has `ndim` axes.
struct SpelledView {
  static SpelledView of(const BasicView& view, int ndim);
  [[nodiscard]] std::string expression() const;

  std::string index;
  std::vector<int> axes;
};

/// Named arrays and tensors, and expressions on them.
class Workspace final : public TensorScope {
 public:
  /// Where a value is stored.
  struct FileTensor {
    std::string path;    ///< Of a file or a folder: absolute, and free of links.
    std::string tensor;  ///< Empty for the only one.

    /// Whether a save to here may change what is at `other`.
    [[nodiscard]] bool covers(const FileTensor& other) const;
  };

  /// A value, and how it is related to others and to files.
  struct Entry {
    /// With memory of its own.
    explicit Entry(const Operand& x) : value(x), base(std::make_shared<Spec>(x.spec())) {}

    Operand value;
    /// The tensor that its memory was allocated for. After `y = x[1:]`, both have this pointer.
    std::shared_ptr<const Spec> base;
    /// Which part of the base it is, or its `source` is, unless that is all.
    std::optional<BasicView> view;
    /// For a view that takes a reshape or a broadcast: what that was first applied to, and the
    /// expressions on the name "base" that lead from there to the value.
    std::optional<Operand> source;
    std::vector<std::string> steps;
    /// Whether `stored` has its value, as far as the requests show.
    bool is_saved = false;
    FileTensor stored;
  };

  /// Throws if there is no such name.
  [[nodiscard]] const Entry& at(std::string_view operation, const std::string& name) const;
  void assign(const std::string& name, const Entry& entry) {
    entries_.insert_or_assign(name, entry);
  }
  void erase(const std::string& name) { entries_.erase(name); }
  void note_written(const Entry& written);
  void note_overwritten(const FileTensor& stored);
  void note_saved(const std::string& name, const FileTensor& stored);

  /// The value of an expression. It shares the base of a name if it is a view of that.
  [[nodiscard]] Entry evaluate(const Expression& expression) const;
  /// What inference may know of each name.
  [[nodiscard]] SymbolicInputs specs() const;
  [[nodiscard]] const std::map<std::string, Entry>& entries() const { return entries_; }

  [[nodiscard]] std::optional<Operand> find(const std::string& name) const override;
  [[nodiscard]] std::string known_names() const override;

 private:
  std::map<std::string, Entry> entries_;
};

/// Names that hold for one call. What they hide comes back at the end.
class BorrowedNames {
 public:
  explicit BorrowedNames(Workspace& workspace) : workspace_(workspace) {}
  BorrowedNames(const BorrowedNames&) = delete;
  BorrowedNames& operator=(const BorrowedNames&) = delete;
  ~BorrowedNames();

  void bind(const std::string& name, const Workspace::Entry& entry);

 private:
  Workspace& workspace_;
  std::map<std::string, std::optional<Workspace::Entry>> hidden_;
};

}  // namespace shardex::detail
