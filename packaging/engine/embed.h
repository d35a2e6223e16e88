#include "ggml-vulkan-shaders.hpp"

#ifdef _WIN32
#define READ_ONLY ".section .rdata,\"dr\"\n"
#else
#define READ_ONLY ".section .rodata\n"
#endif
#define EMBED(name) \
    asm(READ_ONLY ".balign 16\n.globl " #name "_data\n" #name "_data: .incbin \"spv/" #name ".spv\"\n.text");
