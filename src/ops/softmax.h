#ifdef __cplusplus
#pragma once

#include "ops/operands.h"

namespace nightglass::ops {
// NOLINTBEGIN(modernize-*): what follows is also C
#endif

/// A class hierarchy is a table of floats, the one kind of parameter that graphs have. Each node has three: its parent
/// (-1 for a root), the first node of its sibling group, and the size of that group.
enum { kTreeColumns = 3 };

NG_PORTABLE int tree_parent(NG_GLOBAL const float* tree, int node) {
  return (int)tree[node * kTreeColumns];
}

NG_PORTABLE Span tree_siblings(NG_GLOBAL const float* tree, int node) {
  const int first = (int)tree[node * kTreeColumns + 1];
  return span_of(first, first + (int)tree[node * kTreeColumns + 2]);
}

/// The elements that share a sum with element `i` of `count`.
NG_PORTABLE Span softmax_run(NG_REF(Softmax) op, NG_GLOBAL const float* tree, int count, int i) {
  if (op.tree) return tree_siblings(tree, i);
  const int size = count / op.groups;
  return span_of(i / size * size, i / size * size + size);
}

/// The inputs of a softmax: a run of the flat tensor, or of the channels at one pixel.
NG_STRUCT(Logits) {
  Span run;
  float temperature;
  bool flat;
  int y, x;
};

NG_PORTABLE float logit_at(NG_ANY(Tensor) tensor, Logits logits, int i) {
  return (logits.flat ? at_flat(tensor, i) : at(tensor, i, logits.y, logits.x)) / logits.temperature;
}

NG_PORTABLE float softmax_at(NG_ANY(Tensor) tensor, Logits logits, int i, SoftmaxMemo* memo) {
  const int first = logits.run.begin;
  const int run = logits.flat ? first : flat_index(shape_of(tensor), first, logits.y, logits.x);
  if (run != memo->run) {
    float largest = logit_at(tensor, logits, first);
    for (int k = first + 1; k < logits.run.end; ++k) largest = greater(largest, logit_at(tensor, logits, k));
    float sum = 0;
    for (int k = first; k < logits.run.end; ++k) sum += expf(logit_at(tensor, logits, k) - largest);
    const SoftmaxMemo found = {run, largest, sum};
    *memo = found;
  }
  return expf(logit_at(tensor, logits, i) - memo->largest) / memo->sum;
}

NG_PORTABLE float relu_sum_of_channels(NG_ANY(Tensor) input, int y, int x) {
  float sum = NormalizeChannels::kGuard;
  for (int k = 0; k < shape_of(input).channels; ++k) sum += greater(at(input, k, y, x), 0.F);
  return sum;
}

/// One element of NormalizeChannels.
NG_PORTABLE float normalized_channel(NG_REF(NormalizeChannels) op, NG_ANY(Tensor) input, int c, int y, int x,
                                     SoftmaxMemo* memo) {
  if (op.kind == NormalizeChannels::Kind::relu)
    return greater(at(input, c, y, x), 0.F) / relu_sum_of_channels(input, y, x);
  // e^v/(guard + Σe^v) by way of the softmax, which cannot overflow.
  const Logits logits = {span_of(0, shape_of(input).channels), 1, false, y, x};
  const float share = softmax_at(input, logits, c, memo);
  const float guard = NormalizeChannels::kGuard;
  return share * memo->sum /
         ((op.kind == NormalizeChannels::Kind::softmax ? guard * expf(-memo->largest) : guard) + memo->sum);
}

#ifdef __cplusplus
// NOLINTEND(modernize-*)
}  // namespace nightglass::ops
#endif
