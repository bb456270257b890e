// Command lattigo times Lattigo's BFV as Opaque uses it: one ciphertext for the query, and for each candidate one
// product and a sum by rotations. It takes the number of dimensions, and prints a line of milliseconds for each step.
package main

import (
	"fmt"
	"log"
	"math/rand"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/tuneinsight/lattigo/v5/core/rlwe"
	"github.com/tuneinsight/lattigo/v5/schemes/bfv"
)

const (
	candidates = 20
	samples    = 9
)

// These give Opaque's ciphertext of 1.57 MB: degree 16,384, with six moduli.
var literal = bfv.ParametersLiteral{
	LogN:             14,
	LogQ:             []int{56, 55, 55, 54, 54, 54},
	LogP:             []int{55, 55},
	PlaintextModulus: 65537,
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func report(name string, work func()) {
	times := make([]time.Duration, samples)
	for at := range times {
		started := time.Now()
		work()
		times[at] = time.Since(started)
	}
	slices.Sort(times)
	fmt.Printf("%s\t%.2f ms\n", name, times[samples/2].Seconds()*1000)
}

func vector(dimensions int) []int64 {
	values := make([]int64, dimensions)
	for at := range values {
		values[at] = rand.Int63n(23) - 11
	}
	return values
}

func main() {
	dimensions := must(strconv.Atoi(os.Args[1]))
	parameters := must(bfv.NewParametersFromLiteral(literal))
	var rotations []uint64
	for step := 1; step < dimensions; step *= 2 {
		rotations = append(rotations, parameters.GaloisElement(step))
	}
	var secret *rlwe.SecretKey
	var keys rlwe.EvaluationKeySet
	report("key generation", func() {
		generator := rlwe.NewKeyGenerator(parameters)
		secret = generator.GenSecretKeyNew()
		keys = rlwe.NewMemEvaluationKeySet(nil, generator.GenGaloisKeysNew(rotations, secret)...)
	})

	encoder := bfv.NewEncoder(parameters)
	encode := func(values []int64) *rlwe.Plaintext {
		plaintext := bfv.NewPlaintext(parameters, parameters.MaxLevel())
		check(encoder.Encode(values, plaintext))
		return plaintext
	}
	query, stored := vector(dimensions), vector(dimensions)
	candidate := encode(stored)
	var expected int64
	for at := range query {
		expected += query[at] * stored[at]
	}

	encryptor, decryptor := rlwe.NewEncryptor(parameters, secret), rlwe.NewDecryptor(parameters, secret)
	var request *rlwe.Ciphertext
	encrypt := func() { request = must(encryptor.EncryptNew(encode(query))) }
	evaluators := make([]*bfv.Evaluator, runtime.NumCPU())
	for at := range evaluators {
		evaluators[at] = bfv.NewEvaluator(parameters, keys)
	}
	dot := func(evaluator *bfv.Evaluator) *rlwe.Ciphertext {
		sum := must(evaluator.Evaluator.MulNew(request, candidate))
		for step := 1; step < dimensions; step *= 2 {
			check(evaluator.Add(sum, must(evaluator.RotateColumnsNew(sum, step)), sum))
		}
		return sum
	}
	decrypt := func(score *rlwe.Ciphertext) {
		values := make([]int64, 1)
		check(encoder.Decode(decryptor.DecryptNew(score), values))
		if values[0] != expected {
			log.Fatalf("the score is %d, and should be %d", values[0], expected)
		}
	}

	scores := make([]*rlwe.Ciphertext, candidates)
	report("encrypt", encrypt)
	report("one dot product", func() { scores[0] = dot(evaluators[0]) })
	report("decrypt one", func() { decrypt(scores[0]) })
	report("encrypt, score and decrypt 20", func() {
		encrypt()
		var workers sync.WaitGroup
		for first, evaluator := range evaluators {
			workers.Add(1)
			go func() {
				defer workers.Done()
				for at := first; at < candidates; at += len(evaluators) {
					scores[at] = dot(evaluator)
				}
			}()
		}
		workers.Wait()
		for _, score := range scores {
			decrypt(score)
		}
	})
	fmt.Printf("a ciphertext\t%d bytes\n", request.BinarySize())
}
