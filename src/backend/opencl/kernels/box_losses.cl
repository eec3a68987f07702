// ops/box_losses.h. A box is its centre and its size, and each float2 is across and down.

#define PI_SQUARED 9.8696044f

typedef struct {
  float4 predicted, truth;
  float2 overlap;  ///< Negative for a gap.
  float2 outer;
  /// 1 if the prediction's edge lies inside, or outside, the truth's.
  float2 low_inside, high_inside, low_outside, high_outside;
  float areas, shared, joined;
  bool apart;
} BoxPair;

float2 one_if(int2 condition) {
  return condition ? (float2)1 : (float2)0;
}

BoxPair box_pair(float4 predicted, float4 truth) {
  const float2 low = predicted.xy - predicted.zw / 2;
  const float2 high = predicted.xy + predicted.zw / 2;
  const float2 true_low = truth.xy - truth.zw / 2;
  const float2 true_high = truth.xy + truth.zw / 2;
  const float2 overlap = LESSER(high, true_high) - GREATER(low, true_low);
  const float areas = predicted.z * predicted.w + truth.z * truth.w;
  const float shared = overlap.x * overlap.y;
  const BoxPair pair = {predicted,
                        truth,
                        overlap,
                        GREATER(high, true_high) - LESSER(low, true_low),
                        one_if(low > true_low),
                        one_if(high < true_high),
                        one_if(low < true_low),
                        one_if(high > true_high),
                        areas,
                        shared,
                        areas - shared,
                        !(overlap.x > 0 && overlap.y > 0)};
  return pair;
}

BoxPair concentric_pair(float2 size, float4 truth) {
  return box_pair((float4)(0, 0, size), (float4)(0, 0, truth.zw));
}

float iou(BoxPair pair) {
  return pair.apart ? 0 : pair.shared / pair.joined;
}

float giou(BoxPair pair) {
  const float outer = pair.outer.x * pair.outer.y;
  return outer == 0 ? iou(pair) : iou(pair) - (outer - (pair.apart ? pair.areas : pair.joined)) / outer;
}

float aspect_angle(BoxPair pair) {
  return atan(pair.truth.z / pair.truth.w) - atan(pair.predicted.z / pair.predicted.w);
}

float aspect_term(BoxPair pair) {
  return 4 * square(aspect_angle(pair)) / PI_SQUARED;
}

float aspect_weight(BoxPair pair, float overlap) {
  return aspect_term(pair) / (1 - overlap + aspect_term(pair) + 1e-6f);
}

float concentric_overlap(BoxPair pair, int kind) {
  if (kind == Overlap_giou) return giou(pair);
  return kind == Overlap_ciou ? iou(pair) - aspect_weight(pair, iou(pair)) * aspect_term(pair) : iou(pair);
}

/// Of both low edges, or of both high ones.
float2 edge_deltas(BoxPair pair, int kind, float outwards, float2 inside, float2 outside) {
  const float2 shared_slope = outwards * pair.overlap.yx * inside;
  const float2 joined_slope = outwards * pair.predicted.wz - shared_slope;
  const float2 iou_slope =
      pair.joined > 0 ? (pair.joined * shared_slope - pair.shared * joined_slope) / square(pair.joined) : (float2)0;
  if (kind != Overlap_giou) return iou_slope;
  const float outer = pair.outer.x * pair.outer.y;
  const float2 outer_slope = (outer * joined_slope - pair.joined * outwards * pair.outer.yx * outside) / square(outer);
  return pair.apart ? outer_slope : iou_slope + outer_slope;
}

float4 box_delta(BoxPair pair, int kind) {
  const float2 low = edge_deltas(pair, kind, -1, pair.low_inside, pair.low_outside);
  const float2 high = edge_deltas(pair, kind, 1, pair.high_inside, pair.high_outside);
  float4 result = (float4)(low + high, high - low);
  if (kind == Overlap_iou || kind == Overlap_giou) return result;

  if (pair.apart) result = 0;
  const float2 way = pair.truth.xy - pair.predicted.xy;
  const float diagonal = square(pair.outer.x) + square(pair.outer.y);
  const float pull = (square(way.x) + square(way.y)) / square(diagonal);
  result.xy += 2 * way / diagonal - 2 * pair.outer * (pair.high_outside - pair.low_outside) * pull;
  result.zw += pair.outer * (pair.high_outside + pair.low_outside) * pull;
  if (kind == Overlap_ciou) {
    const float turn = aspect_weight(pair, pair.shared / pair.joined) * 8 * aspect_angle(pair) / PI_SQUARED;
    result.zw += turn * (float2)(pair.predicted.w, -pair.predicted.z);
  }
  return result;
}
