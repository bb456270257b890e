// Command cometbft drives a CometBFT cluster with its own key-value application for the benchmark harness.
//
//	cometbft MODE FILE NEW_DIR
//
// FILE holds one entry a line. The one number printed is the median milliseconds for the mode cluster-lone, and
// entries per second for the others.
//
// An entry counts once the node that took it has committed its block. The validators talk over TCP on loopback, but
// share this process and are given entries without RPC, which favours CometBFT.
package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

const (
	// inFlight keeps the blocks full, and the mempools from overflowing.
	inFlight = 4000
	patience = 2 * time.Minute
)

// A mode is one way to load a cluster. A run of this many lines takes some tens of seconds on two cores.
type mode struct {
	measure    func(first *validator, entries [][]byte) (float64, error)
	validators int
	down       int
	lines      int
}

var modes = map[string]mode{
	"cluster":      {measure: inBulk, validators: 4, lines: 60_000},
	"cluster-lone": {measure: oneAtATime, validators: 4, lines: 200},
	"cluster-down": {measure: inBulk, validators: 4, down: 1, lines: 40_000},
	"cluster-7":    {measure: inBulk, validators: 7, lines: 20_000},
	"cluster-10":   {measure: inBulk, validators: 10, lines: 10_000},
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "cometbft:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) != 3 || modes[args[0]].measure == nil {
		return errors.New("usage: cometbft cluster|cluster-lone|cluster-down|cluster-7|cluster-10 FILE NEW_DIR")
	}
	m, file, dir := modes[args[0]], args[1], args[2]
	if found, _ := os.ReadDir(dir); len(found) > 0 {
		return fmt.Errorf("%s is not empty", dir)
	}
	entries, err := readEntries(file, m.lines)
	if err != nil {
		return err
	}
	first, err := startCluster(dir, m.validators, m.down)
	if err != nil {
		return err
	}
	// The first entry waits for the validators to connect, and is not timed.
	if _, err := oneAtATime(first, [][]byte{[]byte("warm=up")}); err != nil {
		return err
	}
	figure, err := m.measure(first, entries)
	if err != nil {
		return err
	}
	fmt.Printf("%.3f\n", figure)
	return nil
}

// readEntries gives the first lines as KEY=VALUE. The application allows no other = and no colon.
func readEntries(file string, limit int) ([][]byte, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var entries [][]byte
	plain := strings.NewReplacer(":", ";", "=", "-")
	lines := bufio.NewScanner(f)
	for len(entries) < limit && lines.Scan() {
		entries = append(entries, fmt.Appendf(nil, "%d=%s", len(entries), plain.Replace(lines.Text())))
	}
	if lines.Err() == nil && len(entries) == 0 {
		return nil, fmt.Errorf("%s holds no entries", file)
	}
	return entries, lines.Err()
}

func inBulk(first *validator, entries [][]byte) (float64, error) {
	start := time.Now()
	for sent, committed := 0, 0; committed < len(entries); {
		for ; sent < min(len(entries), committed+inFlight); sent++ {
			if err := first.submit(entries[sent]); err != nil {
				return 0, err
			}
		}
		count, err := first.nextCommit()
		if err != nil {
			return 0, err
		}
		committed += count
	}
	return float64(len(entries)) / time.Since(start).Seconds(), nil
}

func oneAtATime(first *validator, entries [][]byte) (float64, error) {
	var times []time.Duration
	for _, entry := range entries {
		start := time.Now()
		if _, err := inBulk(first, [][]byte{entry}); err != nil {
			return 0, err
		}
		times = append(times, time.Since(start))
	}
	slices.Sort(times)
	return times[len(times)/2].Seconds() * 1000, nil
}
