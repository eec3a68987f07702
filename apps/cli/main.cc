#include "command.h"
#include "platform.h"

int main(int argc, char** argv) {
  return nightglass::cli::run(nightglass::cli::start_program(argc, argv));
}
