package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// It feeds the next two.
	fanout    = "amq.fanout"
	workQueue = "work"
	// A stream, whose topic the Kafka group reads.
	copiesQueue = "copies"
	// Its messages expire into the work queue.
	expiringQueue = "expiring"
	workers       = "the AMQP workers"
)

// A link is a connection with one channel, whose publishes are confirmed.
type link struct {
	*amqp.Channel
	connection *amqp.Connection
}

func dial(node int) (*link, error) {
	connection, err := amqp.Dial("amqp://" + addresses("5672")[node%len(hosts)])
	if err != nil {
		return nil, err
	}
	channel, err := connection.Channel()
	if err == nil {
		err = channel.Confirm(false)
	}
	l := &link{channel, connection}
	if err != nil {
		l.hangUp()
		return nil, err
	}
	return l, nil
}

// hangUp does not wait long for an answer, which a node in trouble may not give.
func (l *link) hangUp() {
	_ = l.connection.CloseDeadline(time.Now().Add(5 * time.Second))
}

func (l *link) publish(exchange, key string, m message) error {
	confirmation, err := l.PublishWithDeferredConfirm(exchange, key, false, false, amqp.Publishing{Body: m.body()})
	if err != nil {
		return err
	}
	briefly, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	isAck, err := confirmation.WaitContext(briefly)
	if err == nil && !isAck {
		return errors.New("it was nacked, or its channel has closed")
	}
	return err
}

func declareQueues() {
	l := must(dial(0))
	defer l.hangUp()
	for name, arguments := range map[string]amqp.Table{
		workQueue:     {"x-queue-type": "quorum"},
		copiesQueue:   {"x-queue-type": "stream", "x-max-age": "90s"},
		expiringQueue: {"x-message-ttl": 1000, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": workQueue},
	} {
		must(l.QueueDeclare(name, true, false, false, false, arguments))
	}
	check(l.QueueBind(workQueue, "", fanout, false, nil))
	check(l.QueueBind(copiesQueue, "", fanout, false, nil))
}

// publisher keeps to its node, so that the nodes' loads are the same after a fault as before.
func publisher(node int, exchange, key string) func([]message) error {
	var l *link
	return func(batch []message) (err error) {
		if l == nil {
			if l, err = dial(node); err != nil {
				return err
			}
		}
		if err = l.publish(exchange, key, batch[0]); err != nil {
			l.hangUp()
			l = nil
		}
		return err
	}
}

// visitAMQP leaves a message in an exclusive queue, which goes with its connection.
func visitAMQP(batch []message) error {
	l, err := dial(batch[0].number)
	if err != nil {
		return err
	}
	defer l.hangUp()
	own, err := l.QueueDeclare("", false, false, true, false, nil)
	if err != nil {
		return err
	}
	return errors.Join(l.publish("", own.Name, batch[0]), l.publish("", workQueue, batch[0]))
}

func amqpStreams() []*stream {
	worked := map[string]promise{workers: atLeastOnce}
	all := []*stream{
		{name: "amqp-letters", interval: 250 * time.Millisecond, send: publisher(0, "", expiringQueue), readers: worked},
		{name: "amqp-visitors", interval: 2 * time.Second, send: visitAMQP, readers: worked},
	}
	for node := range hosts {
		all = append(all, &stream{
			name: fmt.Sprint("amqp-", node), isTimed: true, interval: 100 * time.Millisecond, send: publisher(node, fanout, ""),
			readers: map[string]promise{kafkaGroup: onceInOrder, workers: atLeastOnce},
		})
	}
	for _, each := range all {
		each.protocol, each.size = "amqp", 500
	}
	return all
}

func consumeAMQP() {
	for node := range hosts {
		go func() {
			for ; ; time.Sleep(500 * time.Millisecond) {
				if err := work(node); err != nil {
					log.Printf("the worker on %s: %v", hosts[node], err)
				}
			}
		}()
	}
}

// work requeues a few messages, and after a while leaves with one in its hands. Those must come again.
func work(node int) error {
	l, err := dial(node)
	if err != nil {
		return err
	}
	defer l.hangUp()
	if err := l.Qos(20, 0, false); err != nil {
		return err
	}
	deliveries, err := l.Consume(workQueue, "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	for delivery := range deliveries {
		switch {
		case delivery.DeliveryTag == 300:
			return nil
		case delivery.DeliveryTag%50 == 0:
			err = delivery.Reject(true)
		default:
			receive(workers, delivery.Body)
			err = delivery.Ack(false)
		}
		if err != nil {
			return err
		}
	}
	return errors.New("its channel has closed")
}
