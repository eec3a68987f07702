// Greedy suppression without a sort, for detection and for combined NMS. A work-group has one class's list. In each
// round it drops what the last winner beats, and finds the best of the rest. All its state is the list, so it can stop
// after any round and go on in another launch.

// A fused multiply-add would move overlaps across the threshold, so this file comes before ops/box.h.
#pragma OPENCL FP_CONTRACT OFF

#define NOBODY (-1)

/// The program's own: the boxes, and when one of them suppresses another.
typedef struct Rivals Rivals;
bool beats(const Rivals* rivals, int winner, int other);

Candidate better(Candidate a, Candidate b) {
  const bool first = a.score != b.score ? a.score > b.score : a.index < b.index;
  return b.index == NOBODY || (a.index != NOBODY && first) ? a : b;
}

/// One round, after `winner`, which may be NOBODY. Each item keeps every GROUPth entry of the list, and closes the gaps
/// among its own, which end at `count` or at NOBODY. `room` holds GROUP + SHARES candidates.
Candidate next_winner(const Rivals* rivals, global Candidate* list, int count, int winner, local Candidate* room) {
  Candidate best = {0, NOBODY};
  int end = LANE;
  for (int i = LANE; i < count && list[i].index != NOBODY; i += GROUP) {
    const Candidate candidate = list[i];
    if (winner != NOBODY && (candidate.index == winner || beats(rivals, winner, candidate.index))) continue;
    if (end != i) list[end] = candidate;
    end += GROUP;
    best = better(best, candidate);
  }
  if (end < count) list[end].index = NOBODY;

  room[LANE] = best;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (LANE < SHARES) {
    for (int i = LANE + SHARES; i < GROUP; i += SHARES) best = better(best, room[i]);
    room[GROUP + LANE] = best;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int i = 0; i < SHARES; ++i) best = better(best, room[GROUP + i]);
  return best;
}
