#pragma once

#include <memory>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "ops/src/array/backend.h"

namespace shardex::detail {

/// Steps that are recorded first and run later, once or many times. Recording allocates, and may
/// fail; a run does neither, so a write touches its target only when it is sure to finish.
///
/// A step may work on views of the schedule's *operands*. Each such view stands for an operand and
/// an offset into it, so the same steps serve other memory. All else that a step names is kept.
class Schedule {
 public:
  class Step {
   public:
    Step() = default;
    Step(const Step&) = delete;
    Step& operator=(const Step&) = delete;
    virtual ~Step() = default;

    virtual void run() = 0;
    /// Passes each of its arrays to `schedule.track`.
    virtual void track(Schedule& schedule) = 0;
  };

  /// It does not keep the memory of the operands alive.
  explicit Schedule(std::span<const Array> operands = {});
  Schedule(const Schedule&) = delete;
  Schedule& operator=(const Schedule&) = delete;
  ~Schedule() = default;

  /// One that runs each step as it is added, for work whose inputs are there already.
  [[nodiscard]] static Schedule& immediate();

  /// The handle by which steps name an operand.
  [[nodiscard]] const Array& operand(std::size_t number) const { return operands_[number]; }

  /// Adds `kernel(arguments...)`. Views of operands must be among the arguments, as Arrays or Rows.
  template <class Kernel, class... Arguments>
  void add(Kernel kernel, Arguments... arguments) {
    if (this == &immediate()) return kernel(arguments...);
    steps_.push_back(
        std::make_unique<Launch<Kernel, Arguments...>>(std::move(kernel), std::move(arguments)...));
  }
  /// Memory that steps share, each for as long as it runs.
  [[nodiscard]] Array scratch(std::int64_t bytes, const Device& device);
  /// Says that the values of `array` were read while recording. If it is a view of an operand, the
  /// steps are right for those values only, and the schedule cannot be reused.
  void note_read(const Array& array);
  [[nodiscard]] bool reusable() const { return reusable_; }

  /// Whether these have the dtypes, shapes and strides of the operands, and overlap as they do.
  [[nodiscard]] bool fits(std::span<const Array> operands) const;
  /// Makes the steps work on other operands, for which `fits` holds.
  void bind(std::span<const Array> operands);
  void run();

  /// For steps: `address` points into the memory of `view`, and follows it to other operands.
  void track(const Array& view, void*& address);
  void track(Array& view);
  void track(Rows& rows) { track(rows.array); }

 protected:
  void add_step(std::unique_ptr<Step> step) { steps_.push_back(std::move(step)); }

 private:
  template <class Kernel, class... Arguments>
  class Launch final : public Step {
   public:
    explicit Launch(Kernel kernel, Arguments... arguments)
        : kernel_(std::move(kernel)), arguments_(std::move(arguments)...) {}

    void run() override { std::apply(kernel_, arguments_); }
    void track(Schedule& schedule) override {
      std::apply([&](auto&... arguments) { (schedule.track(arguments), ...); }, arguments_);
    }

   private:
    Kernel kernel_;
    std::tuple<Arguments...> arguments_;
  };

  struct Reference {
    std::size_t operand;
    std::int64_t offset;  ///< In bytes.
    void** address;
  };

  /// The operand that `array` is a view of, or null.
  [[nodiscard]] const Array* operand_of(const Array& array) const;

  std::vector<Array> operands_;  // As first given. Each names itself as owner, to mark its views.
  std::vector<std::unique_ptr<Step>> steps_;
  std::optional<std::vector<Reference>> references_;  // Listed when they are first needed.
  std::optional<Array> scratch_;
  bool reusable_ = true;
};

/// Steps that many schedules need.
void add_copy(Schedule& schedule, const Array& from, const Array& to);
void add_row_copy(Schedule& schedule, const RowCopy& copy);
/// `Backend::cast`, with NumPy's warnings.
void add_cast(Schedule& schedule, const Array& from, const Array& to);
/// As the functions of views.h, but a copy gets its values in a run. What is on another device must
/// have its values already.
[[nodiscard]] Array converted(Schedule& schedule, const Array& array, DType dtype,
                              const Device& device);
[[nodiscard]] Array apart_from(Schedule& schedule, const Array& array, const Array& target);

}  // namespace shardex::detail
