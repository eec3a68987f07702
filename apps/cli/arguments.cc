// The only file that includes CLI11, which is slow to compile.

#include <fmt/core.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "base/strings.h"
#include "console.h"
#include "subcommands.h"

namespace nightglass::cli {
namespace {

constexpr int kMostCallersOrImages = 1024;

Size parse_size(std::string_view text) {
  const std::size_t cross = text.find_first_of("xX");
  const int width = parse_number<int>(text.substr(0, cross)).value_or(0);
  const int height = cross == text.npos ? width : parse_number<int>(text.substr(cross + 1)).value_or(0);
  if (width < 1 || height < 1) {
    throw ArgumentError(fmt::format("--size is \"{}\"; expected a width and a height, as in 416x416", text));
  }
  return {width, height};
}

Resize parse_resize(std::string_view text) {
  if (text == "darknet") return Resize::darknet;
  if (text == "opencv") return Resize::opencv;
  throw ArgumentError(fmt::format("--resize is \"{}\"; expected darknet or opencv", text));
}

OnnxOutputs parse_outputs(std::string_view text) {
  if (text == "heads") return OnnxOutputs::heads;
  if (text == "boxes") return OnnxOutputs::boxes;
  if (text == "nms") return OnnxOutputs::nms;
  throw ArgumentError(fmt::format("--outputs is \"{}\"; expected heads, boxes or nms", text));
}

/// The numbers of a line or a zone. Blanks, brackets and semicolons may group them.
std::vector<Point> parse_points(const std::string& option, const std::string& text, std::string_view expected) {
  constexpr std::string_view kSeparators = ", ;()[]";
  std::vector<float> numbers;
  bool is_valid = true;
  for (std::size_t start = 0; (start = text.find_first_not_of(kSeparators, start)) != text.npos;) {
    const std::size_t end = text.find_first_of(kSeparators, start);
    const std::optional<float> number = parse_number<float>(std::string_view(text).substr(start, end - start));
    is_valid &= number.has_value();
    numbers.push_back(number.value_or(0));
    start = end;
  }
  if (!is_valid || numbers.size() % 2 == 1 || (option == "--line" ? numbers.size() != 4 : numbers.size() < 6)) {
    throw ArgumentError(fmt::format("{} is \"{}\"; expected {}", option, text, expected));
  }
  std::vector<Point> points;
  for (std::size_t i = 0; i < numbers.size(); i += 2) points.push_back({numbers[i], numbers[i + 1]});
  return points;
}

/// Declares the options of one subcommand. All values are parsed here, so that all errors read alike.
class Options {
 public:
  explicit Options(CLI::App& app) : app_(app) {}

  CLI::Option* value(const std::string& name, const std::string& placeholder, const std::string& help,
                     const std::function<void(const std::string&)>& take) {
    return app_.add_option_function<std::string>(name, take, help)->type_name(placeholder);
  }

  CLI::Option* path(const std::string& name, const std::string& placeholder, const std::string& help,
                    std::filesystem::path& target) {
    return value(name, placeholder, help, [&target, name](const std::string& text) {
      if (text.empty()) throw ArgumentError(fmt::format("{} is empty; expected a path", name));
      target = text;
    });
  }

  template <class Number>
  void number(const std::string& name, const std::string& help, Number& target, Number least, Number most) {
    constexpr bool kWhole = std::is_integral_v<Number>;
    const std::string with_default = target < least ? help : fmt::format("{} [{}]", help, target);
    value(name, kWhole ? "N" : "X", with_default, [=, &target](const std::string& text) {
      const auto parsed = parse_number<Number>(text);
      if (!parsed || !(*parsed >= least && *parsed <= most)) {
        throw ArgumentError(fmt::format("{} is \"{}\"; expected a {}number from {} to {}", name, text,
                                        kWhole ? "whole " : "", least, most));
      }
      target = *parsed;
    });
  }

  /// An option that may be given several times.
  void each(const std::string& name, const std::string& placeholder, const std::string& help,
            const std::function<void(const std::string&)>& take) {
    value(name, placeholder, help, take)->trigger_on_parse();
  }

