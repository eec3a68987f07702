#include "onnx/heads.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>
#include <numeric>

#include "ops/head.h"

namespace nightglass::onnx {
namespace {

using HeadKind = ops::Head::Kind;

/// The axis of a slot's fields, both in batch x anchors x fields x cells and in batch x slots x fields.
constexpr int kFields = 2;

Value softmax(const Value& logits, int axis) {
  return logits.apply("Softmax", {}, {{"axis", axis}});
}

Value by_anchor(const Head& head) {
  return head.tensor.reshape({head.op.anchors, ops::slot_fields(head.op), pixels(head.shape)});
}

Value activate_yolo(const Head& head) {
  const int count = ops::slot_fields(head.op);
  const Value fields = by_anchor(head);
  std::vector<Value> runs;
  for (int first = 0, end = 0; first < count; first = end) {
    const ops::FieldRule rule = ops::yolo_field_rule(head.op, first);
    const auto alike = [&](ops::FieldRule other) {
      return other.logistic == rule.logistic && other.scale == rule.scale;
    };
    while (end < count && alike(ops::yolo_field_rule(head.op, end))) ++end;
    const Value run = fields.slice(kFields, first, end);
    runs.push_back((rule.logistic ? run.apply("Sigmoid") : run) * rule.scale + rule.shift);
  }
  return concat(kFields, runs);
}

Value activate_region(const Head& head) {
  const ops::Head& op = head.op;
  const std::int64_t cells = pixels(head.shape);
  const Value fields = by_anchor(head);
  Value classes = fields.slice(kFields, 5, 5 + op.classes);
  if (op.tree) {
    const Value logits = classes.transpose({0, 1, 3, 2}).reshape({op.anchors * cells, op.classes});
    const Value shares = tree_softmax(logits, op.anchors * cells, head.tree(), op.classes);
    classes = shares.reshape({op.anchors, cells, op.classes}).transpose({0, 1, 3, 2});
  } else if (op.softmax) {
    classes = softmax(classes, kFields);
  }
  return concat(kFields, {fields.slice(kFields, 0, 4), fields.slice(kFields, 4, 5).apply("Sigmoid"), classes});
}

/// YOLOv1 keeps all cells' classes, then all objectness values, then all boxes.
Value activate_detection(const Head& head) {
  if (!head.op.softmax) return head.tensor;
  const std::int64_t cells = std::int64_t{head.op.side} * head.op.side;
  const std::int64_t end = cells * head.op.classes;
  const Value flat = head.tensor.reshape({elements(head.shape)});
  const Value classes = softmax(flat.slice(1, 0, end).reshape({cells, head.op.classes}), 2);
  return concat(1, {classes.reshape({end}), flat.slice(1, end, elements(head.shape))});
}

/// As batch x slots x fields.
Value by_slot(const Head& head, std::int64_t slots) {
  const ops::Head& op = head.op;
  if (op.kind != HeadKind::detection)
    return by_anchor(head).transpose({0, 3, 1, 2}).reshape({slots, ops::slot_fields(op)});
  const std::int64_t cells = slots / op.anchors;
  const std::int64_t end = cells * op.classes;
  Integers cell_of_slot(slots);
  for (std::int64_t slot = 0; slot < slots; ++slot) cell_of_slot[slot] = slot / op.anchors;
  const Value flat = head.tensor.reshape({elements(head.shape)});
  return concat(kFields, {flat.slice(1, end + slots, end + 5 * slots).reshape({slots, 4}),
                          flat.slice(1, end, end + slots).reshape({slots, 1}),
                          flat.slice(1, 0, end).reshape({cells, op.classes}).gather(1, cell_of_slot)});
}

Value pair_of(Builder& graph, Size size) {
  return graph.floats(std::vector{static_cast<float>(size.width), static_cast<float>(size.height)}, {1, 1, 2});
}

Value decode_centres(const Head& head, const Value& offsets, int slots) {
  const Size grid = ops::head_grid(head.op, head.shape);
  std::vector<float> cells;
  for (int slot = 0; slot < slots; ++slot) {
    const auto [row, column] = std::div(slot / head.op.anchors, grid.width);
    cells.insert(cells.end(), {static_cast<float>(column), static_cast<float>(row)});
  }
  Builder& graph = *offsets.graph;
  const Value within = head.op.kind == HeadKind::region ? offsets.apply("Sigmoid") : offsets;
  return (within + graph.floats(cells, {1, slots, 2})) / pair_of(graph, grid);
}

Value decode_sizes(const Head& head, const Value& stored, int slots) {
  const ops::Head& op = head.op;
  if (op.kind == HeadKind::detection) return op.squared_size ? stored * stored : stored;
  const Size unit = op.kind == HeadKind::region ? ops::head_grid(op, head.shape) : op.network;
  std::vector<float> anchors;
  for (int slot = 0; slot < slots; ++slot) {
    const float* anchor = &head.table[2 * (slot % op.anchors)];
    anchors.insert(anchors.end(),
                   {anchor[0] / static_cast<float>(unit.width), anchor[1] / static_cast<float>(unit.height)});
  }
  return (op.new_coords ? stored * stored * 4 : stored.apply("Exp")) * stored.graph->floats(anchors, {1, slots, 2});
}

/// As undo_letterbox in media/frame.h.
void undo_letterbox(Slots& slots, Size network_size, const Value& image_sizes) {
  Builder& graph = *image_sizes.graph;
  const Value network = pair_of(graph, network_size);
  const Value turned_network = pair_of(graph, {network_size.height, network_size.width});
  const Value image = image_sizes.reshape({1, 2});
  // What each side would be if the other filled the input.
  const Value in_proportion = (image * turned_network / image.gather(2, {1, 0})).apply("Floor");
  const Value scale = network / in_proportion.apply("Min", {network}).apply("Max", {graph.scalar(1)});
  slots.centres = (slots.centres - 0.5F) * scale + 0.5F;
  slots.sizes = slots.sizes * scale;
}

/// Each node's probability times those of all its ancestors. Every round doubles the length of path that is covered.
Value absolute_probabilities(const Value& given_parent, const float* tree, int nodes) {
  // One more node, which is certain, lies above the roots.
  Value products = concat(kFields, {given_parent, given_parent.slice(kFields, 0, 1) * 0 + 1});
  Integers next(nodes + 1, nodes);
  for (int node = 0; node < nodes; ++node)
    next[node] = ops::tree_parent(tree, node) < 0 ? nodes : ops::tree_parent(tree, node);
  while (std::ranges::count(next, nodes) <= nodes) {
    products = products * products.gather(kFields, next);
    // Parents come first, so going backwards finds them unchanged.
    for (int node = nodes - 1; node >= 0; --node) next[node] = next[next[node]];
  }
  return products.slice(kFields, 0, nodes);
}

/// The probability of the last node that has more than a half, and 0 for the others.
Value deepest_likely_node(const Value& given_parent, const float* tree, int nodes) {
  std::vector<float> counting(nodes);
  std::iota(counting.begin(), counting.end(), 1.F);
  const Value places = given_parent.graph->floats(counting, {1, 1, nodes});
  const Value probabilities = absolute_probabilities(given_parent, tree, nodes);
  const Value last = only_where(probabilities > 0.5F, places).max_along(kFields);
  return only_where(last.apply("Equal", {places}), probabilities);
}

}  // namespace

Value tree_softmax(const Value& logits, std::int64_t rows, const float* tree, int nodes) {
  // Groups of one size share an operator. Thousands of groups have only dozens of sizes.
  std::map<int, Integers> by_size;
  for (int node = 0; node < nodes; ++node) {
    const ops::Span siblings = ops::tree_siblings(tree, node);
    by_size[siblings.end - siblings.begin].push_back(node);
  }
  std::vector<Value> parts;
  Integers place_of_node(nodes);
  for (std::int64_t place = 0; const auto& [size, members] : by_size) {
    const std::int64_t count = std::ssize(members);
    parts.push_back(softmax(logits.gather(2, members).reshape({rows, count / size, size}), 3).reshape({rows, count}));
    for (const std::int64_t node : members) place_of_node[node] = place++;
  }
  return concat(2, parts).gather(2, place_of_node);
}

Value activate_head(const Head& head) {
  if (ops::is_yolo(head.op)) return activate_yolo(head);
  return head.op.kind == HeadKind::region ? activate_region(head) : activate_detection(head);
}

Slots decode_head(const Head& head, const std::optional<Value>& letterboxed_from) {
  const ops::Head& op = head.op;
  const int count = ops::slot_count(op, head.shape);
  const int box_end = ops::box_fields(op);
  const int step = box_end / 4;
  const Value fields = by_slot(head, count);
  Slots slots{count, decode_centres(head, fields.slice(kFields, 0, 2 * step, step), count),
              decode_sizes(head, fields.slice(kFields, 2 * step, box_end, step), count),
              fields.slice(kFields, box_end, box_end + 1)};
  if (op.point != ops::Head::Point::center) {
    slots.centres = slots.centres + slots.sizes * (op.point == ops::Head::Point::left_top ? 0.5F : -0.5F);
  }
  // Darknet leaves a YOLOv1 box as it is after a letterbox.
  if (letterboxed_from && op.kind != HeadKind::detection) undo_letterbox(slots, op.network, *letterboxed_from);
  if (op.drop_weak_objects)
    slots.objectness = only_where(slots.objectness > std::nextafter(0.5F, 0.F), slots.objectness);

  const Value classes = fields.slice(kFields, box_end + 1, ops::slot_fields(op));
  Value weight = slots.objectness;
  if (op.kind == HeadKind::gaussian_yolo)
    weight = weight * (fields.slice(kFields, 1, 8, 2).sum_along(kFields) * -0.25F + 1);
  slots.scores = op.tree ? deepest_likely_node(classes, head.tree(), op.classes) : classes * weight;
  return slots;
}

Value to_boxes(const Value& centres, const Value& sizes) {
  return concat(kFields, {centres - sizes * 0.5F, sizes});
}

}  // namespace nightglass::onnx
