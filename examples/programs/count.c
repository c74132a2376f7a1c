// Counts the lines and words of a file, under the label in the variable LABEL.

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("usage: count FILE\n", stderr);
        return 2;
    }
    FILE *file = fopen(argv[1], "r");
    if (!file) {
        perror(argv[1]);
        return 1;
    }
    long lines = 0, words = 0;
    for (int last = ' ', next; (next = getc(file)) != EOF; last = next) {
        lines += next == '\n';
        words += isspace(last) && !isspace(next);
    }
    if (ferror(file)) {
        perror(argv[1]);
        return 1;
    }
    const char *label = getenv("LABEL");
    printf("%s: %ld lines, %ld words\n", label ? label : argv[1], lines, words);
}
