package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
)

const (
	ordersTopic  = "orders"
	pushConsumer = "the RocketMQ consumer"
)

var instances atomic.Int64

func init() {
	rlog.SetLogLevel("error")
}

// instance gives a client its own connections.
func instance() string {
	return fmt.Sprint("soak-", instances.Add(1))
}

func nameServers() primitive.NsResolver {
	return primitive.NewPassthroughResolver(addresses("9876"))
}

// The streams retry, in place of the client, so that they know what may be stored twice.
func producerOptions(group string) []producer.Option {
	return []producer.Option{producer.WithNsResolver(nameServers()), producer.WithInstanceName(instance()),
		producer.WithGroupName(group), producer.WithRetry(0), producer.WithSendMsgTimeout(10 * time.Second),
		producer.WithQueueSelector(producer.NewHashQueueSelector())}
}

func startProducer(group string) rocketmq.Producer {
	client := must(rocketmq.NewProducer(producerOptions(group)...))
	check(client.Start())
	return client
}

func order(m message) *primitive.Message {
	return primitive.NewMessage(ordersTopic, m.body()).WithTag("Order").WithKeys([]string{fmt.Sprint(m.number)})
}

func sendSync(client rocketmq.Producer, order *primitive.Message) error {
	result, err := client.SendSync(ctx, order)
	if err == nil && result.Status != primitive.SendOK {
		return fmt.Errorf("the status is %d", result.Status)
	}
	return err
}

func rocketMQStreams() []*stream {
	client := startProducer("orders")
	delay := func(batch []message) error {
		m := batch[0]
		m.due = time.Now().UnixMilli() + dice(m.number).Int64N(5000)
		return sendSync(client, order(m).WithDelayTimestamp(time.UnixMilli(m.due)))
	}
	visit := func(batch []message) error {
		visitor := startProducer(fmt.Sprint("visitor-", batch[0].number))
		defer visitor.Shutdown()
		return sendSync(visitor, order(batch[0]))
	}
	unordered := map[string]promise{kafkaGroup: once, pushConsumer: atLeastOnce}
	all := []*stream{
		// These two are slow, as each message leaves a tombstone for an hour, which no setting shortens.
		{name: "rocketmq-delays", interval: 2 * time.Second, send: delay, readers: unordered},
		{name: "rocketmq-halves", interval: 2 * time.Second, send: halves(), readers: unordered},
		{name: "rocketmq-visitors", interval: 5 * time.Second, send: visit, readers: unordered},
	}
	for lane := range 4 {
		all = append(all, &stream{
			name: fmt.Sprint("rocketmq-", lane), isTimed: true, interval: 125 * time.Millisecond,
			readers: map[string]promise{kafkaGroup: onceInOrder, pushConsumer: atLeastOnce},
			send: func(batch []message) error {
				return sendSync(client, order(batch[0]).WithShardingKey(batch[0].stream))
			},
		})
	}
	for _, each := range all {
		each.protocol, each.size = "rocketmq", 200
	}
	return all
}

// decisions rolls back what is void and commits the rest, some of it only when a node asks.
type decisions struct{}

func decide(body []byte) primitive.LocalTransactionState {
	if parse(body).stream == void {
		return primitive.RollbackMessageState
	}
	return primitive.CommitMessageState
}

func (decisions) ExecuteLocalTransaction(half *primitive.Message) primitive.LocalTransactionState {
	if parse(half.Body).number%10 == 0 {
		return primitive.UnkonwnState
	}
	return decide(half.Body)
}

func (decisions) CheckLocalTransaction(half *primitive.MessageExt) primitive.LocalTransactionState {
	return decide(half.Body)
}

func halves() func([]message) error {
	client := must(rocketmq.NewTransactionProducer(decisions{}, producerOptions("halves")...))
	check(client.Start())
	return func(batch []message) (err error) {
		if batch[0].number%4 == 0 {
			_, err = client.SendMessageInTransaction(ctx, order(batch[0].voided()))
		}
		if err == nil {
			_, err = client.SendMessageInTransaction(ctx, order(batch[0]))
		}
		return err
	}
}

// consumeRocketMQ hands a few messages back, which must then come through the retry topic.
func consumeRocketMQ() {
	client := must(rocketmq.NewPushConsumer(consumer.WithNsResolver(nameServers()), consumer.WithInstance(instance()),
		consumer.WithGroupName("billing"), consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset)))
	selector := consumer.MessageSelector{Type: consumer.TAG, Expression: "Order"}
	check(client.Subscribe(ordersTopic, selector, func(call context.Context, given ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		if given[0].ReconsumeTimes == 0 && parse(given[0].Body).number%100 == 99 {
			attempt, _ := primitive.GetConcurrentlyCtx(call)
			attempt.DelayLevelWhenNextConsume = 1
			return consumer.ConsumeRetryLater, nil
		}
		receive(pushConsumer, given[0].Body)
		return consumer.ConsumeSuccess, nil
	}))
	check(client.Start())
}
