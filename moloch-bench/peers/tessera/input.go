package main

import (
	"bufio"
	"fmt"
	"os"
	"slices"
	"time"
)

// eachChunk streams the first limit lines of file to use, perChunk at a time and joined by newlines,
// and returns how many lines it read. A chunk is a fresh slice, because Tessera keeps what it is given.
func eachChunk(file string, limit, perChunk int, use func(chunk []byte) error) (int, error) {
	f, err := os.Open(file)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	lines := bufio.NewScanner(f)
	lines.Buffer(make([]byte, 1<<20), 1<<20)

	var chunk []byte
	count := 0
	for count < limit && lines.Scan() {
		if count%perChunk > 0 {
			chunk = append(chunk, '\n')
		}
		chunk = append(chunk, lines.Bytes()...)
		if count++; count%perChunk == 0 {
			if err := use(slices.Clone(chunk)); err != nil {
				return 0, err
			}
			chunk = chunk[:0]
		}
	}
	switch {
	case lines.Err() != nil:
		return 0, lines.Err()
	case count == 0:
		return 0, fmt.Errorf("%s holds no entries", file)
	case count%perChunk > 0:
		return count, use(chunk)
	}
	return count, nil
}

// medianMillis times write on each of the first limit lines, and also returns how many there were.
func medianMillis(file string, limit int, write func(line []byte) error) (float64, int, error) {
	var times []time.Duration
	count, err := eachChunk(file, limit, 1, func(line []byte) error {
		start := time.Now()
		err := write(line)
		times = append(times, time.Since(start))
		return err
	})
	if err != nil {
		return 0, 0, err
	}
	slices.Sort(times)
	return times[count/2].Seconds() * 1000, count, nil
}