  void words(const std::string& name, const std::string& help, std::vector<std::string>& target) {
    app_.add_option(name, target, help)->type_name("")->take_all();
  }

  template <class Target>
  void seconds(const std::string& name, const std::string& help, Target& target) {
    value(name, "SECONDS", help, [&target, name](const std::string& text) {
      const auto parsed = parse_number<double>(text);
      if (!parsed || !(*parsed >= 0)) throw ArgumentError(fmt::format("{} is \"{}\"; expected seconds", name, text));
      target = std::chrono::duration<double>(*parsed);
    });
  }

  template <class Target>
  void bytes(const std::string& name, const std::string& help, Target& target) {
    value(name, "SIZE", help, [&target](const std::string& text) { target = parse_bytes(text); });
  }

  template <class Target, class Value>
  void flag(const std::string& name, const std::string& help, Target& target, Value when_given) {
    app_.add_flag_callback(name, [&target, when_given] { target = when_given; }, help);
  }

  void model(ModelChoice& choice) {
    model_path(choice);
    loading(choice.options);
  }

  void model_path(ModelChoice& choice) {
    path("MODEL", "", "A .cfg file, a folder that holds one model, demo, or a name such as yolov4-tiny", choice.path)
        ->required();
  }

  void model_files(LoadOptions& load) {
    path("--weights", "FILE", "The weights, if they are not beside the cfg", load.weights);
    path("--names", "FILE", "The class names, if they are not beside the cfg", load.names);
  }

  void loading(LoadOptions& load) {
    model_files(load);
    device(load, "auto, fp32, fp16 on a GPU, or bf16 or int8 on a CPU [auto]");
    calibration(load.calibration);
  }

  void calibration(std::filesystem::path& file) {
    path("--calibration", "FILE", "For int8: what quantize wrote, if it is not beside the weights", file);
  }

  /// For LoadOptions and TrainerOptions.
  template <class Settings>
  void device(Settings& load, const std::string& precisions) {
    value("--device", "NAME", "auto, cpu, cuda, cuda:N, opencl, opencl:N or reference [auto]",
          [&load](const std::string& text) { load.device = text; });
    value("--precision", "NAME", precisions, [&load](const std::string& text) { load.precision = text; });
    number("--threads", "CPU threads; 0 for all", load.threads, 0, kMostCallersOrImages);
    value("--size", "WxH", "Replaces the cfg's width and height",
          [&load](const std::string& text) { load.size = parse_size(text); });
    bytes("--memory-limit", "The most memory to use on the device, as in 512M", load.memory_limit);
  }

  void describe(const std::string& name, const std::string& help) { app_.get_option(name)->description(help); }

  void reading(ReadOptions& options) {
    flag("--ignore-exif", "Take the pixels as stored, whichever way up the camera was", options.ignore_exif, true);
  }

  void letterbox(std::optional<bool>& choice) {
    flag("--letterbox", "Keep the image's proportions, whatever the cfg says", choice, true);
    flag("--no-letterbox", "Stretch the image, whatever the cfg says", choice, false);
  }

  void detection(DetectOptions& options) {
    number("--threshold", "Report scores above this", options.threshold, 0.0F, 1.0F);
    number("--nms", "The overlap above which the weaker box goes; 0 keeps all", options.nms, 0.0F, 1.0F);
    letterbox(options.letterbox);
    flag("--tile", "Look at large pictures in tiles, to find small objects", options.tile, true);
    each("--classes", "LIST", "Only these, by name or number, as in person,2", [&options](const std::string& text) {
      for (ClassChoice& choice : parse_classes(text)) options.classes.push_back(std::move(choice));
    });
    flag("--agnostic-nms", "Let a box suppress those of other classes too", options.agnostic_nms, true);
  }

