package main

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	tableTopic = "table"
	keys       = 5000
	// The first messages have keys of their own, and so must outlive every pass of compaction.
	lastingKeys = 100
	// Written to each partition before an audit, as a last record that compaction cannot take.
	endKey = "end"
)

// A table is the compacted topic, and what it must hold.
type table struct {
	client *kgo.Client
	// The number of each key's last message, unless that was a tombstone.
	last            map[string]int
	written, audits int
	audited         time.Time
	// The hosts whose replicas were read.
	sources sync.Map
}

func newTable() *table {
	client := kafkaClient(kgo.ProducerBatchCompression(kgo.SnappyCompression()), kgo.DefaultProduceTopic(tableTopic))
	return &table{client: client, last: map[string]int{}, audited: time.Now()}
}

func (t *table) stream() *stream {
	return &stream{name: "table", protocol: "kafka", interval: 200 * time.Millisecond, batch: 40, size: 200, send: t.write}
}

func (t *table) write(batch []message) error {
	var records []*kgo.Record
	for _, m := range batch {
		// A few keys are hot, and most are written about once a minute.
		throws := dice(m.number)
		key, isTombstone := lastingKeys+int(keys*math.Pow(throws.Float64(), 3)), throws.IntN(10) == 0
		if m.number < lastingKeys {
			key, isTombstone = m.number, false
		}
		record := &kgo.Record{Partition: int32(key % partitions), Key: fmt.Append(nil, key)}
		if isTombstone {
			delete(t.last, string(record.Key))
		} else {
			record.Value, t.last[string(record.Key)] = m.body(), m.number
		}
		records = append(records, record)
	}
	check(t.client.ProduceSync(ctx, records...).FirstErr())
	t.written += len(batch)
	if time.Since(t.audited) > time.Minute {
		t.audit()
	}
	return nil
}

func (t *table) OnFetchBatchRead(broker kgo.BrokerMetadata, _ string, _ int32, _ kgo.FetchBatchMetrics) {
	t.sources.Store(broker.Host, true)
}

// audit reads the whole topic from the next node's replicas, and returns how many records it has.
func (t *table) audit() (records int) {
	// Each node's rack is its host.
	host := hosts[t.audits%len(hosts)]
	ends := map[int32]int64{}
	for partition := range int32(partitions) {
		end := &kgo.Record{Partition: partition, Key: []byte(endKey), Value: []byte(endKey)}
		ends[partition] = must(t.client.ProduceSync(ctx, end).First()).Offset
	}
	reader := kafkaClient(kgo.ConsumeTopics(tableTopic), kgo.Rack(host), kgo.WithHooks(t), kgo.FetchMaxWait(500*time.Millisecond))
	defer reader.Close()
	until, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	found := map[string]int{}
	for len(ends) > 0 {
		if until.Err() != nil {
			fail("the table could not be read to its end within %v", patience)
		}
		for _, record := range poll(until, reader) {
			records++
			switch key := string(record.Key); {
			case record.Offset == ends[record.Partition]:
				delete(ends, record.Partition)
			case record.Value == nil:
				delete(found, key)
			case key != endKey:
				found[key] = parse(record.Value).number
			}
		}
	}
	for key, number := range t.last {
		if kept, isKept := found[key]; !isKept || kept != number {
			fail("the table on %s lacks message %d, the last of key %s", host, number, key)
		}
		delete(found, key)
	}
	for key, number := range found {
		fail("the table on %s has message %d of key %s, which was deleted", host, number, key)
	}
	t.audits, t.audited = t.audits+1, time.Now()
	return records
}

func (t *table) finish() {
	most := 0
	for range hosts {
		most = max(most, t.audit())
	}
	for _, host := range hosts {
		if _, wasRead := t.sources.Load(host); !wasRead {
			fail("the table was never read from %s", host)
		}
	}
	if most*2 > t.written {
		fail("the table was not compacted: %d of its %d records are left", most, t.written)
	}
	say("the table had each key's last value in all %d audits; at most %d of its %d records are left", t.audits, most, t.written)
}
