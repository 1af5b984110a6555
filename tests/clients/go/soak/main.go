// The traffic of scripts/soak: SEED HOST..., with nodes at the default ports. It sends until its input
// ends, waits for all that was acknowledged, and exits with 0 only if every promise held.
//
// It prints "took PROTOCOL UNIX_SECONDS SECONDS" for each timed send, "sent PROTOCOL COUNT" for each
// acknowledgement, and "say TEXT" for people. Its clients' complaints go to standard error.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"
)

// Longer than any fault holds a client up, and shorter than the topics' retention.
const patience = 80 * time.Second

var (
	ctx   = context.Background()
	seed  uint64
	hosts []string
)

func main() {
	log.SetFlags(log.Ltime | log.Lmicroseconds | log.LUTC)
	if len(os.Args) < 3 {
		fail("usage: soak SEED HOST...")
	}
	seed, hosts = must(strconv.ParseUint(os.Args[1], 10, 64)), os.Args[2:]
	declareQueues()
	table := newTable()
	all := slices.Concat(kafkaStreams(), rocketMQStreams(), amqpStreams(), []*stream{table.stream()})
	for _, each := range all {
		each.register()
	}
	readLogs()
	consumeRocketMQ()
	consumeAMQP()

	sending, stop := context.WithCancel(ctx)
	var senders sync.WaitGroup
	for _, each := range all {
		senders.Go(func() { each.run(sending) })
		go each.watch()
	}
	must(io.Copy(io.Discard, os.Stdin))
	stop()
	senders.Wait()
	for _, each := range all {
		each.finish()
	}
	table.finish()
}

func say(format string, values ...any) {
	fmt.Printf("say "+format+"\n", values...)
}

func fail(format string, values ...any) {
	say("VIOLATION: "+format, values...)
	os.Exit(1)
}

func check(err error) {
	if err != nil {
		fail("%v", err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func addresses(port string) (all []string) {
	for _, host := range hosts {
		all = append(all, net.JoinHostPort(host, port))
	}
	return all
}

// dice gives the same throws for the same seed and number.
func dice(number int) *rand.Rand {
	return rand.New(rand.NewPCG(seed, uint64(number)))
}
