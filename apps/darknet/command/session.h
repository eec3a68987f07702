#pragma once

#include "command/inputs.h"
#include "command/messages.h"
#include "nightglass/error.h"
#include "nightglass/system.h"
