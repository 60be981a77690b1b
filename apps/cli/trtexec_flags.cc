#include "trtexec_flags.h"

namespace snugrt::cli {
namespace {

using enum Effect;

constexpr const char* kAnyShape = "an engine takes any shape, with no range declared";
constexpr const char* kNoWorkspace = "scratch follows the real shapes; `snugrt plan` shows it, and --budget limits it";
constexpr const char* kOwnTypes = "the model's own types are kept unless a precision is asked for";
constexpr const char* kNoCalibration = "there is no calibration; quantise the model to Q/DQ nodes";
constexpr const char* kOwnTiming = "the tuner chooses how often to time a kernel";
constexpr const char* kBatchInShapes = "give the batch in --shapes";
constexpr const char* kBackToBack = "runs are timed back to back";
constexpr const char* kUseCasts = "put Cast nodes in the model: its casts to float32 are kept";
constexpr const char* kNoPlugins = "TensorRT plugins cannot be loaded";

constexpr TrtexecFlag kFlags[] = {
    {"onnx", "FILE", Honoured, "The model"},
    {"loadEngine", "FILE", Honoured, "An engine that SnugRT saved"},
    {"saveEngine", "FILE", Honoured, "Save the engine"},
    {"device", "N", Honoured, "A GPU's number, or cpu. Default: the first GPU if there is one"},
    {"shapes", "NAME:1x3x8,...", Honoured, "The shapes to run at, and to tune for"},
    {"optShapes", "NAME:1x3x8,...", Honoured, "The shapes to tune for"},
    {"fp16", nullptr, Honoured, "Compute in float16"},
    {"bf16", nullptr, Honoured, "Compute in bfloat16"},
    {"fp8", nullptr, Honoured, "Multiply matrices in 8-bit floats"},
    {"int8", nullptr, Honoured, "Checked: the model must have Q/DQ nodes, which say what is quantised"},
    {"best", nullptr, Honoured, "float16 on a GPU"},
    {"noTF32", nullptr, Honoured, "Strict float32"},
    {"inputIOFormats", "fp32:chw,...", Honoured, "Checked: inputs have the model's types, and are dense and row-major"},
    {"outputIOFormats", "fp32:chw,...", Honoured, "Likewise for outputs"},
    {"builderOptimizationLevel", "0..5", Honoured, "Above 3, spends time on trying kernels"},
    {"sparsity", "disable", Honoured, "Only this mode: sparse tensor cores are not used"},
    {"stripWeights", nullptr, Honoured, "Save the engine without its weights"},
    {"weightStreamingBudget", "SIZE", Honoured, "Weights to keep on the device; -1 and -2 leave it to SnugRT"},
    {"budget", "SIZE", Honoured, "The most device memory to use (not a flag of trtexec)"},
    {"noBuilderCache", nullptr, Honoured, "Neither read nor write the engine cache"},
    {"skipInference", nullptr, Honoured, "Only build"},
    {"buildOnly", nullptr, Honoured, "Only build"},
    {"warmUp", "MS", Honoured, "Milliseconds of runs that are not timed (200)"},
    {"duration", "S", Honoured, "The least seconds to time for (3)"},
    {"iterations", "N", Honoured, "The least runs to time (10)"},
    {"infStreams", "N", Honoured, "Callers that run the engine at once"},
    {"streams", "N", Honoured, "The same as --infStreams"},
    {"percentile", "P,...", Honoured, "The percentiles to report (90,95,99)"},
    {"noDataTransfers", nullptr, Honoured, "Keep inputs and outputs on the device"},
    {"loadInputs", "NAME:FILE,...", Honoured, "Inputs, as raw bytes"},
    {"dumpOutput", nullptr, Honoured, "Print the outputs"},
    {"exportOutput", "FILE", Honoured, "Write the outputs as JSON"},
    {"exportTimes", "FILE", Honoured, "Write each run's time as JSON"},
    {"dumpProfile", nullptr, Honoured, "Print each kernel's time"},
    {"exportProfile", "FILE", Honoured, "Write each kernel's time as JSON"},
    {"dumpLayerInfo", nullptr, Honoured, "Print the kernels"},
    {"exportLayerInfo", "FILE", Honoured, "Write the kernels as JSON"},
    {"verbose", nullptr, Honoured, "Also print the kernels, and why the cache missed"},

    {"minShapes", "SHAPES", Needless, kAnyShape},
    {"maxShapes", "SHAPES", Needless, kAnyShape},
    {"explicitBatch", nullptr, Needless, "the batch is always an axis of the inputs"},
    {"workspace", "MIB", Needless, kNoWorkspace},
    {"memPoolSize", "POOLS", Needless, kNoWorkspace},
    {"allocationStrategy", "NAME", Needless, kNoWorkspace},
    {"stronglyTyped", nullptr, Needless, kOwnTypes},
    {"timingCacheFile", "FILE", Needless, "engines are cached on their own; see `snugrt cache`"},
    {"useCudaGraph", nullptr, Needless, "CUDA graphs are on by default"},
    {"useSpinWait", nullptr, Needless, "SnugRT chooses how to wait"},
    {"threads", nullptr, Needless, "each stream has its own thread"},
    {"avgRuns", "N", Needless, "the summary covers every run"},
    {"separateProfileRun", nullptr, Needless, "kernels are always profiled in a run of their own"},
    {"profilingVerbosity", "LEVEL", Needless, "every engine keeps its kernels' names and nodes"},
    {"refit", nullptr, Needless, "every engine can be refitted"},
    {"allowWeightStreaming", nullptr, Needless, "every engine can stream its weights"},
    {"versionCompatible", nullptr, Needless, "an engine carries its graph, which later releases compile again"},
    {"hardwareCompatibilityLevel", "LEVEL", Needless, "an engine carries its graph, which other GPUs compile again"},
    {"tacticSources", "LIST", Needless, "SnugRT chooses its own kernels"},
    {"avgTiming", "N", Needless, kOwnTiming},
    {"minTiming", "N", Needless, kOwnTiming},
    {"maxAuxStreams", "N", Needless, "SnugRT chooses what runs side by side"},
    {"nvtxMode", "LEVEL", Needless, "every engine keeps its kernels' names and nodes"},
    {"exposeDMA", nullptr, Needless, "a run's copies never overlap with its own work"},
    {"precisionConstraints", "MODE", Needless, "the model's own casts to float32 are always kept"},

    {"calib", "FILE", Refused, kNoCalibration},
    {"plugins", "FILE", Refused, kNoPlugins},
    {"staticPlugins", "FILE", Refused, kNoPlugins},
    {"dynamicPlugins", "FILE", Refused, kNoPlugins},
    {"useDLACore", "N", Refused, "SnugRT does not run on the DLA"},
    {"batch", "N", Refused, kBatchInShapes},
    {"maxBatch", "N", Refused, kBatchInShapes},
    {"useManagedMemory", nullptr, Refused, "inputs and outputs are in the host's memory or the device's"},
    {"idleTime", "MS", Refused, kBackToBack},
    {"sleepTime", "MS", Refused, kBackToBack},
    {"layerOutputTypes", "LIST", Refused, kUseCasts},
    {"layerPrecisions", "LIST", Refused, kUseCasts},
};

}  // namespace

std::span<const TrtexecFlag> trtexec_flags() { return kFlags; }

}  // namespace snugrt::cli
