// Command stock-client sends records at a fixed rate through franz-go, reads them back through
// franz-go, and times each from when it should have been sent. `ringmq-bench --client` runs it.
//
// It prints "start" when the warm-up ends and "stop" when every record is back. Then it prints
// "ack AT LATENCY" and "read AT LATENCY" for each record (nanoseconds; AT counts from "start"),
// and last "total RECORDS", which includes the warm-up.
package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sys/unix"
)

const (
	stampBytes = 8
	maxRecords = 50_000_000 // 32 bytes of samples each
	patience   = time.Minute
)

var (
	broker   = flag.String("broker", "", "HOST:PORT")
	topic    = flag.String("topic", "", "an existing topic")
	offsets  = flag.String("offsets", "", "the end offset of each partition, separated by commas")
	rate     = flag.Float64("rate", 10000, "records a second")
	size     = flag.Int("size", 1024, "bytes a record")
	warmup   = flag.Duration("warmup", 0, "time before measuring")
	duration = flag.Duration("duration", 10*time.Second, "time to measure")
)

type sample struct{ at, latency time.Duration }

// now reads the clock that the pacing timer uses.
var now = func() func() time.Duration {
	var spec unix.Timespec
	check(unix.ClockGettime(unix.CLOCK_MONOTONIC, &spec))
	origin := time.Now()
	return func() time.Duration { return time.Duration(spec.Nano()) + time.Since(origin) }
}()

func check(err error) {
	if err != nil {
		log.Fatal("stock-client: ", err)
	}
}

// timer wakes through the network poller, because time.Sleep rounds an idle wait up to a millisecond.
type timer struct {
	fd   int
	file *os.File
}

func newTimer() timer {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	check(err)
	return timer{fd, os.NewFile(uintptr(fd), "timer")}
}

func (t timer) waitUntil(due time.Duration) {
	if due <= now() {
		return
	}
	check(unix.TimerfdSettime(t.fd, unix.TFD_TIMER_ABSTIME, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(due))}, nil))
	var expirations [8]byte
	_, err := t.file.Read(expirations[:])
	check(err)
}

func newRecord(noise []byte, partition int, due time.Duration) *kgo.Record {
	value := append([]byte(nil), noise...)
	binary.BigEndian.PutUint64(value, uint64(due))
	return &kgo.Record{Topic: *topic, Partition: int32(partition), Value: value}
}

func timeOf(record *kgo.Record) sample {
	if len(record.Value) != *size {
		check(errors.New("the topic holds a record that this run did not write"))
	}
	at := now()
	return sample{at, at - time.Duration(binary.BigEndian.Uint64(record.Value))}
}

func consume(ctx context.Context, consumer *kgo.Client, count int) []sample {
	samples := make([]sample, 0, count)
	for len(samples) < count {
		fetches := consumer.PollFetches(ctx)
		check(fetches.Err())
		fetches.EachRecord(func(record *kgo.Record) { samples = append(samples, timeOf(record)) })
	}
	return samples
}

func connect() (producer, consumer *kgo.Client, partitions int) {
	assignment := map[int32]kgo.Offset{}
	for partition, text := range strings.Split(*offsets, ",") {
		offset, err := strconv.ParseInt(text, 10, 64)
		check(err)
		assignment[int32(partition)] = kgo.NewOffset().At(offset)
	}
	producer, err := kgo.NewClient(kgo.SeedBrokers(*broker), kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	check(err)
	consumer, err = kgo.NewClient(kgo.SeedBrokers(*broker),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{*topic: assignment}))
	check(err)
	return producer, consumer, len(assignment)
}

func main() {
	log.SetFlags(0)
	flag.Parse()
	count := int((*warmup + *duration).Seconds() * *rate)
	if *size < stampBytes || count < 1 || count > maxRecords {
		check(fmt.Errorf("a run has 1 to %d records of at least %d bytes", maxRecords, stampBytes))
	}
	// On one core a collection would be counted as the broker's latency.
	debug.SetGCPercent(-1)
	debug.SetMemoryLimit(2 << 30)
	ctx, cancel := context.WithTimeout(context.Background(), *warmup+*duration+patience)
	defer cancel()
	producer, consumer, partitions := connect()
	noise := make([]byte, *size)
	_, err := rand.Read(noise)
	check(err)

	// One record through each partition, so that connections and ids exist before the clock starts.
	for partition := range partitions {
		check(producer.ProduceSync(ctx, newRecord(noise, partition, now())).FirstErr())
	}
	consume(ctx, consumer, partitions)

	read := make(chan []sample)
	go func() { read <- consume(ctx, consumer, count) }()
	acks := make([]sample, 0, count)
	acknowledged := func(record *kgo.Record, err error) { // franz-go calls this serially
		check(err)
		acks = append(acks, timeOf(record))
	}
	pace, origin, started := newTimer(), now(), false
	start := origin + *warmup
	for index := range count {
		due := origin + time.Duration(float64(index) / *rate * float64(time.Second))
		pace.waitUntil(due)
		if !started && due >= start {
			started = true
			fmt.Println("start")
		}
		producer.Produce(ctx, newRecord(noise, index%partitions, due), acknowledged)
	}
	check(producer.Flush(ctx))
	reads := <-read
	fmt.Println("stop")

	out := bufio.NewWriter(os.Stdout)
	for kind, samples := range map[string][]sample{"ack": acks, "read": reads} {
		for _, sample := range samples {
			if sample.at >= start {
				fmt.Fprintln(out, kind, int64(sample.at-start), int64(sample.latency))
			}
		}
	}
	fmt.Fprintln(out, "total", partitions+len(acks))
	check(out.Flush())
}
