#include "formats/vocabulary.h"

#include <algorithm>
#include <array>

#include "formats/text.h"

namespace nightglass::vocabulary {
namespace {

/// Keys are written as "key=default" or "key", with blanks between them.
struct Words {
  std::string_view section;
  std::string_view alias;
  std::string_view keys;
  std::string_view shared_keys{};
};

constexpr std::string_view kNet =
    "width=0 height=0 channels=0 inputs=0 letter_box=0 batch=1 subdivisions=1 time_steps=1 max_batches=0 "
    "learning_rate=0.001 learning_rate_min=0.00001 momentum=0.9 decay=0.0001 policy=constant burn_in=0 power=4 step=1 "
    "scale=1 steps scales seq_scales gamma=1 sgdr_cycle sgdr_mult=2 adam=0 B1=0.9 B2=0.999 eps=0.000001 angle=0 "
    "aspect=1 saturation=1 exposure=1 hue=0 flip=1 blur=0 gaussian_noise=0 mixup=0 cutmix=0 mosaic=0 mosaic_bound=0 "
    "min_crop max_crop min_ratio max_ratio center=0 resize_step=32 label_smooth_eps=0 ema_alpha=0 loss_scale=1 "
    "dynamic_minibatch=0 optimized_memory=0 workspace_size_limit_MB=1024 use_cuda_graph=0 cudnn_half=0 attention=0 "
    "adversarial_lr=0 max_chart_loss=20 track=0 augment_speed=2 sequential_subdivisions init_sequential_subdivisions "
    "try_fix_nan=0 contrastive=0 contrastive_jit_flip=0 contrastive_color=0 unsupervised=0 equidistant_point=0 "
    "badlabels_rejection_percentage=0 num_sigmas_reject_badlabels=0 weights_reject_freq=0 notruth=0 random=0";

constexpr std::string_view kAnyLayer =
    "dontload=0 dontloadscales=0 stopbackward=0 onlyforward=0 dont_update=0 burnin_update=0 train_only_bn=0 "
    "learning_rate=1 clip=0 dontsave=0 numload=0 smooth=0 truth=0";

constexpr std::string_view kWindow = "stride=1 stride_x stride_y size padding";

constexpr std::string_view kYolo =
    "classes=20 num=1 anchors mask scale_x_y=1 nms_kind=default beta_nms=0.6 max=200 jitter=0.2 resize=1 random=0 "
    "ignore_thresh=0.5 truth_thresh=1 iou_thresh=1 iou_thresh_kind=iou iou_loss=mse iou_normalizer=0.75 "
    "obj_normalizer=1 cls_normalizer=1 delta_normalizer=1 max_delta objectness_smooth=0 label_smooth_eps=0 "
    "counters_per_class focal_loss=0 show_details=1 map";

constexpr std::array kSections{
    Words{"net", "network", kNet},
    Words{"convolutional", "conv",
          "filters=1 size=1 stride=1 stride_x stride_y pad=0 padding=0 groups=1 dilation=1 batch_normalize=0 cbn=0 "
          "activation=logistic share_index antialiasing=0 flipped=0 xnor=0 bin_output=0 coordconv=0 binary=0 sway=0 "
          "rotate=0 stretch=0 stretch_sway=0 angle=15 assisted_excitation=0 grad_centr=0 dot=0 reverse=0 stream=-1 "
          "wait_stream=-1"},
    Words{"connected", "conn", "output=1 batch_normalize=0 activation=logistic"},
    Words{"local", "", "filters=1 size=1 stride=1 pad=0 activation=logistic"},
    Words{"maxpool", "max", "antialiasing=0 maxpool_depth=0 out_channels=1 maxpool_zero_nonmax=0", kWindow},
    Words{"local_avgpool", "local_avg", kWindow},
    Words{"avgpool", "avg", ""},
    Words{"route", "", "layers groups=1 group_id=0 stream=-1 wait_stream=-1"},
    Words{"shortcut", "", "from activation=linear weights_type=none weights_normalization=none"},
    Words{"scale_channels", "", "from scale_wh=0 activation=linear"},
    Words{"sam", "", "from activation=linear"},
    Words{"upsample", "", "stride=2 scale=1"},
    Words{"reorg", "", "stride=1 reverse=0"},
    Words{"reorg3d", "", "stride=1 reverse=0"},
    Words{"crop", "", "crop_height=1 crop_width=1 noadjust=0 flip=0 angle=0 saturation=1 exposure=1 shift=0"},
    Words{"batchnorm", "", ""},
    Words{"activation", "", "activation=linear"},
    Words{"softmax", "soft", "groups=1 temperature=1 tree spatial=0 noloss=0"},
    Words{"implicit", "", "filters=128 atoms=1 mean=0 std=0.2"},
    Words{"dropout", "", "probability=0.2 dropblock=0 dropblock_size_rel=0 dropblock_size_abs=0"},
    Words{"empty", "silence", ""},
    Words{"cost", "", "type=sse scale=1 ratio=0 noobj=1 thresh=0"},
    Words{"yolo", "",
          "new_coords=0 embedding_layer track_history_size=5 sim_thresh=0.8 dets_for_track=1 dets_for_show=1 "
          "track_ciou_norm=0.01",
          kYolo},
    Words{"Gaussian_yolo", "", "yolo_point=center uc_normalizer=1", kYolo},
    Words{"region", "",
          "classes=20 num=1 anchors coords=4 softmax=0 tree map classfix=0 log=0 sqrt=0 max=200 focal_loss=0 "
          "jitter=0.2 resize=1 rescore=0 thresh=0.5 absolute=0 random=0 coord_scale=1 object_scale=1 noobject_scale=1 "
          "mask_scale=1 class_scale=1 bias_match=0 background=0"},
    Words{"detection", "",
          "classes=1 num=1 side=7 coords=4 softmax=0 sqrt=0 rescore=0 max=200 coord_scale=1 forced=0 object_scale=1 "
          "noobject_scale=1 class_scale=1 jitter=0.2 resize=1 random=0 reorg=0"},
};

constexpr std::string_view kUnsupported =
    "rnn gru lstm crnn conv_lstm history contrastive normalization lrn deconvolutional deconv logistic l2norm iseg "
    "implicit_add implicit_mul shift_channels control_channels alternate_channels select_channels focus se shuffle "
    "channel_shuffle channel_slice depthwise_convolutional route_lhalf jde";

/// What PyTorch and Keras call Darknet's activations.
constexpr auto kActivationAliases = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"silu", "swish"}, {"sigmoid", "logistic"}, {"none", "linear"}, {"identity", "linear"}, {"hardtanh", "hardtan"}});

