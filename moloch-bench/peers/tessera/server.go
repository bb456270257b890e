package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/transparency-dev/tessera"
)

// serveCommand is how the driver runs itself as the server: Tessera is a library and has none.
const serveCommand = "serve"

const maxBody = 64 << 20

// serve prints its address, then serves until standard input closes, so it never outlives the driver.
func serve(dir, batchSize, batchAge string) error {
	size, err := strconv.ParseUint(batchSize, 10, 32)
	if err != nil {
		return err
	}
	age, err := time.ParseDuration(batchAge)
	if err != nil {
		return err
	}
	log, err := openLog(dir, uint(size), age)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Println(listener.Addr())

	done := make(chan error, 2)
	go func() { done <- http.Serve(listener, log) }()
	go func() {
		_, err := io.Copy(io.Discard, os.Stdin)
		done <- err
	}()
	if err := <-done; err != nil {
		return err
	}
	return log.shutdown(context.Background())
}

// ServeHTTP appends each line of the body, and answers with their number once all are durable.
func (l *tileLog) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength < 0 || r.ContentLength > maxBody {
		http.Error(w, "the body's length is unknown or too great", http.StatusBadRequest)
		return
	}
	body := make([]byte, r.ContentLength)
	if _, err := io.ReadFull(r.Body, body); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	var futures []tessera.IndexFuture
	for entry := range bytes.SplitSeq(body, newline) {
		futures = append(futures, l.add(entry))
	}
	for _, future := range futures {
		if _, err := future(); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
	}
	fmt.Fprint(w, len(futures))
}
