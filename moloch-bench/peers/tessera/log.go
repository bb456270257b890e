package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/transparency-dev/tessera"
	"github.com/transparency-dev/tessera/storage/posix"
	"golang.org/x/mod/sumdb/note"
)

type tileLog struct {
	appender *tessera.Appender
	shutdown func(context.Context) error
}

func openLog(dir string, batchSize uint, batchAge time.Duration) (*tileLog, error) {
	ctx := context.Background()
	secret, _, err := note.GenerateKey(rand.Reader, "bench")
	if err != nil {
		return nil, err
	}
	signer, err := note.NewSigner(secret)
	if err != nil {
		return nil, err
	}
	storage, err := posix.New(ctx, posix.Config{Path: dir})
	if err != nil {
		return nil, err
	}
	appender, shutdown, _, err := tessera.NewAppender(ctx, storage, tessera.NewAppendOptions().
		WithCheckpointSigner(signer).
		WithCheckpointInterval(time.Second).
		WithBatching(batchSize, batchAge))
	if err != nil {
		return nil, err
	}
	return &tileLog{appender, shutdown}, nil
}

func (l *tileLog) add(entry []byte) tessera.IndexFuture {
	return l.appender.Add(context.Background(), tessera.NewEntry(entry))
}

// finish waits for the last checkpoint, which must cover exactly the entries sent.
func (l *tileLog) finish(dir string, sent int) error {
	if err := l.shutdown(context.Background()); err != nil {
		return err
	}
	return checkSize(dir, sent)
}

func checkSize(dir string, sent int) error {
	checkpoint, err := os.ReadFile(filepath.Join(dir, "checkpoint"))
	if err != nil {
		return err
	}
	if lines := strings.Split(string(checkpoint), "\n"); len(lines) < 2 || lines[1] != strconv.Itoa(sent) {
		return fmt.Errorf("sent %d entries, but the checkpoint is %q", sent, checkpoint)
	}
	return nil
}
