#pragma once

#include <exception>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/function_ref.h"

namespace nightglass {

template <class T>
  requires std::is_trivially_copyable_v<T>
std::string to_message(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

template <class T>
  requires std::is_trivially_copyable_v<T>
std::vector<T> from_message(std::string_view message) {
  std::vector<T> values(message.size() / sizeof(T));
  message.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(T));
  return values;
}

/// One rank's collective operations. All ranks make the same calls in the same order, each from one thread at a time.
///
/// Every call begins with one message from each rank. A rank that has failed sends its error in place of that, so the
/// others throw it from whatever call they make next, and none is left waiting.
class Ranks {
 public:
  Ranks(int index, int count) : index_(index), count_(count) {}
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  virtual ~Ranks() = default;

  int index() const { return index_; }
  int count() const { return count_; }
  /// Rank 0 writes the files, and decides what only one rank can know.
  bool is_root() const { return index_ == 0; }
  /// "MPI"
  virtual std::string medium() const = 0;

  /// Either `work` succeeds on all ranks, or this throws on all. The calls below belong inside it.
  void together(FunctionRef<void()> work);
  /// In a handler: tells the others of the exception now, and not only when it leaves `together`.
  void share_failure();

  /// Each rank's message, in their order.
  std::vector<std::string> all_gather(std::string_view message);
  template <class T>
  std::vector<T> all_gather_value(const T& value) {
    std::vector<T> values;
    for (const std::string& message : all_gather(to_message(std::span(&value, 1))))
      values.push_back(from_message<T>(message).at(0));
    return values;
  }
  /// Returns when all have come this far.
  void barrier() { exchange_or_throw(""); }
  /// Gives every rank the root's bytes, however many.
  void broadcast(std::vector<std::byte>& bytes);
  /// Replaces each value by its sum over the ranks. They are added in the ranks' order, so the bits are the same on all
  /// and by any medium.
  void all_reduce(std::span<float> values);

  /// Held during a call that trains, since all calls of a process share MPI's rank.
  std::mutex in_use;

 protected:
  /// Whether the last `together` succeeded.
  bool has_succeeded() const { return has_succeeded_; }

  struct Slice {
    std::size_t first = 0;
    std::size_t size = 0;
  };

  /// The part of so many values that `rank` adds up for all.
  Slice slice_of(int rank, std::size_t values) const;

  // These throw RankError.
  /// It may return none if all are empty.
  virtual std::vector<std::string> exchange_messages(std::string message) = 0;
  virtual void all_reduce_piece(std::span<float> values) = 0;

 private:
  std::vector<std::string> exchange_or_throw(std::string_view message);

  int index_;
  int count_;
  bool has_succeeded_ = false;
  std::exception_ptr failure_;  // once all know of it
};

/// Polls `is_done`, and sleeps in between. Throws RankError after NIGHTGLASS_RANK_TIMEOUT, if it `times_out`.
void await_ranks(FunctionRef<bool()> is_done, bool times_out = true);

}  // namespace nightglass
