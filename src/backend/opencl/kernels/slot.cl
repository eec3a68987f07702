// ops/head.h: one anchor in one cell of a head, read from the head's input.

bool is_yolo(Head head) {
  return head.kind == Head_yolo || head.kind == Head_gaussian_yolo;
}

int box_fields(Head head) {
  return head.kind == Head_gaussian_yolo ? 8 : 4;
}

int slot_fields(Head head) {
  return box_fields(head) + 1 + head.classes;
}

typedef struct {
  Head head;
  const global float* table;
  Tensor tensor;
  Size grid;
  int index, anchor, row, column;
  // The last softmax, so that going through its classes takes linear time.
  int run;
  float largest, sum;
} Slot;

Slot slot_at(Head head, const global float* table, Tensor tensor, int index) {
  const bool flat = head.kind == Head_detection;
  const Size grid = {flat ? head.side : tensor.shape.width, flat ? head.side : tensor.shape.height};
  const int cell = index / head.anchors;
  const Slot slot = {head, table, tensor, grid, index, index % head.anchors, cell / grid.width, cell % grid.width,
                     -1,   0,     1};
  return slot;
}

float stored(const Slot* slot, int field) {
  const Head head = slot->head;
  if (head.kind != Head_detection) {
    return at(slot->tensor, slot->anchor * slot_fields(head) + field, slot->row, slot->column);
  }
  const int cells = head.side * head.side;
  int flat = cells * (head.classes + head.anchors) + slot->index * 4 + field;
  if (field == 4) flat = cells * head.classes + slot->index;
  if (field > 4) flat = slot->index / head.anchors * head.classes + field - 5;
  return at_flat(slot->tensor, flat);
}

/// Columns are the parent, the first of the siblings, and their number.
int tree_entry(const Slot* slot, int node, int column) {
  return slot->table[2 * slot->head.anchors + node * TreeTable_kColumns + column];
}

/// A field of the box, or the objectness.
float field(const Slot* slot, int index) {
  const Head head = slot->head;
  const float v = stored(slot, index);
  if (!is_yolo(head)) return index == 4 && head.kind == Head_region ? LOGISTIC(v) : v;
  const int step = box_fields(head) / 4;
  const float squashed = head.new_coords || index == 2 * step || index == 3 * step ? v : LOGISTIC(v);
  return index == 0 || index == step ? squashed * head.scale_xy - 0.5f * (head.scale_xy - 1) : squashed;
}

float class_field(Slot* slot, int k) {
  const Head head = slot->head;
  const float v = stored(slot, box_fields(head) + 1 + k);
  if (is_yolo(head)) return head.new_coords ? v : LOGISTIC(v);
  if (!head.softmax && !head.tree) return v;
  const int first = head.tree ? tree_entry(slot, k, 1) : 0;
  if (first != slot->run) {
    const int end = first + (head.tree ? tree_entry(slot, k, 2) : head.classes);
    slot->run = first;
    slot->largest = v;
    slot->sum = 0;
    for (int i = first; i < end; ++i) slot->largest = fmax(slot->largest, stored(slot, 5 + i));
    for (int i = first; i < end; ++i) slot->sum += exp(stored(slot, 5 + i) - slot->largest);
  }
  return exp(v - slot->largest) / slot->sum;
}

float2 anchor_of(const Slot* slot) {
  return vload2(slot->anchor, slot->table);
}

float2 extent(Size size) {
  return (float2)(size.width, size.height);
}

/// The centre and the size, in fractions of the network's input.
float4 slot_box(const Slot* slot) {
  const Head head = slot->head;
  const int step = box_fields(head) / 4;
  float2 centre = (float2)(field(slot, 0), field(slot, step));
  float2 size = (float2)(field(slot, 2 * step), field(slot, 3 * step));
  if (head.kind == Head_detection) {
    if (head.squared_size) size *= size;
  } else if (head.kind == Head_region) {
    centre = LOGISTIC(centre);
    size = exp(size) * (anchor_of(slot) / extent(slot->grid));
  } else {
    size = (head.new_coords ? 4 * size * size : exp(size)) * (anchor_of(slot) / extent(head.network));
  }
  centre = ((float2)(slot->column, slot->row) + centre) / extent(slot->grid);
  if (is_yolo(head) && head.point != Point_center) centre += (head.point == Point_left_top ? 0.5f : -0.5f) * size;
  return (float4)(centre, size);
}
