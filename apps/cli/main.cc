#include "base/os_program.h"
#include "command.h"

int main(int argc, char** argv) {
  return nightglass::cli::run(nightglass::os::start_program(argc, argv));
}
