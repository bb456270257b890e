package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"golang.org/x/mod/sumdb/tlog"
)

const (
	tileHeight = 8
	tileWidth  = 1 << tileHeight
	// entriesLevel is the level that tlog gives to tiles of data.
	entriesLevel = -1
)

var (
	client      = http.Client{Timeout: 30 * time.Second}
	errNotFound = errors.New("not found")
)

// A tiledLog is a tlog.TileReader over the paths of c2sp.org/tlog-tiles.
type tiledLog struct {
	url      string
	verified map[tlog.Tile][]byte
}

func (l *tiledLog) get(path string) ([]byte, error) {
	reply, err := client.Get(l.url + "/" + path)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	switch reply.StatusCode {
	case http.StatusOK:
		return io.ReadAll(reply.Body)
	case http.StatusNotFound:
		return nil, fmt.Errorf("%s: %w", path, errNotFound)
	}
	return nil, fmt.Errorf("%s: %s", path, reply.Status)
}

// tilePath turns tlog's path into C2SP's, which has no height and says "entries" for "data".
func tilePath(t tlog.Tile) string {
	rest := strings.TrimPrefix(t.Path(), fmt.Sprintf("tile/%d/", t.H))
	return "tile/" + strings.Replace(rest, "data/", "entries/", 1)
}

// getTile returns a tile and the width served: a log may drop a partial tile once the full one exists.
func (l *tiledLog) getTile(t tlog.Tile) ([]byte, int, error) {
	data, err := l.get(tilePath(t))
	if errors.Is(err, errNotFound) && t.W < tileWidth {
		t.W = tileWidth
		if full, err := l.get(tilePath(t)); err == nil {
			return full, tileWidth, nil
		}
	}
	return data, t.W, err
}

func (l *tiledLog) Height() int { return tileHeight }

func (l *tiledLog) ReadTiles(tiles []tlog.Tile) ([][]byte, error) {
	found := make([][]byte, len(tiles))
	for i, t := range tiles {
		if found[i] = l.verified[t]; found[i] != nil {
			continue
		}
		data, width, err := l.getTile(t)
		if err != nil {
			return nil, err
		}
		if len(data) != width*tlog.HashSize {
			return nil, fmt.Errorf("%s: %d bytes for %d hashes", tilePath(t), len(data), width)
		}
		found[i] = data[:t.W*tlog.HashSize]
	}
	return found, nil
}

func (l *tiledLog) SaveTiles(tiles []tlog.Tile, data [][]byte) {
	for i, t := range tiles {
		l.verified[t] = data[i]
	}
}

// readBundle returns the first count entries of bundle n.
func (l *tiledLog) readBundle(n int64, count int) ([][]byte, error) {
	t := tlog.Tile{H: tileHeight, L: entriesLevel, N: n, W: count}
	data, width, err := l.getTile(t)
	if err != nil {
		return nil, err
	}
	var entries [][]byte
	for len(data) >= 2 {
		end := 2 + int(binary.BigEndian.Uint16(data))
		if end > len(data) {
			break
		}
		entries, data = append(entries, data[2:end]), data[end:]
	}
	if len(entries) != width || len(data) > 0 {
		return nil, fmt.Errorf("%s: %d entries and %d stray bytes, want %d entries", tilePath(t), len(entries), len(data), width)
	}
	return entries[:count], nil
}
