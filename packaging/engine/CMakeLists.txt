# The libraries of the embedded engine. LLAMA is llama.cpp's source; SHADERS and VULKAN add the Vulkan back end.
cmake_minimum_required(VERSION 3.21)
project(engine C CXX)

set(CMAKE_POLICY_DEFAULT_CMP0077 NEW) # variables set here override llama.cpp's options
set(BUILD_SHARED_LIBS ON)
set(GGML_BACKEND_DL ON) # each back end is a library of its own, so a missing Vulkan driver stops nothing else
set(GGML_CCACHE OFF)
set(LLAMA_BUILD_IS_DEV OFF)

# The instruction sets of Haswell and Zen 1, whatever the builder has. tuner/engines/processor.py checks for them.
set(GGML_NATIVE OFF)
foreach(instructions SSE42 AVX AVX2 BMI2 FMA F16C)
    set(GGML_${instructions} ON)
endforeach()

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
add_compile_options(-ffile-prefix-map=${LLAMA}=llama.cpp)
add_link_options(-s)
if(WIN32)
    set(GGML_OPENMP OFF) # MinGW's OpenMP has slow barriers
    add_compile_definitions(_WIN32_WINNT=0x0A00)
    # GCC does not align the Windows stack for AVX, yet may spill to it with aligned moves.
    add_compile_options(-Wa,-muse-unaligned-vector-move)
else()
    # RPATH, unlike RUNPATH, comes before LD_LIBRARY_PATH, where the user may have another llama.cpp.
    set(CMAKE_PLATFORM_NO_VERSIONED_SONAME ON)
    set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
    set(CMAKE_INSTALL_RPATH $ORIGIN)
    add_link_options(-Wl,--disable-new-dtags)
endif()

add_subdirectory(${LLAMA} llama.cpp EXCLUDE_FROM_ALL)
target_compile_options(llama PRIVATE -O2) # the arithmetic is in ggml-cpu, which keeps -O3
if(WIN32) # MinGW-w64 10 has these only for processes, where they are the same
    foreach(name STATE CURRENT_VERSION EXECUTION_SPEED)
        target_compile_definitions(ggml-cpu PRIVATE THREAD_POWER_THROTTLING_${name}=PROCESS_POWER_THROTTLING_${name})
    endforeach()
endif()

# llama.cpp's own rules would compile the shaders again for each system.
if(SHADERS)
    file(GLOB sources ${LLAMA}/ggml/src/ggml-vulkan/*.cpp)
    file(STRINGS ${SHADERS}/features.txt features)
    add_library(ggml-vulkan MODULE ${sources} ${SHADERS}/shaders.cpp)
    target_include_directories(ggml-vulkan PRIVATE ${LLAMA}/ggml/src ${SHADERS} ${VULKAN}/include)
    target_compile_definitions(ggml-vulkan PRIVATE GGML_BACKEND_DL GGML_BACKEND_BUILD GGML_BACKEND_SHARED ${features})
    target_compile_options(ggml-vulkan PRIVATE -O2 -Wa,-I${SHADERS})
    set_target_properties(ggml-vulkan PROPERTIES CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
    if(WIN32)
        set_target_properties(ggml-vulkan PROPERTIES PREFIX "")
        target_compile_options(ggml-vulkan PRIVATE -Wa,-mbig-obj)
        execute_process(COMMAND ${CMAKE_DLLTOOL} -D vulkan-1.dll -d ${SHADERS}/vulkan-1.def -l libvulkan-1.a
                        WORKING_DIRECTORY ${CMAKE_BINARY_DIR} COMMAND_ERROR_IS_FATAL ANY)
        target_link_libraries(ggml-vulkan PRIVATE ggml-base ${CMAKE_BINARY_DIR}/libvulkan-1.a)
    else()
        target_link_libraries(ggml-vulkan PRIVATE ggml-base ${VULKAN}/lib/libvulkan.so)
    endif()
endif()
