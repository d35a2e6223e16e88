/* Stands in for llama-server on Windows. Appends the number of its arguments, then each of them, to the file named by
   RECORD_FILE, in UTF-8 and ended by NUL, and exits with RECORD_EXIT_CODE. */
#include <stdio.h>
#include <stdlib.h>
#include <windows.h>

int wmain(int argc, wchar_t **argv) {
    static char word[1 << 17];
    FILE *record = _wfopen(_wgetenv(L"RECORD_FILE"), L"ab");
    fprintf(record, "%d%c", argc - 1, 0);
    for (int i = 1; i < argc; i++) {
        fwrite(word, 1, WideCharToMultiByte(CP_UTF8, 0, argv[i], -1, word, sizeof word, NULL, NULL), record);
    }
    fclose(record);
    return _wtoi(_wgetenv(L"RECORD_EXIT_CODE"));
}
