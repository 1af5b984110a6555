// Drives sarama.
package main

import (
	"context"
	"log"
	"os"
	"time"

	"github.com/IBM/sarama"

	"ringmq/clients/driver"
)

var assignors = map[string]sarama.BalanceStrategy{
	"range":              sarama.NewBalanceStrategyRange(),
	"roundrobin":         sarama.NewBalanceStrategyRoundRobin(),
	"sticky":             sarama.NewBalanceStrategySticky(),
	"cooperative-sticky": sarama.NewBalanceStrategyCooperativeSticky(),
}

type client struct{}

func (client) Produce(broker, topic, codec string, records []driver.Record) error {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true
	config.Producer.Partitioner = sarama.NewManualPartitioner
	if err := config.Producer.Compression.UnmarshalText([]byte(codec)); err != nil {
		return err
	}
	producer, err := sarama.NewSyncProducer([]string{broker}, config)
	if err != nil {
		return err
	}
	defer producer.Close()
	var all []*sarama.ProducerMessage
	for _, record := range records {
		sent := &sarama.ProducerMessage{
			Topic:     topic,
			Partition: record.Partition,
			Key:       sarama.ByteEncoder(record.Key),
			Value:     sarama.ByteEncoder(record.Value),
		}
		for _, header := range record.Headers {
			sent.Headers = append(sent.Headers, sarama.RecordHeader{Key: []byte(header.Name), Value: header.Value})
		}
		all = append(all, sent)
	}
	return producer.SendMessages(all)
}

func (client) Consume(broker, topic string, partitions, count int) error {
	consumer, err := sarama.NewConsumer([]string{broker}, nil)
	if err != nil {
		return err
	}
	defer consumer.Close()
	merged := make(chan *sarama.ConsumerMessage)
	for partition := range int32(partitions) {
		reader, err := consumer.ConsumePartition(topic, partition, sarama.OffsetOldest)
		if err != nil {
			return err
		}
		go func() {
			for message := range reader.Messages() {
				merged <- message
			}
		}()
	}
	for range count {
		show(<-merged)
	}
	return nil
}

func (client) Join(ctx context.Context, member driver.Member) error {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Interval = driver.Tick
	config.Consumer.Group.Heartbeat.Interval = driver.Tick
	config.Consumer.Group.Session.Timeout = member.Session
	config.Consumer.Group.InstanceId = member.Instance
	config.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{assignors[member.Assignor]}
	group, err := sarama.NewConsumerGroup([]string{member.Broker}, member.Group, config)
	if err != nil {
		return err
	}
	// Consume returns at every rebalance, and with an error while the broker is down.
	for ctx.Err() == nil {
		if err := group.Consume(ctx, []string{member.Topic}, handler{}); err != nil {
			log.Print(err)
			time.Sleep(driver.Tick)
		}
	}
	return group.Close()
}

type handler struct{}

func (handler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (handler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (handler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	driver.Report("assigned", claim.Partition())
	defer driver.Report("revoked", claim.Partition())
	for message := range claim.Messages() {
		show(message)
		session.MarkMessage(message, "")
	}
	return nil
}

func show(got *sarama.ConsumerMessage) {
	record := driver.Record{Partition: got.Partition, Key: got.Key, Value: got.Value}
	for _, header := range got.Headers {
		record.Headers = append(record.Headers, driver.Header{Name: string(header.Key), Value: header.Value})
	}
	driver.Show(got.Offset, record)
}

func main() {
	sarama.Logger = log.New(os.Stderr, "", log.Lmicroseconds)
	driver.Main(client{})
}
