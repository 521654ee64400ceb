/* Stands in for NVRTC: compiles CUDA C for the host, with device.hpp in place of its assembly. */
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "emulator.h"

enum { OK = 0, NO_MEMORY = 1, FAILED = 6, LOG_BYTES = 4096 };

typedef struct {
    const char *text;
    char log[LOG_BYTES];
    size_t size;
    char *object;
} Program;

EXPORTED int nvrtcVersion(int *major, int *minor) { return *major = 13, *minor = 0, OK; }
EXPORTED int nvrtcGetProgramLogSize(Program *program, size_t *size) { return *size = strlen(program->log) + 1, OK; }
EXPORTED int nvrtcGetProgramLog(Program *program, char *log) {
    return memcpy(log, program->log, strlen(program->log) + 1), OK;
}
EXPORTED int nvrtcGetCUBINSize(Program *program, size_t *size) { return *size = sizeof *size + program->size, OK; }
EXPORTED int nvrtcDestroyProgram(Program **program) { return free((*program)->object), free(*program), OK; }

EXPORTED int nvrtcCreateProgram(Program **program, const char *text) {
    if (!(*program = calloc(1, sizeof **program))) return NO_MEMORY;
    (*program)->text = text;
    return OK;
}

EXPORTED int nvrtcGetCUBIN(Program *program, char *image) {
    memcpy(image, &program->size, sizeof program->size);
    memcpy(image + sizeof program->size, program->object, program->size);
    return OK;
}

static bool write_host_source(const char *path, const char *text) {
    const char *entry = strstr(text, "__launch_bounds__(");
    FILE *file = entry ? fopen(path, "w") : NULL;
    if (!file) return false;
    for (const char *helper = text; *helper;) { /* blank lines part them */
        const char *end = strstr(helper, "\n\n");
        size_t length = end ? (size_t)(end - helper) + 2 : strlen(helper);
        if (!memmem(helper, length, " asm(", 5) && !memmem(helper, length, " asm volatile(", 14))
            fwrite(helper, 1, length, file);
        helper += length;
    }
    entry = strchr(entry, ')') + 2;
    fprintf(file, "EMULATED_ENTRY(%.*s)\n", (int)strcspn(entry, "("), entry);
    return !fclose(file);
}

static bool read_object(const char *path, Program *program) {
    FILE *file = fopen(path, "rb");
    if (!file) return false;
    long size = fseek(file, 0, SEEK_END) ? -1 : ftell(file);
    program->object = size > 0 && !fseek(file, 0, SEEK_SET) ? malloc(size) : NULL;
    program->size = program->object ? fread(program->object, 1, size, file) : 0;
    fclose(file);
    return program->size;
}

EXPORTED int nvrtcCompileProgram(Program *program) {
    char folder[] = "/tmp/emulated-nvrtc-XXXXXX", source[64], object[64];
    if (!mkdtemp(folder)) return FAILED;
    snprintf(source, sizeof source, "%s/kernel.cpp", folder);
    snprintf(object, sizeof object, "%s/kernel.so", folder);
    char shim[] = EMULATOR_FOLDER "/device.hpp";
    char *command[] = {"c++",
                       "-std=c++17",
                       "-shared",
                       "-fPIC",
                       "-nostdlib",
                       "-w",
                       "-fno-exceptions",
                       "-fno-strict-aliasing",
                       "-ffp-contract=off",
                       "-fsanitize=alignment,bounds",
                       "-fsanitize-undefined-trap-on-error",
                       "-include",
                       shim,
                       "-o",
                       object,
                       source,
                       "-lm",
                       "-lc",
                       "-lgcc",
                       NULL};
    pid_t child = 0;
    int status = 1;
    bool started =
        write_host_source(source, program->text) && !posix_spawnp(&child, "c++", NULL, NULL, command, environ);
    bool built = started && waitpid(child, &status, 0) == child && !status && read_object(object, program);
    if (!built) snprintf(program->log, sizeof program->log, "the host's C++ compiler failed");
    unlink(source);
    unlink(object);
    rmdir(folder);
    return built ? OK : FAILED;
}
