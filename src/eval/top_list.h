#pragma once

#include <cstddef>
#include <functional>
#include <map>

namespace nightglass {

/// Keeps the items with the highest keys, and of equal ones those that came first.
template <class Item>
class TopList {
 public:
  explicit TopList(std::size_t capacity) : capacity_(capacity) {}

  /// Calls `make` for the item only if it gets a place.
  template <class Make>
  void offer(double key, const Make& make) {
    if (items_.size() == capacity_ && !(key > items_.rbegin()->first)) return;
    items_.emplace(key, make());
    if (items_.size() > capacity_) items_.erase(std::prev(items_.end()));
  }

  /// Pairs of key and item, by falling key.
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }

 private:
  std::size_t capacity_;
  std::multimap<double, Item, std::greater<>> items_;
};

}  // namespace nightglass
