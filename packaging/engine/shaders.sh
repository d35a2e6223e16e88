# shellcheck shell=bash disable=SC2154
# The Vulkan back end's shaders. They are the same on every system, and slow to compile. Sourced after common.sh.

compile_shaders() {
  local out=$1 source=$2/vendor/llama.cpp/ggml/src/ggml-vulkan glslc=$3/bin/glslc shader features
  mkdir -p "$out/spv"
  # The pinned glslc has every extension that llama.cpp can use. If one is missing, a shader fails to compile.
  grep -o 'GGML_VULKAN_[A-Z0-9_]*_GLSLC_SUPPORT' "$source/CMakeLists.txt" | sort -u >"$out/features.txt"
  mapfile -t features <"$out/features.txt"
  g++ -std=c++17 -pthread "${features[@]/#/-D}" "$source/vulkan-shaders/vulkan-shaders-gen.cpp" -o "$out/generate"
  local generate=("$out/generate" --output-dir "$out/spv" --target-hpp "$out/ggml-vulkan-shaders.hpp")
  "${generate[@]}"
  for shader in "$source"/vulkan-shaders/*.comp; do
    "${generate[@]}" --glslc "$glslc" --source "$shader" --target-cpp "$out/${shader##*/}.cpp"
  done
}

# One small source file that includes the shaders as they are. As arrays of numbers, they take minutes to compile.
embed_shaders() {
  local out=$1 compiled=$2 vulkan=$3
  mkdir -p "$out"
  cp -r "$compiled"/{spv,features.txt,ggml-vulkan-shaders.hpp} "$out"
  {
    cat "$packaging/engine/embed.h"
    cat "$compiled"/*.comp.cpp | grep -v '^0x' |
      sed -E '/^#include/d; /^const unsigned char \w+_data\[[0-9]+\] = \{$/,/^\};$/{s/.* (\w+)_data\[.*/EMBED(\1)/;t;d}'
  } >"$out/shaders.cpp"
  # Windows' loader comes with the GPU driver, so only its names are needed here.
  { echo EXPORTS; nm -Dj --defined-only "$vulkan/lib/libvulkan.so" | grep '^vk'; } >"$out/vulkan-1.def"
}

shaders() {
  local compiled
  compiled=$(cached spirv "" compile_shaders "$(engine_source)" "$(environment glslc)")
  cached shaders "$(cat "$packaging/engine/embed.h")" embed_shaders "$compiled" "$(environment vulkan)"
}
