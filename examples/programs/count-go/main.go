// Counts the lines and words of a file, under the label in the variable LABEL.
package main

import (
	"bytes"
	"fmt"
	"os"
)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: count FILE")
		os.Exit(2)
	}
	text, err := os.ReadFile(os.Args[1])
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	label, isSet := os.LookupEnv("LABEL")
	if !isSet {
		label = os.Args[1]
	}
	lines, words := bytes.Count(text, []byte("\n")), len(bytes.Fields(text))
	fmt.Printf("%s: %d lines, %d words\n", label, lines, words)
}