  void tracking(VideoOptions& video) {
    flag("--track", "Give each object of a video a number that stays", video.track, true);
    each("--line", "X1,Y1,X2,Y2", "Count the objects that cross this line", [&video](const std::string& text) {
      const std::vector<Point> ends = parse_points("--line", text, "X1,Y1,X2,Y2 in pixels");
      validate(video.lines.emplace_back(Line{ends[0], ends[1]}));
    });
    each("--zone", "X1,Y1,...", "Count the objects in this polygon", [&video](const std::string& text) {
      validate(video.zones.emplace_back(Zone{parse_points("--zone", text, "X,Y in pixels for at least 3 corners")}));
    });
    number("--max-gap", "Seconds for which a hidden object keeps its number", video.max_gap, 0.0, 86400.0);
  }

  void data(std::filesystem::path& file) {
    path("DATA", "", "A dataset: a folder, a data.yaml, a COCO file or a .data file", file)->required();
  }

  void images(Inputs& inputs, Resize& resize) {
    words("INPUT", "Images, videos, folders, list files, cameras (0) and streams (rtsp://...)", inputs.paths);
    reading(inputs.options);
    value("--resize", "NAME", "darknet, or opencv to match OpenCV's importer and Darknet's video [darknet]",
          [&resize](const std::string& text) { resize = parse_resize(text); });
    number("--frames", "End each video after so many frames", inputs.most_frames, std::int64_t{1},
           std::int64_t{INT64_MAX});
    number("--every", "Use every Nth frame of a video", inputs.video.every, 1, 1'000'000'000);
    flag("--live", "Take a stream's newest frame and reconnect, even if it has a length", inputs.video.live, true);
    flag("--no-live", "Take every frame of a camera or a stream, and end when it does", inputs.video.live, false);
    seconds("--stall", "A camera or a stream that is silent for this long is lost [5]", inputs.video.stall);
    seconds("--reconnect", "Give a lost one up after this long [never]", inputs.video.reconnect);
    path("--tls-ca", "FILE", "Trust these certificates for streams, such as a camera's own", inputs.video.tls_ca);
    flag("--no-verify-tls", "Trust any server, so anyone on the way can read the stream", inputs.video.verify_tls,
         false);
  }

 private:
  CLI::App& app_;
};

void declare(Options& options, DetectRequest& request) {
  options.model(request.model);
  options.images(request.inputs, request.options.resize);
  options.detection(request.options);
  options.path("--draw", "DIR", "Write the images and videos with labelled boxes into this folder", request.draw);
  options.tracking(request.inputs.video);
  options.path("--crops", "DIR", "Write a picture of each box into this folder", request.crops);
  options.path("--labels", "DIR", "Write the boxes as label files into this folder", request.labels);
  options.value("--label-format", "NAME", "yolo, coco or voc [yolo]",
                [&request](const std::string& text) { request.label_format = parse_label_format(text); });
}

void declare(Options& options, ClassifyRequest& request) {
  options.model(request.model);
  options.images(request.inputs, request.options.resize);
  options.number("--top", "How many classes to report", request.options.top, 1, 1'000'000);
}

void declare(Options& options, RunRequest& request) {
  options.model(request.model);
  options.path("--input", "FILE", "A .npy file of NxCxHxW floats", request.input)->required();
  options.path("--output", "DIR", "The folder for output_0.npy, output_1.npy, ...", request.output)->required();
}

void declare(Options& options, ExportRequest& request) {
  OnnxOptions& onnx = request.options;
  options.model_path(request.model);
  options.model_files(request.model.options);
  options.path("--output", "FILE", "The .onnx file to write", request.output)->required();
  options.value("--outputs", "NAME", "heads as from run, boxes with all their scores, or nms as from detect [heads]",
                [&onnx](const std::string& text) { onnx.outputs = parse_outputs(text); });
  options.value("--size", "WxH", "Replaces the cfg's width and height",
                [&onnx](const std::string& text) { onnx.size = parse_size(text); });
  options.letterbox(onnx.letterbox);
  options.number("--threshold", "For nms: report scores above this", onnx.threshold, 0.0F, 1.0F);
  options.number("--nms", "For nms: the overlap above which the weaker box goes; 0 keeps all", onnx.nms, 0.0F, 1.0F);
  options.number("--max-detections", "For nms: the rows of the outputs", onnx.max_detections, 1, 3840);
  options.value("--precision", "NAME", "fp32, or int8 for the QDQ form [fp32]",
                [&onnx](const std::string& text) { onnx.precision = text; });
  options.calibration(onnx.calibration);
}

void declare(Options& options, QuantizeRequest& request) {
  QuantizeOptions& settings = request.options;
  options.model_path(request.model);
  options.words("INPUT", "Pictures like those the model will see: images, folders, list files, videos", request.inputs);
  options.model_files(request.model.options);
  options.path("--output", "FILE", "The calibration to write [beside the weights]", request.output);
  options.path("--data", "DATA", "Labelled images, as for eval, for the mAP before and after", settings.data);
  options.number("--tolerance", "Layers stay in float until the outputs' relative error is at most this",
                 settings.tolerance, 0.0F, 1.0F);
  options.value("--size", "WxH", "Replaces the cfg's width and height",
                [&settings](const std::string& text) { settings.size = parse_size(text); });
  options.number("--threads", "CPU threads; 0 for all", settings.threads, 0, kMostCallersOrImages);
  options.letterbox(settings.letterbox);
  options.reading(settings.read);
}

void declare(Options& options, InfoRequest& request) {
  options.model(request.model);
}

void declare(Options& options, BenchRequest& request) {
  options.model(request.model);
  options.number("--batch", "Images in one run of the network", request.batch, 1, kMostCallersOrImages);
  options.number("--callers", "Also measure the rate of this many threads", request.callers, 1, kMostCallersOrImages);
  options.number("--runs", "Timed runs", request.timing.runs, 1, 1'000'000);
  options.flag("--profile", "Also time each step of the network", request.timing.profile, true);
}

void declare(Options& options, CheckRequest& request) {
  CheckOptions& check = request.options;
  options.data(request.data);
  options.path("CFG", "", "The network's .cfg file, or the model to start from", request.cfg);
  options.path("--weights", "FILE", "Weights to start from: a whole network's, or a backbone", check.weights);
  options.flag("--clear", "Take the weights' count of iterations as 0", check.clear, true);
  options.path("--names", "FILE", "Replaces the dataset's class names", check.names);
  options.value("--size", "WxH", "Replaces the cfg's width and height",
                [&check](const std::string& text) { check.size = parse_size(text); });
  options.number("--threads", "Threads that decode; 0 for all", check.threads, 0, kMostCallersOrImages);
  options.reading(check.read);
}

/// What decides the files that a run begins with.
void declare_preparation(Options& options, TrainRequest& request) {
  TrainOptions& train = request.options;
  options.path("DATASET", "", "A folder of labelled pictures, a data.yaml, a COCO file or a .data file", request.data)
      ->required();
  options.path("MODEL", "", "The detector to start from, as in yolov4-tiny", request.model)->required();
  options.path("--out", "DIR", "The folder for the files [run]", train.out);
  options.path("--weights", "FILE", "Weights to start from: a whole network's, or a backbone", train.trainer.weights);
  options.path("--names", "FILE", "Replaces the dataset's class names, or gives it some", train.names);
  options.number("--iterations", "The length of the schedule", request.iterations, 1, 1'000'000'000);
  options.number("--batch", "Images in one iteration", train.batch, 2, 1024);
  options.number("--seed", "The same seed gives the same weights", train.trainer.seed, std::uint64_t{0},
                 ~std::uint64_t{0});
  options.flag("--overwrite", "Replace an earlier run in the folder", train.overwrite, true);
  options.flag("--tile", "Train on the tiles that detect --tile looks at", train.tile, true);
  options.device(train.trainer, "auto, fp32 or bf16; auto is bf16 on a CUDA card that has it [auto]");
  options.describe("--device", "auto, cpu, cuda, cuda:N, opencl, opencl:N or reference; several as in cuda:0,1 [auto]");
  options.reading(train.read);
}

void declare(Options& options, PrepareRequest& request) {
  declare_preparation(options, request);
}

void declare(Options& options, TrainRequest& request) {
  TrainOptions& train = request.options;
  declare_preparation(options, request);
  options.describe("MODEL", "The detector to start from, as in yolov4-tiny. After a .data file, the cfg to follow");
  options.describe("--out", "The folder for the results [run, or the .data file's backup]");
  options.flag("--resume", "Go on from the folder's checkpoint", train.resume, true);
  options.number("--patience", "End after so many evaluations without a gain [12; never for a .data file]",
                 train.patience, 1, 1'000'000);
  options.path("--samples", "DIR", "Write the first batch as the network gets it, with its boxes", train.samples);
  options.flag("--map", "For a .data file: evaluate now and then, and keep the best weights", train.evaluate, true);
  options.flag("--clear", "For a .data file: take the weights' count of iterations as 0", train.trainer.clear, true);
}

void declare(Options& options, EvalRequest& request) {
  EvaluateOptions& eval = request.options;
  options.data(request.data);
  options.model(request.model);
  options.value("--split", "NAME", "The images: train, valid, test or all [valid]",
                [&eval](const std::string& text) { eval.split = text == "val" ? "valid" : text; });
  options.path("--list", "FILE", "The images, in place of the dataset's", eval.list);
  options.path("--annotations", "FILE", "A COCO instances file, for COCO's figures", eval.annotations);
  options.path("--plots", "DIR", "Write precision-recall plots into this folder", eval.plots);
  options.path("--report", "DIR", "Write DIR/index.html, a page that shows where the model fails", eval.report);
  options.number("--iou", "The overlap with its truth that mAP asks of a detection", eval.iou, 0.0F, 1.0F);
  options.number("--threshold", "Scores above this count for precision, recall, F1 and confusion", eval.threshold, 0.0F,
                 1.0F);
  options.number("--points", "Levels of recall for mAP, such as 11 or 101; 0 for the whole area", eval.points, 0,
                 100'000);
  options.number("--top", "A classifier's k [the .data file's top, or 5]", eval.top, 1, 1'000'000);
  options.letterbox(eval.letterbox);
  options.flag("--tile", "Look at the pictures in tiles, as detect --tile does", eval.tile, true);
  options.reading(eval.read);
}

void declare(Options& options, AnchorsRequest& request) {
  AnchorOptions& anchors = request.options;
  options.data(request.data);
  options.number("--count", "How many anchors: the cfg's num", anchors.count, 1, 1000);
  options.value("--size", "WxH", "The network's width and height, or the grid's for [region] [416x416]",
                [&anchors](const std::string& text) { anchors.size = parse_size(text); });
  options.number("--seed", "Chooses the boxes to start from", anchors.seed, 0U, ~0U);
  options.number("--threads", "Threads that decode; 0 for all", anchors.threads, 0, kMostCallersOrImages);
}

void declare(Options& options, PullRequest& request) {
  options.words("NAME", "Models, such as yolov4-tiny", request.names);
  options.flag("--list", "Show the names, and which are here already", request.list, true);
  options.value("--mirror", "ADDRESS", "A folder on a server that has the files [NIGHTGLASS_MIRROR]",
                [&request](const std::string& text) { request.mirror = text; });
}

void declare(Options& options, ServeRequest& request) {
  options.words("MODEL", "Models, each served under the name of its folder or cfg", request.models);
  options.loading(request.load);
  options.detection(request.detect);
  options.value("--host", "ADDRESS", "Where to listen; 0.0.0.0 for all of the machine's addresses [127.0.0.1]",
                [&request](const std::string& text) { request.host = text; });
  options.number("--port", "0 takes any that is free", request.port, 0, 65535);
  options.value("--api-key", "KEY", "What clients must send as a bearer token or as X-API-Key [NIGHTGLASS_API_KEY]",
                [&request](const std::string& text) { request.api_key = text; });
  options.path("--tls-cert", "FILE", "Serve HTTPS with this chain of certificates, in PEM", request.tls_certificate);
  options.path("--tls-key", "FILE", "The certificate's private key, in PEM", request.tls_key);
  options.number<std::size_t>("--queue", "Requests that may wait for each model", request.queue, 0, 1'000'000);
  options.seconds("--timeout", "How long a request may wait for its turn [30]", request.timeout);
  options.seconds("--client-timeout", "How long a client may idle, send or receive [60]", request.client_timeout);
  options.bytes("--max-body", "The largest request [64M]", request.max_body);
  options.bytes("--max-buffered", "All bodies together [256M, or twice --max-body]", request.max_buffered);
  options.number<std::int64_t>("--max-pixels", "The largest picture", request.max_pixels, 1, 1 << 28);
  options.number<std::size_t>("--max-connections", "Open at once", request.max_connections, 1, 1'000'000);
}

void declare(Options& /*options*/, DoctorRequest& /*request*/) {}

template <class Request>
void add_command(CLI::App& app, const std::string& name, const std::string& summary, Status& status) {
  CLI::App& command = *app.add_subcommand(name, summary);
  const auto request = std::make_shared<Request>();
  const auto format = std::make_shared<Format>(Format::text);
  Options options(command);
  declare(options, *request);
  options.flag("--json", "Print one JSON object a line", *format, Format::json);
  command.final_callback([request, format, &status] { status = execute(*request, *format); });
}

/// CLI11 lists unexpected arguments backwards, and takes a misspelt command for a missing one.
std::string explain(const CLI::App& app, const CLI::ParseError& error) {
  const std::vector<std::string> unexpected = app.remaining(true);
  const auto commands = app.get_subcommands();
  const std::string help = commands.empty() ? "nightglass" : "nightglass " + commands.front()->get_name();
  std::string problem = error.what();
  if (!unexpected.empty()) {
    problem =
        fmt::format("\"{}\" is not {} of `{}`", unexpected.front(), commands.empty() ? "a command" : "an option", help);
  } else if (commands.empty()) {
    problem = "expected a command, as in `nightglass detect demo`";
  }
  return fmt::format("{}. See `{} --help`", problem, help);
}

}  // namespace

Status dispatch(const std::vector<std::string>& arguments) {
  Status status = Status::success;
  CLI::App app("Runs Darknet's YOLO models. Try: nightglass detect demo --draw .", "nightglass");
  app.require_subcommand(1);
  app.option_defaults()->take_last();
  app.set_version_flag("--version", "nightglass " + version(), "Print the version and exit");
  add_command<DetectRequest>(app, "detect", "Find objects in images and videos", status);
  add_command<ClassifyRequest>(app, "classify", "Name the best classes of images and videos", status);
  add_command<RunRequest>(app, "run", "Run the network alone, from and to .npy files", status);
  add_command<ExportRequest>(app, "export", "Write a model as an ONNX file", status);
  add_command<QuantizeRequest>(app, "quantize", "Calibrate a model for int8, on a few pictures", status);
  add_command<InfoRequest>(app, "info", "Show a model's layers, and the memory it needs", status);
  add_command<BenchRequest>(app, "bench", "Time a model", status);
  add_command<CheckRequest>(app, "check", "Check a dataset, and a cfg for training on it", status);
  add_command<TrainRequest>(app, "train", "Train a network on labelled images", status);
  add_command<PrepareRequest>(app, "prepare", "Write the files that train would start from", status);
  add_command<EvalRequest>(app, "eval", "Measure a model on labelled images", status);
  add_command<AnchorsRequest>(app, "anchors", "Fit anchors to a dataset's boxes", status);
  add_command<ServeRequest>(app, "serve", "Serve models over HTTP", status);
  add_command<PullRequest>(app, "pull", "Download a published model by its name", status);
  add_command<DoctorRequest>(app, "doctor", "Show the build, the devices and the libraries, for a bug report", status);
  try {
    app.parse(std::vector(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::CallForHelp&) {
    print(app.help());
  } catch (const CLI::CallForVersion&) {
    print(app.version() + "\n");
  } catch (const CLI::ParseError& error) {
    throw ArgumentError(explain(app, error));
  }
  return status;
}

}  // namespace nightglass::cli
