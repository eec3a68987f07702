// Prints the name of each thing that the demo model finds in a picture.

#include <nightglass/nightglass.h>

#include <exception>
#include <iostream>

int main(int /*count*/, char** arguments) try {
  const auto model = nightglass::Model::load("demo", {.device = "cpu"});
  for (const auto& found : model.detect(nightglass::Image::read(arguments[1]))) std::cout << found.name << '\n';
} catch (const nightglass::InputError& error) {
  std::cout << "InputError: " << error.what() << '\n';
} catch (const std::exception&) {
  return 1;
}
