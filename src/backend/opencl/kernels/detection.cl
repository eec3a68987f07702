// From the heads of some images to their hits. Each class of each image has a list with room for every slot.

typedef struct {
  Query of[kMostSearched];
} Queries;

#define SEARCH_ARGUMENTS \
  int first_group, Search search, Queries queries, ADDRESS(counts), ADDRESS(tally), ADDRESS(boxes), ADDRESS(lists)

/// So many items share the classes of each slot of each image.
KERNEL(GROUP)
decode_head(SEARCH_ARGUMENTS, Head head, TENSOR(input), ADDRESS(table), int first_slot, int slots, int sharers) {
  const int image = THIS_ITEM / sharers / slots;
  if (image >= search.images) return;
  const Query query = queries.of[image];
  SoftmaxMemo memo = {-1};
  const Slot slot = slot_at(head, POINTER(float, table), IMAGE(input, search.first_image + image),
                            THIS_ITEM / sharers % slots, &memo);
  if (input_view.is_half && !isfinite(stored_field(slot, box_fields(head)))) POINTER(Tally, tally)->overflowed = 1;
  if (!may_score(slot, query.threshold)) return;
  const int share = THIS_ITEM % sharers;
  if (share == 0)
    POINTER(CenterBox, boxes)[image * search.slots + first_slot + slot.index] = box_in_image(slot, query.to_image);
  const float weight = score_weight(slot);
  // Of a tree, only the deepest likely node counts.
  for (int k = head.classes - 1 - share; k >= 0; k -= sharers) {
    const float score = head.tree ? node_probability(slot, k, 0.5f) : weight * class_field(slot, k);
    if (!(score > (head.tree ? 0 : query.threshold))) continue;
    const Candidate candidate = {score, first_slot + slot.index};
    const int list = image * search.classes + k;
    POINTER(Candidate, lists)[list * search.slots + atomic_inc(POINTER(int, counts) + list)] = candidate;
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

/// The hits follow the tally. Each has its list in place of its class, which tells the host the image too.
void report_hit(global Tally* tally, CenterBox box, Candidate candidate, int list) {
  const Hit hit = {box, candidate.score, list, candidate.index};
  ((global Hit*)(tally + 1))[atomic_inc(&tally->hits)] = hit;
}

// In these two, a work-group is a list, and reports up to `search.rounds` hits. Each leaves the other's images alone.

KERNEL(GROUP) report_winners(SEARCH_ARGUMENTS) {
  local Candidate room[GROUP + SHARES];
  const int image = THIS_GROUP / search.classes;
  const Rivals rivals = {POINTER(CenterBox, boxes) + image * search.slots, queries.of[image].nms,
                         search.distance_power};
  global Candidate* list = POINTER(Candidate, lists) + THIS_GROUP * search.slots;
  const int count = rivals.threshold > 0 ? POINTER(int, counts)[THIS_GROUP] : 0;
  Candidate winner = {0, NOBODY};
  int round = 0;
  do {
    // The last item has the least to do in a round.
    if (LANE == GROUP - 1 && round > 0)
      report_hit(POINTER(Tally, tally), rivals.boxes[winner.index], winner, THIS_GROUP);
    winner = next_winner(&rivals, list, count, winner.index, room);
  } while (winner.index != NOBODY && round++ < search.rounds);
  if (LANE == 0 && winner.index != NOBODY) POINTER(Tally, tally)->unfinished = 1;
}

KERNEL(GROUP) report_all(SEARCH_ARGUMENTS, int first_round) {
  const int image = THIS_GROUP / search.classes;
  const int count = queries.of[image].nms > 0 ? 0 : POINTER(int, counts)[THIS_GROUP];
  for (int i = first_round + LANE; i < min(count, first_round + search.rounds); i += GROUP) {
    const Candidate candidate = POINTER(Candidate, lists)[THIS_GROUP * search.slots + i];
    report_hit(POINTER(Tally, tally), POINTER(CenterBox, boxes)[image * search.slots + candidate.index], candidate,
               THIS_GROUP);
  }
  if (LANE == 0 && count > first_round + search.rounds) POINTER(Tally, tally)->unfinished = 1;
}
