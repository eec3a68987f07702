#include "command.h"

int main(int argc, char** argv) {
  return nightglass::cli::run({argv + (argc > 0 ? 1 : 0), argv + argc});
}
