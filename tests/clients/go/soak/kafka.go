package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// scripts/soak creates the topics, each with this many partitions.
const (
	partitions        = 6
	eventsTopic       = "events"
	transactionsTopic = "transactions"
	// It reads what all three protocols have stored, which shows repeats and order.
	kafkaGroup = "the Kafka group"
)

func kafkaClient(options ...kgo.Opt) *kgo.Client {
	clock := func() string { return time.Now().UTC().Format("15:04:05.000000 ") }
	return must(kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(addresses("9092")...),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelWarn, clock)),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.ProducerLinger(0),
		// Or it takes a node that dies during a greeting for one that wants TLS, and gives up.
		kgo.AlwaysRetryEOF(),
		kgo.MetadataMinAge(500 * time.Millisecond),
		kgo.SessionTimeout(10 * time.Second),
		kgo.RebalanceTimeout(15 * time.Second),
		kgo.HeartbeatInterval(time.Second),
	}, options...)...))
}

func produce(client *kgo.Client, topic string, batch []message, partitionOf func(message) int) error {
	var records []*kgo.Record
	for _, m := range batch {
		records = append(records, &kgo.Record{Topic: topic, Partition: int32(partitionOf(m)), Value: m.body()})
	}
	return client.ProduceSync(ctx, records...).FirstErr()
}

func inTurn(m message) int {
	return m.number % partitions
}

func kafkaStreams() []*stream {
	unordered := map[string]promise{kafkaGroup: once}
	all := []*stream{
		{name: "kafka-transactions", interval: 250 * time.Millisecond, batch: 3, size: 200, send: transactions(), readers: unordered},
		{name: "kafka-visitors", interval: 3 * time.Second, size: 200, send: visitKafka, readers: unordered},
	}
	client := kafkaClient()
	for partition := range partitions {
		all = append(all, &stream{
			name: fmt.Sprint("kafka-", partition), isTimed: true, interval: 125 * time.Millisecond, batch: 8, size: 1000,
			readers: map[string]promise{kafkaGroup: onceInOrder},
			send: func(batch []message) error {
				// The client retries by itself, so no repeat is excused.
				check(produce(client, eventsTopic, batch, func(message) int { return partition }))
				return nil
			},
		})
	}
	for _, each := range all {
		each.protocol = "kafka"
	}
	return all
}

// transactions commits each batch over several partitions, some after one that it aborts.
func transactions() func([]message) error {
	var client *kgo.Client
	transact := func(batch []message, verdict kgo.TransactionEndTry) error {
		if err := client.BeginTransaction(); err != nil {
			return err
		}
		if err := produce(client, transactionsTopic, batch, inTurn); err != nil {
			return err
		}
		return client.EndTransaction(ctx, verdict)
	}
	return func(batch []message) (err error) {
		if client == nil {
			client = kafkaClient(kgo.TransactionalID("soak"), kgo.TransactionTimeout(20*time.Second))
		}
		if dice(batch[0].number).IntN(4) == 0 {
			err = transact([]message{batch[0].voided(), batch[1].voided()}, kgo.TryAbort)
		}
		if err == nil {
			err = transact(batch, kgo.TryCommit)
		}
		if err != nil {
			// The next instance ends whatever this one has left open.
			client.Close()
			client = nil
		}
		return err
	}
}

// visitKafka is a new producer and a new group, which reads the oldest records and never returns.
func visitKafka(batch []message) error {
	client := kafkaClient(kgo.ConsumerGroup(fmt.Sprint("visitor-", batch[0].number)),
		kgo.ConsumeTopics(eventsTopic), kgo.FetchMaxBytes(256<<10))
	defer client.Close()
	if err := produce(client, eventsTopic, batch, inTurn); err != nil {
		return err
	}
	briefly, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	client.PollFetches(briefly).EachRecord(func(record *kgo.Record) { parse(record.Value) })
	if err := client.CommitUncommittedOffsets(briefly); err != nil {
		log.Printf("a visitor's commit: %v", err)
	}
	return nil
}

func poll(until context.Context, client *kgo.Client) []*kgo.Record {
	fetches := client.PollFetches(until)
	fetches.EachError(func(topic string, partition int32, err error) {
		if _, isLoss := errors.AsType[*kgo.ErrDataLoss](err); isLoss {
			fail("%v", err)
		} else if until.Err() == nil {
			log.Printf("reading %s/%d: %v", topic, partition, err)
		}
	})
	return fetches.Records()
}

// readLogs starts a member that stays, and one that is replaced again and again.
func readLogs() {
	type place struct {
		topic     string
		partition int32
	}
	var lock sync.Mutex
	unread := map[place]int64{}
	member := func(until context.Context) {
		client := kafkaClient(kgo.ConsumerGroup("soak"), kgo.AutoCommitMarks(), kgo.AutoCommitInterval(time.Second),
			kgo.ConsumeTopics(eventsTopic, transactionsTopic, ordersTopic, "amqp."+copiesQueue),
			kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(time.Second))
		defer client.Close()
		for until.Err() == nil {
			records := poll(until, client)
			lock.Lock()
			for _, record := range records {
				// After a rebalance a member may read again what another has not committed.
				if at := (place{record.Topic, record.Partition}); record.Offset >= unread[at] {
					unread[at] = record.Offset + 1
					receive(kafkaGroup, record.Value)
				}
			}
			lock.Unlock()
			client.MarkCommitRecords(records...)
		}
	}
	go member(ctx)
	go func() {
		for {
			stay, cancel := context.WithTimeout(ctx, 20*time.Second)
			member(stay)
			cancel()
		}
	}()
}
