package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"time"

	"github.com/cometbft/cometbft/abci/example/kvstore"
	abci "github.com/cometbft/cometbft/abci/types"
	"github.com/cometbft/cometbft/config"
	"github.com/cometbft/cometbft/crypto/ed25519"
	"github.com/cometbft/cometbft/libs/log"
	"github.com/cometbft/cometbft/mempool"
	"github.com/cometbft/cometbft/node"
	"github.com/cometbft/cometbft/p2p"
	"github.com/cometbft/cometbft/privval"
	"github.com/cometbft/cometbft/proxy"
	"github.com/cometbft/cometbft/types"
)

// A validator is the key-value application, and the node that runs it.
type validator struct {
	*kvstore.Application
	node *node.Node
	// commits gets the number of entries of each block that has some, unless it is nil.
	commits chan int
	staged  int
}

func (v *validator) FinalizeBlock(ctx context.Context, block *abci.RequestFinalizeBlock) (*abci.ResponseFinalizeBlock, error) {
	v.staged = len(block.Txs)
	return v.Application.FinalizeBlock(ctx, block)
}

func (v *validator) Commit(ctx context.Context, request *abci.RequestCommit) (*abci.ResponseCommit, error) {
	response, err := v.Application.Commit(ctx, request)
	if v.commits != nil && v.staged > 0 {
		v.commits <- v.staged
	}
	return response, err
}

func (v *validator) submit(entry []byte) error {
	return v.node.Mempool().CheckTx(entry, nil, mempool.TxInfo{})
}

func (v *validator) nextCommit() (int, error) {
	select {
	case count := <-v.commits:
		return count, nil
	case <-time.After(patience):
		return 0, errors.New("the cluster commits nothing")
	}
}

// startCluster starts all but the last down of the validators, and returns the first. They end with the process.
func startCluster(dir string, count, down int) (*validator, error) {
	genesis := &types.GenesisDoc{ChainID: "bench", GenesisTime: time.Now(), ConsensusParams: types.DefaultConsensusParams()}
	configs, signers := make([]*config.Config, count), make([]*privval.FilePV, count)
	for i := range count {
		configs[i] = tuned(filepath.Join(dir, fmt.Sprint("node", i)))
		signers[i] = privval.GenFilePV(configs[i].PrivValidatorKeyFile(), configs[i].PrivValidatorStateFile())
		genesis.Validators = append(genesis.Validators, types.GenesisValidator{PubKey: signers[i].Key.PubKey, Power: 1})
	}
	if err := genesis.ValidateAndComplete(); err != nil {
		return nil, err
	}
	var peers []string
	var running []*validator
	for i, c := range configs[:count-down] {
		address, err := freeAddress()
		if err != nil {
			return nil, err
		}
		c.P2P.ListenAddress, c.P2P.PersistentPeers = "tcp://"+address, strings.Join(peers, ",")
		key := &p2p.NodeKey{PrivKey: ed25519.GenPrivKey()}
		peers = append(peers, p2p.IDAddressString(key.ID(), address))

		v := &validator{Application: kvstore.NewPersistentApplication(c.DBDir())}
		if i == 0 {
			v.commits = make(chan int, inFlight)
		}
		v.node, err = node.NewNode(c, signers[i], key, proxy.NewLocalClientCreator(v),
			func() (*types.GenesisDoc, error) { return genesis, nil },
			config.DefaultDBProvider, node.DefaultMetricsProvider(c.Instrumentation), log.NewNopLogger())
		if err != nil {
			return nil, err
		}
		if err := v.node.Start(); err != nil {
			return nil, err
		}
		running = append(running, v)
	}
	return running[0], nil
}

// tuned gives the fastest settings that we found for two cores.
func tuned(home string) *config.Config {
	config.EnsureRoot(home)
	c := config.DefaultConfig().SetRoot(home)
	c.RPC.ListenAddress, c.TxIndex.Indexer = "", "null"
	c.Storage.DiscardABCIResponses = true
	c.Mempool.Recheck, c.Mempool.Size = false, 4*inFlight
	c.Consensus.TimeoutCommit, c.Consensus.SkipTimeoutCommit, c.Consensus.CreateEmptyBlocks = 0, true, false
	c.Consensus.TimeoutPropose, c.Consensus.TimeoutPrecommit = time.Second, 300*time.Millisecond
	c.Consensus.PeerGossipSleepDuration = 2 * time.Millisecond
	c.P2P.FlushThrottleTimeout, c.P2P.SendRate, c.P2P.RecvRate = time.Millisecond, 1<<30, 1<<30
	c.P2P.MaxPacketMsgPayloadSize = 64 << 10
	c.P2P.PexReactor, c.P2P.AddrBookStrict, c.P2P.AllowDuplicateIP = false, false, true
	return c
}

func freeAddress() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	defer listener.Close()
	return listener.Addr().String(), nil
}
