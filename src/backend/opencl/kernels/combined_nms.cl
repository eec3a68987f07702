// Combined NMS, by the rules of ops/nms.h.

struct Rivals {
  const global float4* boxes;
  int stride;
  float threshold;
};

/// The boxes of a list, which is one class of one image.
Rivals rivals_of(NmsTask task, const global float4* coordinates, int list) {
  const int first = list / task.classes * task.boxes * task.variants + (task.variants == 1 ? 0 : list % task.classes);
  const Rivals rivals = {coordinates + first, task.variants, task.iou_threshold};
  return rivals;
}

Corners corners_of(const Rivals* rivals, int index) {
  const float4 box = rivals->boxes[index * rivals->stride];
  const float coordinates[4] = {box.x, box.y, box.z, box.w};
  return ordered_corners(coordinates);
}

bool beats(const Rivals* rivals, int winner, int other) {
  return suppresses(corners_of(rivals, winner), corners_of(rivals, other), rivals->threshold);
}

/// A work-group is a list, and keeps up to `rounds` more of it.
KERNEL(GROUP)
select_boxes(int first_group, NmsTask task, int first_round, int rounds, ADDRESS(coordinates), ADDRESS(scores),
             ADDRESS(lists), ADDRESS(kept), ADDRESS(counts), ADDRESS(unfinished)) {
  local Candidate room[GROUP + SHARES];
  const Rivals rivals = rivals_of(task, POINTER(float4, coordinates), THIS_GROUP);
  global Candidate* list = POINTER(Candidate, lists) + THIS_GROUP * task.boxes;
  if (first_round == 0) {
    const global float* scores =
        POINTER(float, scores) + THIS_GROUP / task.classes * task.boxes * task.classes + THIS_GROUP % task.classes;
    int end = LANE;
    for (int box = LANE; box < task.boxes; box += GROUP) {
      const Candidate candidate = {scores[box * task.classes], box};
      if (!(candidate.score > task.score_threshold)) continue;
      list[end] = candidate;
      end += GROUP;
    }
    if (end < task.boxes) list[end].index = NOBODY;
  }
  Candidate winner = {0, NOBODY};
  int count = first_round;
  do {
    if (LANE == 0 && winner.index != NOBODY) {
      POINTER(Candidate, kept)[THIS_GROUP * task.class_limit + count - 1] = winner;
      POINTER(int, counts)[THIS_GROUP] = count;
    }
    winner = next_winner(&rivals, list, task.boxes, winner.index, room);
  } while (winner.index != NOBODY && count++ < min(first_round + rounds, task.class_limit));
  if (LANE == 0 && winner.index != NOBODY) *POINTER(int, unfinished) = 1;
}

/// How many of a class's kept boxes rank before a score of another class.
int count_before(const global Candidate* kept, int count, float score, bool wins_ties) {
  int low = 0;
  while (low < count) {
    const int middle = (low + count) / 2;
    if (kept[middle].score > score || (wins_ties && kept[middle].score == score)) {
      low = middle + 1;
    } else {
      count = middle;
    }
  }
  return low;
}

/// An item is a kept box, which finds its own row. The outputs start as zeros.
KERNEL(GROUP)
write_rows(int first_group, NmsTask task, ADDRESS(coordinates), ADDRESS(kept), ADDRESS(counts), ADDRESS(out_boxes),
           ADDRESS(out_scores), ADDRESS(out_classes), ADDRESS(valid)) {
  const int list = THIS_ITEM / task.class_limit;
  const int image = list / task.classes;
  const int class_id = list % task.classes;
  int row = THIS_ITEM % task.class_limit;
  if (image >= task.images || row >= POINTER(int, counts)[list]) return;
  const Candidate own = POINTER(Candidate, kept)[THIS_ITEM];
  for (int other = image * task.classes; other < (image + 1) * task.classes && row < task.rows; ++other) {
    if (other == list) continue;
    row += count_before(POINTER(Candidate, kept) + other * task.class_limit, POINTER(int, counts)[other], own.score,
                        other < list);
  }
  if (row >= task.rows) return;
  const Rivals rivals = rivals_of(task, POINTER(float4, coordinates), list);
  float4 box = rivals.boxes[own.index * rivals.stride];
  // On the bits, since a compiler may take the comparisons for a clamp that loses NaN and the sign of zero.
  const int4 clipped = box < 0 ? (int4)0 : box > 1 ? (int4)as_int(1.0f) : as_int4(box);
  POINTER(float4, out_boxes)[image * task.rows + row] = task.clip ? as_float4(clipped) : box;
  POINTER(float, out_scores)[image * task.rows + row] = own.score;
  POINTER(float, out_classes)[image * task.rows + row] = class_id;
  atomic_max(POINTER(int, valid) + image, row + 1);
}
