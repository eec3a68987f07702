// The kernels that go through the phases of ops/losses.h.

/// The work-group's first item stores the image's.
void store_sums(Operands in, local float8* room, float* sums) {
  vstore8(group_sum(room, vload8(0, sums)), 0, sums);
  vstore8(group_sum(room, vload8(1, sums)), 1, sums);
  for (int i = 0; LANE == 0 && i < LossSums::kCount; ++i) stored_sums(in)[i] = sums[i];
}

/// An item's share of ops::LossSums, in two whole vectors.
#define ZERO_SUMS(name) float name[16] = {0}

/// The first kernel has an item for each slot. The second has a work-group for each image.
#define DETECTOR_LOSS(name, Op)                                                                                  \
  KERNEL(GROUP) run_##name##_loss(STEP_ARGUMENTS(Op)) {                                                          \
    const Operands in = OPERANDS(THIS_ITEM / items);                                                             \
    if (THIS_ITEM < items * batch) name##_begin_slot(op, in, THIS_ITEM % items);                                 \
  }                                                                                                              \
  KERNEL(GROUP) finish_##name##_loss(STEP_ARGUMENTS(Op)) {                                                       \
    local float8 room[GROUP + SHARES];                                                                           \
    const Operands in = OPERANDS(THIS_GROUP);                                                                    \
    const Part part = {LANE, GROUP};                                                                             \
    ZERO_SUMS(sums);                                                                                             \
    name##_apply_truths(op, in, part, sums);                                                                     \
    barrier(CLK_GLOBAL_MEM_FENCE);                                                                               \
    for (int i = LANE; i < slot_count(op.head, in.input.shape); i += GROUP) name##_finish_slot(op, in, i, sums); \
    store_sums(in, room, sums);                                                                                  \
  }

DETECTOR_LOSS(yolo, YoloLoss)
DETECTOR_LOSS(region, RegionLoss)

KERNEL(GROUP) finish_class_loss(STEP_ARGUMENTS(ClassLoss)) {
  local float8 room[GROUP + SHARES];
  const Operands in = OPERANDS(THIS_GROUP);
  ZERO_SUMS(sums);
  for (int k = LANE; k < elements(in.input.shape); k += GROUP) class_finish_slot(op, in, k, sums);
  store_sums(in, room, sums);
}
