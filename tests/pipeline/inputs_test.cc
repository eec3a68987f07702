// Folders, lists of images, and the folder of drawn copies.

#include "nightglass/inputs.h"

#include <gmock/gmock.h>

#include <future>

#include "nightglass/error.h"
#include "nightglass/system.h"
#include "support/files.h"

namespace nightglass {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using test::data_path;
using test::message_of;
using test::TemporaryFolder;
using test::WorkingFolder;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(ListImages, MessyListsGiveTheCleanPaths) {
  const WorkingFolder working(data_path("messy"));
  for (const char* name : {"clean", "crlf", "bom", "trailing-spaces", "blank-lines", "backslashes"}) {
    EXPECT_THAT(list_images("lists/"s + name + ".txt"),
                ElementsAre("set/0.png", "set/1.png", "set/2.png", "set/3.png"));
  }
  EXPECT_EQ(list_images("lists/one-missing.txt").back(), "set/gone.png");
  EXPECT_THAT(message_of<InputError>([] { list_images("lists/empty.txt"); }), HasSubstr("empty.txt: lists no images"));
  EXPECT_THAT(list_images("absent.jpg"), ElementsAre("absent.jpg"));
}

TEST(ListImages, LooksInTheWorkingFolderAndThenBesideTheList) {
  const TemporaryFolder folder;
  const WorkingFolder working(folder.path());
  for (const char* name : {"a.jpg", "sub/a.jpg", "sub/b [net].jpg"}) folder.write(name, "");
  folder.write("sub/list.TXT", "# holiday\na.jpg\n\"b [net].jpg\"\n");
  EXPECT_THAT(list_images("sub/list.TXT"), ElementsAre("a.jpg", "sub/b [net].jpg"));
}

TEST(ListImages, SearchesFoldersInOrder) {
  const TemporaryFolder folder;
  const WorkingFolder working(folder.path());
  for (const char* name : {"b.JPG", "a/z.png", "._b.JPG", ".cache/c.png", "b.txt", "d.png/notes.md"}) {
    folder.write(fs::path("in") / name, "");
  }
  EXPECT_THAT(list_images("in"), ElementsAre("in/a/z.png", "in/b.JPG"));
  EXPECT_THAT(message_of<InputError>([] { list_images("in/d.png"); }), HasSubstr("no images"));
}

TEST(ListImages, FindsWhatWorksAloneWhateverItsName) {
  const TemporaryFolder folder;
  const WorkingFolder working(folder.path());
  for (const char* name : {"in/a.mpo", "in/b", "elsewhere/c.jpg"}) {
    folder.write(name, test::read_text(data_path("messy/images/clean.png")));
  }
  folder.write("in/cars.md", "BMW and others, which are no bitmaps\n");
  folder.write("in/plan", "P2 is the second phase\n");
  folder.write("beside.jpg", "");
  fs::create_directory_symlink("../elsewhere", "in/linked");
  fs::create_directory_symlink(".", "in/again");
  fs::create_directory_symlink("..", "in/up");
  EXPECT_THAT(list_images("in"), ElementsAre("in/a.mpo", "in/b", "in/linked/c.jpg"));
}

Image grey(std::uint8_t level) {
  const std::vector<std::uint8_t> pixels(std::size_t{8} * 8 * 3, level);
  return Image(ImageView{pixels.data(), 8, 8});
}

fs::path draw_one(const fs::path& input, const fs::path& folder, std::uint8_t level = 0) {
  return DrawFolder(folder, std::vector<Input>{{input}}).write(0, grey(level));
}

TEST(DrawFolder, ReplacesAnEarlierCopyOfTheSameInputAndNothingElse) {
  const TemporaryFolder folder;
  const WorkingFolder working(folder.path());
  for (const std::string extension : {".jpg", ".png", ".webp", ".ppm"}) {
    folder.write("out/a" + extension, "the user's");
    EXPECT_EQ(draw_one("a" + extension, "out"), "out/a-2" + extension);
    EXPECT_EQ(draw_one("other/a" + extension, "out"), "out/a-3" + extension);
    EXPECT_EQ(draw_one(fs::absolute("a" + extension), "out", 200), "out/a-2" + extension);
    const Image again = Image::read("out/a-2" + extension);
    EXPECT_NEAR(*static_cast<const std::uint8_t*>(again.view().data), 200, 2);
    EXPECT_EQ(test::read_text("out/a" + extension), "the user's");

    again.write("out/a-2" + extension);  // as an editor would, which makes it the user's
    EXPECT_EQ(draw_one("a" + extension, "out"), "out/a-4" + extension);
  }
}

TEST(DrawFolder, GivesWritersThatChoseOneNameANameEach) {
  const TemporaryFolder folder;
  std::vector<std::unique_ptr<DrawFolder>> writers;
  for (const char* input : {"a/x.png", "b/x.png", "c/x.png", "d/x.png"}) {
    writers.push_back(std::make_unique<DrawFolder>(folder.path(), std::vector<Input>{{input}}));
  }
  std::vector<std::future<fs::path>> written;
  written.reserve(writers.size());
  for (const auto& writer : writers) {
    written.push_back(std::async(std::launch::async, [&writer] { return writer->write(0, grey(0)); }));
  }
  std::set<fs::path> names;
  for (auto& path : written) names.insert(path.get().filename());
  EXPECT_THAT(names, ElementsAre("x-2.png", "x-3.png", "x-4.png", "x.png"));
}

TEST(ListInputs, LeavesOutDrawnCopiesUnlessThereIsNothingElse) {
  const TemporaryFolder folder;
  const WorkingFolder working(folder.path());
  folder.write("in/a.png", "");
  draw_one("in/a.png", "in");
  draw_one("in/a.png", "in/out");
  const auto listed = [](const std::vector<std::string>& given, const fs::path& draw_folder = {}) {
    std::vector<fs::path> paths;
    for (const Input& input : list_inputs(given, draw_folder).inputs) paths.push_back(input.path);
    return paths;
  };
  EXPECT_THAT(listed({"in"}), ElementsAre("in/a.png"));
  EXPECT_EQ(list_inputs(std::vector{"in"s}).drawn_left_out, 2);
  EXPECT_THAT(listed({"in/out"}), ElementsAre("in/out/a.png"));
  EXPECT_THAT(listed({"in/a-2.png", "in/a.png"}, "in"), ElementsAre("in/a.png"));
  EXPECT_THAT(listed({"in/a-2.png", "in/a.png"}), ElementsAre("in/a-2.png", "in/a.png"));
}

}  // namespace
}  // namespace nightglass
