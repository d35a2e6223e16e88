/* Stands in for llama-server. Writes what it has inherited to C:\seen, and waits to be ended. */
#include <stdio.h>
#include <windows.h>

int main(int argc, char **argv, char **variables) {
    char folder[MAX_PATH] = "";
    GetDllDirectoryA(sizeof folder, folder);
    FILE *seen = fopen("C:\\seen", "wb");
    while (*variables) fprintf(seen, "%s\n", *variables++);
    fprintf(seen, "DLL folder: %s\nconsole window: %s\n", folder, IsWindowVisible(GetConsoleWindow()) ? "yes" : "no");
    fclose(seen);
    Sleep(INFINITE);
}
