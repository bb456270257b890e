package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"time"
)

var newline = []byte{'\n'}

func remote(m mode, file, dir string) (rate float64, err error) {
	err = withServer(m, dir, func(clients []*client) (int, error) {
		ctx, fail := context.WithCancelCause(context.Background())
		defer fail(nil)
		start := time.Now()
		bodies := make(chan []byte, len(clients))
		var senders sync.WaitGroup
		for _, c := range clients {
			senders.Go(func() {
				for body := range bodies {
					if err := c.post(body); err != nil {
						fail(err)
						return
					}
				}
			})
		}
		sent, err := eachChunk(file, m.lines, m.perRequest, func(body []byte) error {
			select {
			case bodies <- body:
				return nil
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		})
		close(bodies)
		senders.Wait()
		rate = float64(sent) / time.Since(start).Seconds()
		return sent, cmp.Or(err, context.Cause(ctx))
	})
	return rate, err
}

func remoteLone(m mode, file, dir string) (median float64, err error) {
	err = withServer(m, dir, func(clients []*client) (sent int, err error) {
		median, sent, err = medianMillis(file, m.lines, clients[0].post)
		return sent, err
	})
	return median, err
}

// withServer runs load against a new server process, and checks that the log holds what load sent.
func withServer(m mode, dir string, load func([]*client) (sent int, err error)) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	server := exec.Command(self, serveCommand, dir, fmt.Sprint(m.batchSize), m.batchAge.String())
	server.Env = append(os.Environ(), m.serverEnv...)
	server.Stderr = os.Stderr
	stdin, err := server.StdinPipe()
	if err != nil {
		return err
	}
	stdout, err := server.StdoutPipe()
	if err != nil {
		return err
	}
	if err := server.Start(); err != nil {
		return err
	}
	sent := 0
	clients, err := connect(stdout, m.clients)
	if err == nil {
		sent, err = load(clients)
	}
	if err := errors.Join(err, stdin.Close(), server.Wait()); err != nil {
		return err
	}
	return checkSize(dir, sent)
}

// A client is one keep-alive connection. It skips http.Client, whose pool and goroutines would take
// processor time from the server being measured.
type client struct {
	conn    net.Conn
	replies *bufio.Reader
}

func connect(serverOutput io.Reader, count int) ([]*client, error) {
	var address string
	if _, err := fmt.Fscanln(serverOutput, &address); err != nil {
		return nil, fmt.Errorf("the server did not start: %w", err)
	}
	clients := make([]*client, count)
	for i := range clients {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return nil, err
		}
		clients[i] = &client{conn, bufio.NewReader(conn)}
	}
	return clients, nil
}

// post sends body, and fails unless every line of it is acknowledged.
func (c *client) post(body []byte) error {
	head := fmt.Appendf(nil, "POST /add HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n", len(body))
	request := net.Buffers{head, body}
	if _, err := request.WriteTo(c.conn); err != nil {
		return err
	}
	reply, err := http.ReadResponse(c.replies, nil)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if err != nil {
		return err
	}
	if sent := bytes.Count(body, newline) + 1; reply.StatusCode != http.StatusOK || string(text) != strconv.Itoa(sent) {
		return fmt.Errorf("sent %d entries, but the answer is %s: %s", sent, reply.Status, text)
	}
	return nil
}
