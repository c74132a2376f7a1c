// A command for stock Wasmtime's C library, with every setting at its default.
// The library's own Python would add an interpreter's time and memory to the baseline.
//
//     wasmtime compile MODULE COMPILED
//     wasmtime run [--dir DIR::PATH]... [--env NAME=VALUE]... COMPILED [ARGS]

#include <err.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FAILED 125

// The package has no headers.
typedef struct { size_t size; char *data; } bytes;
typedef struct { uint64_t store; void *item; } function;
void *wasm_engine_new(void);
void wasm_trap_message(void *trap, bytes *message);
void *wasi_config_new(void);
bool wasi_config_set_argv(void *config, size_t count, char **args);
bool wasi_config_set_env(void *config, size_t count, char **names, char **values);
bool wasi_config_preopen_dir(void *config, char *dir, char *path, bool writable);
void wasi_config_inherit_stdin(void *config);
void wasi_config_inherit_stdout(void *config);
void wasi_config_inherit_stderr(void *config);
void *wasmtime_store_new(void *engine, void *data, void (*finalizer)(void *));
void *wasmtime_store_context(void *store);
void *wasmtime_linker_new(void *engine);
void wasmtime_error_message(void *error, bytes *message);
bool wasmtime_error_exit_status(void *error, int *status);
// Each of these returns an error, or null.
void *wasmtime_module_new(void *engine, char *wasm, size_t size, void **module);
void *wasmtime_module_serialize(void *module, bytes *compiled);
void *wasmtime_module_deserialize_file(void *engine, char *path, void **module);
void *wasmtime_context_set_wasi(void *context, void *config);
void *wasmtime_linker_define_wasi(void *linker);
void *wasmtime_linker_module(void *linker, void *context, char *name, size_t size, void *module);
void *wasmtime_linker_get_default(void *linker, void *context, char *name, size_t size, function *);
void *wasmtime_func_call(void *context, function *, void *args, size_t, void *results, size_t,
                         void **trap);

// A program's own exit arrives as an error too.
static void exit_on(void *error) {
    int status;
    bytes message;
    if (!error) return;
    if (wasmtime_error_exit_status(error, &status)) exit(status);
    wasmtime_error_message(error, &message);
    errx(FAILED, "%.*s", (int)message.size, message.data);
}

static void compile(char *from, char *to) {
    FILE *in = fopen(from, "rb");
    if (!in || fseek(in, 0, SEEK_END)) err(FAILED, "%s", from);
    size_t size = ftell(in);
    char *wasm = malloc(size);
    rewind(in);
    if (!wasm || fread(wasm, 1, size, in) != size) err(FAILED, "%s", from);

    void *module;
    bytes compiled;
    exit_on(wasmtime_module_new(wasm_engine_new(), wasm, size, &module));
    exit_on(wasmtime_module_serialize(module, &compiled));
    FILE *out = fopen(to, "wb");
    if (!out || !fwrite(compiled.data, compiled.size, 1, out) || fclose(out)) err(FAILED, "%s", to);
}

// Ends `text` at `separator`, and returns what followed.
static char *split(char *text, char *separator) {
    char *at = strstr(text, separator);
    if (!at) errx(FAILED, "%s has no %s", text, separator);
    *at = 0;
    return at + strlen(separator);
}

static void run(int count, char **args) {
    void *config = wasi_config_new();
    char *names[count], *values[count];
    size_t variables = 0;
    for (; count > 2; count -= 2, args += 2) {
        if (!strcmp(args[0], "--env")) {
            names[variables] = args[1];
            values[variables++] = split(args[1], "=");
        } else if (!strcmp(args[0], "--dir")) {
            if (!wasi_config_preopen_dir(config, args[1], split(args[1], "::"), true))
                errx(FAILED, "cannot open %s", args[1]);
        } else {
            break;
        }
    }
    if (!wasi_config_set_argv(config, count, args) ||
        !wasi_config_set_env(config, variables, names, values))
        errx(FAILED, "an argument is not UTF-8");
    wasi_config_inherit_stdin(config);
    wasi_config_inherit_stdout(config);
    wasi_config_inherit_stderr(config);

    void *engine = wasm_engine_new(), *linker = wasmtime_linker_new(engine);
    void *context = wasmtime_store_context(wasmtime_store_new(engine, NULL, NULL));
    void *module, *trap = NULL;
    function start;
    exit_on(wasmtime_module_deserialize_file(engine, args[0], &module));
    exit_on(wasmtime_context_set_wasi(context, config));
    exit_on(wasmtime_linker_define_wasi(linker));
    exit_on(wasmtime_linker_module(linker, context, "", 0, module));
    exit_on(wasmtime_linker_get_default(linker, context, "", 0, &start));
    exit_on(wasmtime_func_call(context, &start, NULL, 0, NULL, 0, &trap));
    if (trap) {
        bytes message;
        wasm_trap_message(trap, &message);
        errx(FAILED, "%s", message.data);
    }
}

int main(int count, char **args) {
    if (count == 4 && !strcmp(args[1], "compile")) compile(args[2], args[3]);
    else if (count > 2 && !strcmp(args[1], "run")) run(count - 2, args + 2);
    else errx(FAILED, "the commands are compile and run");
}
