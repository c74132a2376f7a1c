// Does under WASI whatever its first argument names.

#include <assert.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <wasm_simd128.h>

static void copy(FILE *from) {
    static char block[1 << 16];
    for (size_t length; (length = fread(block, 1, sizeof block, from));) {
        fwrite(block, 1, length, stdout);
    }
}

static void show(const char *path) {
    FILE *file = fopen(path, "r");
    if (file) copy(file); else printf("cannot open %s\n", path);
}

static long milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec % 1000000 * 1000 + now.tv_nsec / 1000000;
}

// Each call takes a frame of the real stack, and none of the module's memory.
static int (*volatile again)(int);
static int descend(int depth) { return again(depth + 1) + 1; }

__attribute__((noinline)) static int stray_read(unsigned address) {
    return *(volatile int *)address; // STRAY
}

int main(int count, char **words) {
    const char *job = words[1], *word = count > 2 ? words[2] : "";
#define IS(name) (strcmp(job, name) == 0)
    if IS("words") {
        for (int at = 0; at < count; at++) printf("[%s]", words[at]);
    } else if IS("variable") {
        puts(getenv(word) ? getenv(word) : "unset");
    } else if IS("cat") {
        for (int at = 2; at < count; at++) show(words[at]);
    } else if IS("echo") {
        copy(stdin);
    } else if IS("list") {
        DIR *folder = opendir(word);
        for (struct dirent *entry; (entry = readdir(folder));) {
            if (entry->d_name[0] != '.') puts(entry->d_name);
        }
    } else if IS("append") {
        FILE *file = fopen(word, "a");
        fputs("and more\n", file);
        fclose(file);
        show(word);
    } else if IS("change") {
        // Each way to change what is at a path, and to get it to the next one.
        int outcomes[] = {open(word, O_WRONLY) < 0 ? errno : 0, link(word, words[3]) ? errno : 0,
                          rename(word, words[3]) ? errno : 0, unlink(word) ? errno : 0};
        for (int at = 0; at < 4; at++) puts(strerror(outcomes[at]));
    } else if IS("write-and-abort") {
        // The last word says what it does to keep the write.
        int file = open(word, O_WRONLY | O_CREAT | O_APPEND | (*words[3] == 'o' ? O_DSYNC : 0));
        write(file, words[3], 1);
        if (*words[3] == 's') fsync(file);
        if (*words[3] == 'r') rename(word, "/state/moved"), rename("/state/moved", word);
        write(2, "\n", 1);
        abort();
    } else if IS("link-out") {
        symlink("../outside", "/data/exit");
        show("/data/exit");
    } else if IS("sleep") {
        long start = milliseconds();
        usleep(200000);
        puts(milliseconds() - start >= 200 ? "slept" : "woke early");
    } else if IS("simd") {
        v128_t lanes = wasm_i32x4_mul(wasm_i32x4_splat(atoi(word)), wasm_i32x4_make(1, 2, 3, 4));
        printf("%d\n", wasm_i32x4_extract_lane(lanes, 3));
    } else if IS("move") {
        // Every length, overlapping both ways, against a loop that the compiler must keep.
        static unsigned char fast[9000];
        static volatile unsigned char slow[9000], spare[9000];
        for (int length = 0; length < 4200; length += 1 + length / 200 * 37) {
            for (int to = 0; to < 200; to += 33) {
                for (int at = 0; at < 4500; at++) slow[at] = fast[at] = at * 7 + at / 256;
                memmove(fast + to, fast + 99, length);
                for (int at = 0; at < length; at++) spare[at] = slow[99 + at];
                for (int at = 0; at < length; at++) slow[to + at] = spare[at];
                for (int at = 0; at < 4500; at++) assert(fast[at] == slow[at]);
                memset(fast + to, 5, length);
                for (int at = 0; at < 4500; at++) {
                    assert(fast[at] == (at >= to && at < to + length ? 5 : slow[at]));
                }
            }
        }
        puts("right");
    } else if IS("grow") {
        // Each page that it gets must be zeros.
        int pages = 0;
        for (size_t old; (old = __builtin_wasm_memory_grow(0, 16)) != -1; pages += 16) {
            for (size_t at = old << 16; at < (old + 16) << 16; at += 512) assert(!stray_read(at));
        }
        printf("%d MiB\n", pages / 16);
    } else if IS("fill") {
        static char block[1 << 16];
        FILE *file = fopen(word, "w");
        while (fwrite(block, 1, sizeof block, file) == sizeof block) {}
        puts(errno == ENOSPC ? "no space" : strerror(errno));
    } else if IS("past-the-end") {
        puts("before");
        fflush(stdout);
        printf("%d\n", stray_read((__builtin_wasm_memory_size(0) << 16) + atoi(word)));
    } else if IS("recurse") {
        again = descend;
        return descend(0);
    } else if IS("abort") {
        abort();
    } else if IS("exit") {
        return atoi(word);
    }
    return 0;
}
