// Command tlogcheck verifies a C2SP tiled log with code that shares nothing with the node.
//
//	tlogcheck URL VKEY [OLD_CHECKPOINT_FILE]
//
// It checks the checkpoint's Ed25519 signature, every entry against the tree, a spread of inclusion
// proofs, and consistency with the old checkpoint, then prints "ok SIZE". If COSIGNER_VKEY holds an
// ML-DSA-44 verifier key, the current checkpoint must also bear that key's cosignature.
package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

func main() {
	if len(os.Args) != 3 && len(os.Args) != 4 {
		fmt.Fprintln(os.Stderr, "usage: tlogcheck URL VKEY [OLD_CHECKPOINT_FILE]")
		os.Exit(2)
	}
	size, err := run(os.Args[1], os.Args[2], os.Args[3:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "tlogcheck:", err)
		os.Exit(1)
	}
	fmt.Println("ok", size)
}

func run(url, vkey string, oldFiles []string) (int64, error) {
	key, err := note.NewVerifier(vkey)
	if err != nil {
		return 0, fmt.Errorf("VKEY: %w", err)
	}
	log := &tiledLog{url: strings.TrimSuffix(url, "/"), verified: map[tlog.Tile][]byte{}}
	signed, err := log.get("checkpoint")
	if err != nil {
		return 0, err
	}
	head, err := openCheckpoint(signed, key)
	if err != nil {
		return 0, fmt.Errorf("checkpoint: %w", err)
	}
	if vkey := os.Getenv("COSIGNER_VKEY"); vkey != "" {
		cosigner, err := newCosigner(vkey)
		if err != nil {
			return 0, fmt.Errorf("COSIGNER_VKEY: %w", err)
		}
		if _, err := openCheckpoint(signed, cosigner); err != nil {
			return 0, fmt.Errorf("cosignature: %w", err)
		}
	}
	hashes := tlog.TileHashReader(head.Tree, log)
	if err := checkEntries(log, head.Tree, hashes); err != nil {
		return 0, err
	}
	for _, file := range oldFiles {
		if err := checkConsistency(file, key, head, hashes); err != nil {
			return 0, fmt.Errorf("old checkpoint: %w", err)
		}
	}
	return head.N, nil
}

// checkEntries compares every entry with its stored leaf hash, and proves some of them.
func checkEntries(log *tiledLog, tree tlog.Tree, hashes tlog.HashReader) error {
	// An odd stride falls on varied positions within the tiles.
	stride := tree.N/100 | 1
	for first := int64(0); first < tree.N; first += tileWidth {
		entries, err := log.readBundle(first/tileWidth, int(min(tileWidth, tree.N-first)))
		if err != nil {
			return err
		}
		indexes := make([]int64, len(entries))
		for i := range indexes {
			indexes[i] = tlog.StoredHashIndex(0, first+int64(i))
		}
		stored, err := hashes.ReadHashes(indexes)
		if err != nil {
			return fmt.Errorf("leaf hashes from %d: %w", first, err)
		}
		for i, entry := range entries {
			n, leaf := first+int64(i), tlog.RecordHash(entry)
			if leaf != stored[i] {
				return fmt.Errorf("entry %d does not match its leaf hash", n)
			}
			if n%stride != 0 && n != tree.N-1 {
				continue
			}
			proof, err := tlog.ProveRecord(tree.N, n, hashes)
			if err == nil {
				err = tlog.CheckRecord(proof, tree.N, tree.Hash, n, leaf)
			}
			if err != nil {
				return fmt.Errorf("inclusion of entry %d: %w", n, err)
			}
		}
	}
	return nil
}

func checkConsistency(file string, key note.Verifier, head checkpoint, hashes tlog.HashReader) error {
	signed, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	old, err := openCheckpoint(signed, key)
	switch {
	case err != nil:
		return err
	case old.origin != head.origin:
		return errors.New("it has another origin")
	case old.N > head.N:
		return fmt.Errorf("the log shrank from %d to %d entries", old.N, head.N)
	case old.N == 0:
		// Every tree extends the empty one, and tlog has no proof for it.
		return nil
	}
	proof, err := tlog.ProveTree(head.N, old.N, hashes)
	if err == nil {
		err = tlog.CheckTree(proof, head.N, head.Hash, old.N, old.Hash)
	}
	if err != nil {
		return fmt.Errorf("the log does not extend it: %w", err)
	}
	return nil
}
