/* bin\gguf-tuner.exe, and with WINDOWED bin\gguf-tuner-window.exe. Python runs in this process, so the taskbar shows
   the app's name and icon, and Ctrl+C or End task reach it. bin\ holds nothing else, because it goes on PATH. */
#include <stdio.h>
#include <stdlib.h>
#include <wchar.h>
#include <windows.h>

#include "../bundle/too_old.h"

static int refuse(const char *why) {
#ifdef WINDOWED
    MessageBoxA(NULL, why, "GGUF Tuner", MB_ICONERROR);
#else
    fprintf(stderr, "gguf-tuner: %s\n", why);
#endif
    return 1;
}

int wmain(int argc, wchar_t **argv) {
    static wchar_t path[1 << 16];
    if (TOO_OLD) return refuse(TOO_OLD_TEXT);
    GetModuleFileNameW(NULL, path, 1 << 15);
    *wcsrchr(path, L'\\') = 0;
    wcscpy(wcsrchr(path, L'\\'), L"\\runtime");
    AddDllDirectory(path); /* unlike SetDllDirectory and PATH, children do not inherit this */
    HMODULE python = LoadLibraryExW(wcscat(path, L"\\python312.dll"), NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
    if (!python) return refuse("Its Python cannot be loaded. Install GGUF Tuner again.");

    wchar_t *words[argc + 3];
    words[0] = argv[0];
    words[1] = L"-m";
    words[2] = L"gguf_tuner_start";
    memcpy(words + 3, argv + 1, argc * sizeof *argv);
    int (*run)(int, wchar_t **) = (void *)GetProcAddress(python, "Py_Main");
    return run(argc + 2, words);
}
