// Writes a file for each order in the folder that is named, and reads them back.
// It exits with the number of orders.
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"
)

type order struct {
	Customer, Item string
	Count          int
}

const pause = 50 * time.Millisecond

func main() {
	if len(os.Args) < 2 {
		return
	}
	var orders []order
	check(json.Unmarshal(must(os.ReadFile(filepath.Join(os.Args[1], "orders.json"))), &orders))
	out := filepath.Join(os.Args[1], "out")
	check(os.Mkdir(out, 0o755))

	started := time.Now()
	var writers sync.WaitGroup
	for number, each := range orders {
		writers.Add(1)
		go func(path string, each order) {
			defer writers.Done()
			time.Sleep(pause)
			check(os.WriteFile(path+".part", must(json.Marshal(each)), 0o644))
			check(os.Rename(path+".part", path+".json"))
		}(filepath.Join(out, fmt.Sprint(number)), each)
	}
	writers.Wait()
	fmt.Println("slept:", time.Since(started) >= pause)

	for _, entry := range must(os.ReadDir(out)) {
		text := must(os.ReadFile(filepath.Join(out, entry.Name())))
		fmt.Println(entry.Name(), must(entry.Info()).Size(), string(text))
	}
	check(os.RemoveAll(out))
	_, err := os.Stat(out)
	fmt.Println(err)
	os.Exit(len(orders))
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