/// Each is spelt much like one of Darknet's, and is another function.
constexpr std::string_view kUnsupportedActivations =
    "hardswish hswish hardsigmoid hsigmoid prelu rrelu frelu celu glu softplus softsign softmax";

const Words* find(std::string_view name) {
  const auto* found = std::ranges::find_if(
      kSections, [&](const Words& words) { return !name.empty() && (name == words.section || name == words.alias); });
  return found == kSections.end() ? nullptr : found;
}

struct Key {
  std::string_view name;
  std::string_view default_value;
};

std::vector<Key> parse_keys(const Words& words) {
  std::vector<Key> keys;
  for (const std::string_view list : {words.keys, words.shared_keys, words.section == "net" ? "" : kAnyLayer}) {
    for (const std::string_view item : split(list, ' ')) {
      const std::string_view name = item.substr(0, item.find('='));
      if (!item.empty()) keys.push_back({name, item.substr(std::min(item.size(), name.size() + 1))});
    }
  }
  return keys;
}

const std::vector<Key>& keys_of(std::string_view section) {
  // Never destroyed, because threads may still run at exit.
  static const auto* const kParsed = [] {
    auto* parsed = new std::array<std::vector<Key>, kSections.size()>;
    std::ranges::transform(kSections, parsed->begin(), parse_keys);
    return parsed;
  }();
  return (*kParsed)[find(section) - kSections.data()];
}

}  // namespace

std::optional<std::string_view> section(std::string_view name) {
  const Words* words = find(name);
  return words != nullptr ? std::optional(words->section) : std::nullopt;
}

bool is_unsupported_section(std::string_view name) {
  return std::ranges::count(split(kUnsupported, ' '), name) > 0;
}

std::string usual_activation(std::string_view name) {
  const std::string lower = lower_case(name);
  const auto* alias = std::ranges::find_if(kActivationAliases, [&](const auto& pair) { return pair.first == lower; });
  return alias == kActivationAliases.end() ? lower : std::string(alias->second);
}

std::string_view why_activation_is_refused(std::string_view name) {
  const std::string plain = replace_all(replace_all(name, "_", ""), "-", "");
  if (plain == "leakyrelu" || plain == "lrelu") return "does not say its slope. Write leaky for 0.1, or relie for 0.01";
  if (std::ranges::count(split(kUnsupportedActivations, ' '), plain) == 0) return "";
  return "is not supported, and none of Darknet's is the same function. docs/files.md lists them";
}

std::vector<std::string_view> sections() {
  std::vector<std::string_view> names(kSections.size());
  std::ranges::transform(kSections, names.begin(), &Words::section);
  return names;
}

std::optional<std::string_view> default_value(std::string_view section, std::string_view key) {
  const std::vector<Key>& known = keys_of(section);
  const auto found = std::ranges::find(known, key, &Key::name);
  return found != known.end() ? std::optional(found->default_value) : std::nullopt;
}

std::vector<std::string_view> keys(std::string_view section) {
  std::vector<std::string_view> names;
  for (const Key& key : keys_of(section)) names.push_back(key.name);
  return names;
}

}  // namespace nightglass::vocabulary
