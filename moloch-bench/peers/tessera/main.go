// Command tessera drives a Tessera log on POSIX storage for the benchmark harness.
//
//	tessera MODE FILE NEW_DIR
//
// FILE holds one entry a line. The one number printed is entries per second for the modes embedded,
// remote and remote-single, and the median milliseconds for embedded-lone and remote-lone.
//
// An entry counts as acknowledged when Tessera returns its index. It is then synced and in the tree,
// though no signed checkpoint need cover it yet. Deduplication is off, which favours Tessera.
package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"time"

	"github.com/transparency-dev/tessera"
)

const (
	allLines    = math.MaxInt
	singleLines = 200_000
	loneLines   = 3_000
)

// A mode is one way to load the log, with settings chosen for two cores.
type mode struct {
	measure    func(m mode, file, dir string) (float64, error)
	lines      int
	batchSize  uint
	batchAge   time.Duration
	clients    int
	perRequest int
	// serverEnv tunes the Go runtime of the server process.
	serverEnv []string
}

var modes = map[string]mode{
	"embedded":      {measure: embedded, lines: allLines, batchSize: 4096, batchAge: 100 * time.Millisecond},
	"embedded-lone": {measure: embeddedLone, lines: loneLines, batchSize: 1, batchAge: time.Millisecond},
	"remote":        {measure: remote, lines: allLines, batchSize: 4096, batchAge: 100 * time.Millisecond, clients: 16, perRequest: 1000},
	"remote-single": {measure: remote, lines: singleLines, batchSize: 256, batchAge: 10 * time.Millisecond, clients: 512, perRequest: 1, serverEnv: []string{"GOGC=400"}},
	"remote-lone":   {measure: remoteLone, lines: loneLines, batchSize: 1, batchAge: time.Millisecond, clients: 1},
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "tessera:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) == 4 && args[0] == serveCommand {
		return serve(args[1], args[2], args[3])
	}
	if len(args) != 3 || modes[args[0]].measure == nil {
		return errors.New("usage: tessera embedded|embedded-lone|remote|remote-single|remote-lone FILE NEW_DIR")
	}
	m, file, dir := modes[args[0]], args[1], args[2]
	if found, _ := os.ReadDir(dir); len(found) > 0 {
		return fmt.Errorf("%s is not empty", dir)
	}
	figure, err := m.measure(m, file, dir)
	if err != nil {
		return err
	}
	fmt.Printf("%.3f\n", figure)
	return nil
}

func embedded(m mode, file, dir string) (float64, error) {
	log, err := openLog(dir, m.batchSize, m.batchAge)
	if err != nil {
		return 0, err
	}
	start := time.Now()
	// Several batches stay in flight, so that reading and hashing overlap the syncs.
	futures := make(chan tessera.IndexFuture, 4*m.batchSize)
	var sent int
	var readErr error
	go func() {
		defer close(futures)
		sent, readErr = eachChunk(file, m.lines, 1, func(line []byte) error {
			futures <- log.add(line)
			return nil
		})
	}()
	for future := range futures {
		if _, err := future(); err != nil {
			return 0, err
		}
	}
	rate := float64(sent) / time.Since(start).Seconds()
	if readErr != nil {
		return 0, readErr
	}
	return rate, log.finish(dir, sent)
}

func embeddedLone(m mode, file, dir string) (float64, error) {
	log, err := openLog(dir, m.batchSize, m.batchAge)
	if err != nil {
		return 0, err
	}
	median, sent, err := medianMillis(file, m.lines, func(line []byte) error {
		_, err := log.add(line)()
		return err
	})
	if err != nil {
		return 0, err
	}
	return median, log.finish(dir, sent)
}
