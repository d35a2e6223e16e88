/* bin/gguf-tuner: becomes the bundle's Python, wherever the bundle is. It sets no variable for children to inherit. */
#define _GNU_SOURCE
#include <errno.h>
#include <error.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../bundle/too_old.h"

int main(int argc, char **argv) {
    program_invocation_name = "gguf-tuner";
    if (TOO_OLD) error(1, 0, TOO_OLD_TEXT);
    char *self = realpath("/proc/self/exe", NULL), *words[argc + 3];
    if (!self || asprintf(&words[0], "%s/runtime/bin/python3", dirname(dirname(self))) < 0)
        error(1, errno, "Its own folder cannot be found");
    words[1] = "-m";
    words[2] = "gguf_tuner_start";
    memcpy(words + 3, argv + 1, argc * sizeof *argv);
    execv(words[0], words);
    error(1, errno, "%s cannot be started. Install GGUF Tuner again", words[0]);
}
