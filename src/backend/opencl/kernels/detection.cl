// From one image's heads to its hits. Each class has a list with room for every slot.

#define SEARCH_ARGUMENTS int first_group, Search search, ADDRESS(counts), ADDRESS(tally), ADDRESS(boxes), ADDRESS(lists)

/// The product of the probabilities on the way to the root, or 0 as soon as it is a half or less.
float likely_node_probability(Slot* slot, int node) {
  float product = 1;
  for (; node >= 0 && product > 0.5f; node = tree_entry(slot, node, 0)) product *= class_field(slot, node);
  return product > 0.5f ? product : 0;
}

/// An item is a slot.
KERNEL(GROUP) decode_head(SEARCH_ARGUMENTS, Head head, TENSOR(input), ADDRESS(table), int first_slot, int slots) {
  if (THIS_ITEM >= slots) return;
  Slot slot = slot_at(head, POINTER(float, table), IMAGE(input, search.image), THIS_ITEM);
  if (input_view.is_half && !isfinite(stored(&slot, box_fields(head)))) POINTER(Tally, tally)->overflowed = 1;
  float weight = field(&slot, box_fields(head));
  if (head.drop_weak_objects && weight < 0.5f) weight = 0;
  if ((is_yolo(head) || head.softmax || head.tree) && !(weight > search.threshold)) return;

  float4 box = slot_box(&slot);
  if (head.kind != Head_detection) {
    const float2 scale = (float2)(search.to_image.scale_x, search.to_image.scale_y);
    box = (float4)((box.xy - (float2)(search.to_image.offset_x, search.to_image.offset_y)) * scale, box.zw * scale);
  }
  POINTER(float4, boxes)[first_slot + THIS_ITEM] = box;

  if (head.kind == Head_gaussian_yolo) {
    weight *= 1 - (field(&slot, 1) + field(&slot, 3) + field(&slot, 5) + field(&slot, 7)) / 4;
  }
  // Of a tree, only the deepest likely node counts.
  for (int k = head.classes - 1; k >= 0; --k) {
    const float score = head.tree ? likely_node_probability(&slot, k) : weight * class_field(&slot, k);
    if (!(score > (head.tree ? 0 : search.threshold))) continue;
    const Candidate candidate = {score, first_slot + THIS_ITEM};
    POINTER(Candidate, lists)[k * search.slots + atomic_inc(POINTER(int, counts) + k)] = candidate;
    if (head.tree) return;
  }
}

struct Rivals {
  const global float4* boxes;
  float threshold, distance_power;
};

/// ops::overlaps
bool suppresses(const Rivals* rivals, int winner, int other) {
  const float4 a = rivals->boxes[winner];
  const float4 b = rivals->boxes[other];
  const float2 a_low = a.xy - a.zw / 2;
  const float2 a_high = a.xy + a.zw / 2;
  const float2 b_low = b.xy - b.zw / 2;
  const float2 b_high = b.xy + b.zw / 2;
  const float2 overlap = LESSER(a_high, b_high) - GREATER(a_low, b_low);
  if (!(overlap.x > 0 && overlap.y > 0)) return false;
  const float shared = overlap.x * overlap.y;
  const float iou = shared / (a.z * a.w + b.z * b.w - shared);
  if (!(iou > rivals->threshold)) return false;
  if (rivals->distance_power == 0) return true;
  const float2 outer = GREATER(a_high, b_high) - LESSER(a_low, b_low);
  const float2 way = a.xy - b.xy;
  const float distance = (way.x * way.x + way.y * way.y) / (outer.x * outer.x + outer.y * outer.y);
  return iou - pow(distance, rivals->distance_power) > rivals->threshold;
}

/// The hits follow the tally.
void report_hit(global Tally* tally, float4 box, Candidate candidate, int class_id) {
  const Hit hit = {{box.x, box.y, box.z, box.w}, candidate.score, class_id, candidate.index};
  ((global Hit*)(tally + 1))[atomic_inc(&tally->hits)] = hit;
}

// In these two, a work-group is a class, and reports up to `search.rounds` hits.

KERNEL(GROUP) report_winners(SEARCH_ARGUMENTS) {
  local Candidate room[GROUP + SHARES];
  const Rivals rivals = {POINTER(float4, boxes), search.nms, search.distance_power};
  global Candidate* list = POINTER(Candidate, lists) + THIS_GROUP * search.slots;
  const int count = POINTER(int, counts)[THIS_GROUP];
  Candidate winner = {0, NOBODY};
  int round = 0;
  do {
    if (LANE == 0 && round > 0) report_hit(POINTER(Tally, tally), rivals.boxes[winner.index], winner, THIS_GROUP);
    winner = next_winner(&rivals, list, count, winner.index, room);
  } while (winner.index != NOBODY && round++ < search.rounds);
  if (LANE == 0 && winner.index != NOBODY) POINTER(Tally, tally)->unfinished = 1;
}

KERNEL(GROUP) report_all(SEARCH_ARGUMENTS, int first_round) {
  const int count = POINTER(int, counts)[THIS_GROUP];
  for (int i = first_round + LANE; i < min(count, first_round + search.rounds); i += GROUP) {
    const Candidate candidate = POINTER(Candidate, lists)[THIS_GROUP * search.slots + i];
    report_hit(POINTER(Tally, tally), POINTER(float4, boxes)[candidate.index], candidate, THIS_GROUP);
  }
  if (LANE == 0 && count > first_round + search.rounds) POINTER(Tally, tally)->unfinished = 1;
}
