// From one image's heads to its hits. Each class has a list with room for every slot.

#define SEARCH_ARGUMENTS int first_group, Search search, ADDRESS(counts), ADDRESS(tally), ADDRESS(boxes), ADDRESS(lists)

/// An item is a slot.
KERNEL(GROUP) decode_head(SEARCH_ARGUMENTS, Head head, TENSOR(input), ADDRESS(table), int first_slot, int slots) {
  if (THIS_ITEM >= slots) return;
  SoftmaxMemo memo = {-1};
  const Slot slot = slot_at(head, POINTER(float, table), IMAGE(input, search.image), THIS_ITEM, &memo);
  if (input_view.is_half && !isfinite(stored_field(slot, box_fields(head)))) POINTER(Tally, tally)->overflowed = 1;
  if (!may_score(slot, search.threshold)) return;
  POINTER(CenterBox, boxes)[first_slot + THIS_ITEM] = box_in_image(slot, search.to_image);
  const float weight = score_weight(slot);
  // Of a tree, only the deepest likely node counts.
  for (int k = head.classes - 1; k >= 0; --k) {
    const float score = head.tree ? node_probability(slot, k, 0.5f) : weight * class_field(slot, k);
    if (!(score > (head.tree ? 0 : search.threshold))) continue;
    const Candidate candidate = {score, first_slot + THIS_ITEM};
    POINTER(Candidate, lists)[k * search.slots + atomic_inc(POINTER(int, counts) + k)] = candidate;
    if (head.tree) return;
  }
}

struct Rivals {
  const global CenterBox* boxes;
  float threshold, distance_power;
};

bool beats(const Rivals* rivals, int winner, int other) {
  return overlaps(rivals->boxes[winner], rivals->boxes[other], rivals->threshold, rivals->distance_power);
}

/// The hits follow the tally.
void report_hit(global Tally* tally, CenterBox box, Candidate candidate, int class_id) {
  const Hit hit = {box, candidate.score, class_id, candidate.index};
  ((global Hit*)(tally + 1))[atomic_inc(&tally->hits)] = hit;
}

// In these two, a work-group is a class, and reports up to `search.rounds` hits.

KERNEL(GROUP) report_winners(SEARCH_ARGUMENTS) {
  local Candidate room[GROUP + SHARES];
  const Rivals rivals = {POINTER(CenterBox, boxes), search.nms, search.distance_power};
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
    report_hit(POINTER(Tally, tally), POINTER(CenterBox, boxes)[candidate.index], candidate, THIS_GROUP);
  }
  if (LANE == 0 && count > first_round + search.rounds) POINTER(Tally, tally)->unfinished = 1;
}
