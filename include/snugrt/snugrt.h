#pragma once

// The whole public API. docs/cpp.md is the guide to it.

#include "snugrt/cache.h"
#include "snugrt/custom_op.h"
#include "snugrt/engine.h"
#include "snugrt/files.h"
#include "snugrt/generator.h"
#include "snugrt/host_function.h"
#include "snugrt/memory.h"
#include "snugrt/progress.h"
#include "snugrt/safetensors.h"
