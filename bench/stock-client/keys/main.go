// Command keys writes many keys to one partition through franz-go, or checks that compaction has
// left exactly the last record of each. scripts/cleaner-soak runs it.
//
//	keys write|check BROKER TOPIC KEYS
package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// A prime above any count of keys, so that its multiples visit each key once.
	stride         = 2_147_483_647
	tombstoneEvery = 10
	patience       = time.Minute
)

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// recordAt gives every key in order, and then every key again in another order.
func recordAt(offset, keys int64) (key, value []byte) {
	number := offset
	if offset >= keys {
		number = (offset - keys) * stride % keys
	}
	key = binary.BigEndian.AppendUint32(nil, uint32(number))
	if offset >= keys && number%tombstoneEvery == 0 {
		return key, nil
	}
	return key, binary.BigEndian.AppendUint32(nil, uint32(offset))
}

func write(client *kgo.Client, topic string, keys int64) {
	answered := func(_ *kgo.Record, err error) { must(err) }
	for offset := range 2 * keys {
		key, value := recordAt(offset, keys)
		client.Produce(context.Background(), &kgo.Record{Topic: topic, Key: key, Value: value}, answered)
	}
	must(client.Flush(context.Background()))
}

func check(client *kgo.Client, topic string, keys int64) {
	client.AddConsumePartitions(map[string]map[int32]kgo.Offset{topic: {0: kgo.NewOffset().At(0)}})
	for next := keys; next < 2*keys; {
		waiting, cancel := context.WithTimeout(context.Background(), patience)
		fetches := client.PollFetches(waiting)
		cancel()
		must(fetches.Err())
		for record := range fetches.RecordsAll() {
			if record.Offset != next {
				log.Fatalf("offset %d came in place of %d", record.Offset, next)
			}
			key, value := recordAt(next, keys)
			if !bytes.Equal(record.Key, key) || !bytes.Equal(record.Value, value) ||
				(record.Value == nil) != (value == nil) {
				log.Fatalf("the record at offset %d has changed", next)
			}
			next++
		}
	}
}

func main() {
	log.SetFlags(0)
	commands := map[string]func(*kgo.Client, string, int64){"write": write, "check": check}
	if len(os.Args) != 5 || commands[os.Args[1]] == nil {
		log.Fatal("usage: keys write|check BROKER TOPIC KEYS")
	}
	keys, err := strconv.ParseInt(os.Args[4], 10, 64)
	if err != nil || keys < 1 || keys >= stride {
		log.Fatalf("KEYS must be from 1 to %d", stride-1)
	}
	client, err := kgo.NewClient(
		kgo.SeedBrokers(os.Args[2]),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.ProducerBatchMaxBytes(256<<10),
		kgo.MaxBufferedRecords(100_000),
		kgo.RecordDeliveryTimeout(patience),
	)
	must(err)
	defer client.Close()
	commands[os.Args[1]](client, os.Args[3], keys)
}
