package main

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"filippo.io/mldsa"
	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

type checkpoint struct {
	origin string
	tlog.Tree
}

// openCheckpoint requires a valid signature by key, and ignores those of other keys.
func openCheckpoint(signed []byte, key note.Verifier) (checkpoint, error) {
	opened, err := note.Open(signed, note.VerifierList(key))
	if err != nil {
		return checkpoint{}, err
	}
	return parseCheckpoint(opened.Text)
}

// parseCheckpoint follows c2sp.org/tlog-checkpoint; tlog.ParseTree knows only Go's own origin.
func parseCheckpoint(text string) (checkpoint, error) {
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	if len(lines) < 3 || slices.Contains(lines, "") {
		return checkpoint{}, errors.New("a line is missing or empty")
	}
	size, err := strconv.ParseInt(lines[1], 10, 64)
	if err != nil || size < 0 || strconv.FormatInt(size, 10) != lines[1] {
		return checkpoint{}, fmt.Errorf("malformed size %q", lines[1])
	}
	root, err := tlog.ParseHash(lines[2])
	if err != nil || root.String() != lines[2] {
		return checkpoint{}, fmt.Errorf("malformed root hash %q", lines[2])
	}
	if size == 0 && root != sha256.Sum256(nil) {
		return checkpoint{}, errors.New("wrong root hash for an empty tree")
	}
	return checkpoint{lines[0], tlog.Tree{N: size, Hash: root}}, nil
}

const typeMLDSA44 = 0x06

// A cosigner is a note.Verifier for the ML-DSA-44 cosignatures of c2sp.org/tlog-cosignature.
// filippo.io/torchwood has one from v0.10.0, but that needs Go 1.27.
type cosigner struct {
	name string
	id   uint32
	key  *mldsa.PublicKey
}

func newCosigner(vkey string) (*cosigner, error) {
	// Base64 may itself hold a plus sign.
	parts := strings.SplitN(vkey, "+", 3)
	if len(parts) != 3 || parts[0] == "" || len(parts[0]) > math.MaxUint8 {
		return nil, errors.New("malformed verifier key")
	}
	typed, err := base64.StdEncoding.DecodeString(parts[2])
	if err != nil || len(typed) == 0 || typed[0] != typeMLDSA44 {
		return nil, errors.New("not a verifier key of type 0x06")
	}
	key, err := mldsa.NewPublicKey(mldsa.MLDSA44(), typed[1:])
	if err != nil {
		return nil, err
	}
	digest := sha256.Sum256(append([]byte(parts[0]+"\n"), typed...))
	id := binary.BigEndian.Uint32(digest[:])
	if !strings.EqualFold(parts[1], fmt.Sprintf("%08x", id)) {
		return nil, errors.New("the key ID does not match the name and key")
	}
	return &cosigner{parts[0], id, key}, nil
}

func (c *cosigner) Name() string    { return c.name }
func (c *cosigner) KeyHash() uint32 { return c.id }

func (c *cosigner) Verify(text, timestamped []byte) bool {
	head, err := parseCheckpoint(string(text))
	if err != nil || len(head.origin) > math.MaxUint8 || len(timestamped) < 8 {
		return false
	}
	timestamp, signature := timestamped[:8], timestamped[8:]
	if binary.BigEndian.Uint64(timestamp) > math.MaxInt64 {
		return false
	}
	message := slices.Concat(
		[]byte("subtree/v1\n\x00"),
		[]byte{byte(len(c.name))}, []byte(c.name),
		timestamp,
		[]byte{byte(len(head.origin))}, []byte(head.origin),
		make([]byte, 8), // A checkpoint is the subtree that starts at 0.
		binary.BigEndian.AppendUint64(nil, uint64(head.N)),
		head.Hash[:],
	)
	return mldsa.Verify(c.key, message, signature, nil) == nil
}
