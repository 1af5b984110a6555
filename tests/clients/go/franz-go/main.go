// Drives franz-go.
package main

import (
	"context"
	"log"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"

	"ringmq/clients/driver"
)

var codecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

var assignors = map[string]kgo.GroupBalancer{
	"range":              kgo.RangeBalancer(),
	"roundrobin":         kgo.RoundRobinBalancer(),
	"sticky":             kgo.StickyBalancer(),
	"cooperative-sticky": kgo.CooperativeStickyBalancer(),
}

type franz struct{}

func connect(broker string, options ...kgo.Opt) (*kgo.Client, error) {
	logger := kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelWarn, nil))
	return kgo.NewClient(append(options, kgo.SeedBrokers(broker), logger)...)
}

func (franz) Produce(broker, topic, codec string, records []driver.Record) error {
	client, err := connect(broker,
		kgo.ProducerBatchCompression(codecs[codec]), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	if err != nil {
		return err
	}
	defer client.Close()
	var all []*kgo.Record
	for _, record := range records {
		sent := &kgo.Record{Topic: topic, Partition: record.Partition, Key: record.Key, Value: record.Value}
		for _, header := range record.Headers {
			sent.Headers = append(sent.Headers, kgo.RecordHeader{Key: header.Name, Value: header.Value})
		}
		all = append(all, sent)
	}
	return client.ProduceSync(context.Background(), all...).FirstErr()
}

func (franz) Consume(broker, topic string, partitions, count int) error {
	starts := map[int32]kgo.Offset{}
	for partition := range int32(partitions) {
		starts[partition] = kgo.NewOffset().AtStart()
	}
	client, err := connect(broker, kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: starts}))
	if err != nil {
		return err
	}
	defer client.Close()
	for count > 0 {
		fetches := client.PollFetches(context.Background())
		if err := fetches.Err(); err != nil {
			return err
		}
		fetches.EachRecord(show)
		count -= fetches.NumRecords()
	}
	return nil
}

func (franz) Join(ctx context.Context, member driver.Member) error {
	report := func(event string) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
			driver.Report(event, partitions[member.Topic]...)
		}
	}
	options := []kgo.Opt{
		kgo.ConsumerGroup(member.Group),
		kgo.ConsumeTopics(member.Topic),
		kgo.Balancers(assignors[member.Assignor]),
		kgo.SessionTimeout(member.Session),
		kgo.HeartbeatInterval(driver.Tick),
		kgo.AutoCommitInterval(driver.Tick),
		kgo.OnPartitionsAssigned(report("assigned")),
		kgo.OnPartitionsRevoked(report("revoked")),
		kgo.OnPartitionsLost(report("revoked")),
	}
	if member.Instance != "" {
		options = append(options, kgo.InstanceID(member.Instance))
	}
	client, err := connect(member.Broker, options...)
	if err != nil {
		return err
	}
	defer client.Close()
	for ctx.Err() == nil {
		fetches := client.PollFetches(ctx)
		// The client reports a lost session here, and joins again by itself.
		fetches.EachError(func(_ string, _ int32, err error) { log.Print(err) })
		fetches.EachRecord(show)
	}
	return nil
}

func show(got *kgo.Record) {
	record := driver.Record{Partition: got.Partition, Key: got.Key, Value: got.Value}
	for _, header := range got.Headers {
		record.Headers = append(record.Headers, driver.Header{Name: header.Key, Value: header.Value})
	}
	driver.Show(got.Offset, record)
}

func main() {
	driver.Main(franz{})
}
