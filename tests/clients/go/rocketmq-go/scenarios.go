package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

var scenarios = map[string]func(*stage){
	"quick-start":   quickStart,
	"sends":         sends,
	"request-reply": requestReply,
	"pull":          pull,
	"rebalance":     rebalance,
	"offsets":       offsets,
	"broadcast":     broadcast,
	"orderly":       orderly,
	"filters":       filters,
	"retries":       retries,
	"delays":        delays,
	"transactions":  transactions,
}

func quickStart(s *stage) {
	body := "Hello RocketMQ " + s.topic
	s.topic = "TopicTest"
	sent := s.send(s.message(body).WithTag("TagA"))
	equal(len(awaitRoute(s.topic)), 4)
	read := s.consume().await(body)
	equal([]string{read.GetTags(), read.MsgId}, []string{"TagA", sent.MsgID})
}

func sends(s *stage) {
	s.createTopic()
	full := s.message("sync").WithTag("TagB").WithKeys([]string{"k1", "k2"})
	full.WithProperty("城市", "杭州")
	sent := s.send(full)
	done := make(chan error, 1)
	check(s.producer.SendAsync(ctx, func(_ context.Context, _ *primitive.SendResult, err error) { done <- err }, s.message("async")))
	check(<-done)
	batch := s.send(s.message("b0"), s.message("b1"))
	large := strings.Repeat("compressed ", 2000)
	s.send(s.message(large))
	check(s.producer.SendOneWay(ctx, s.message("one-way")))

	in := s.consume()
	in.expect("sync", "async", "b0", "b1", large, "one-way")
	read := in.await("sync")
	equal([]string{read.GetTags(), read.GetKeys(), read.GetProperty("城市"), read.OffsetMsgId},
		[]string{"TagB", "k1 k2", "杭州", sent.OffsetMsgID})
	equal(read.Queue.QueueId, sent.MessageQueue.QueueId)
	equal(in.await("b1").QueueOffset, batch.QueueOffset+1)
}

func requestReply(s *stage) {
	s.createTopic()
	replier := newProducer()
	s.subscribe(consumer.MessageSelector{}, func(ctx context.Context, request *primitive.MessageExt) consumer.ConsumeResult {
		// This function drops the body that it is given.
		reply := must(consumer.CreateReplyMessage(request, nil))
		reply.Body = []byte("re: " + string(request.Body))
		await("the requester's first heartbeat, a second after its start", func() bool {
			_, err := replier.SendSync(ctx, reply)
			return err == nil
		})
		return consumer.ConsumeSuccess
	})
	equal(string(must(newProducer().Request(ctx, patience, s.message("ping"))).Body), "re: ping")
}

func pull(s *stage) {
	s.createTopic()
	sent := s.send(s.message("a"), s.message("b"))
	client := must(rocketmq.NewPullConsumer(consumerOptions(s.group)...))
	check(client.Subscribe(s.topic, consumer.MessageSelector{}))
	check(client.Start())
	var polled []string
	await("three polled messages", func() bool {
		if request, err := client.Poll(ctx, 100*time.Millisecond); err == nil {
			for _, message := range request.GetMsgList() {
				polled = append(polled, string(message.Body))
			}
			client.ACK(ctx, request, consumer.ConsumeSuccess)
		}
		return len(polled) >= 3
	})
	equal(slices.Sorted(slices.Values(polled)), []string{"a", "b", seed})
	pulled := must(client.PullFrom(ctx, sent.MessageQueue, sent.QueueOffset+1, 1)).GetMessageExts()
	equal(string(pulled[0].Body), "b")
	equal(must(client.OffsetForTimestamp(sent.MessageQueue, 1)), 0)
}

func rebalance(s *stage) {
	s.createTopic()
	var shares [2]atomic.Int32
	var members [2]*inbox
	for i := range members {
		members[i] = s.consume(consumer.WithStrategy(func(group, id string, queues []*primitive.MessageQueue, ids []string) []*primitive.MessageQueue {
			share := consumer.AllocateByAveragely(group, id, queues, ids)
			if len(queues) > 0 && queues[0].Topic == s.topic {
				shares[i].Store(int32(len(share)))
			}
			return share
		}))
	}
	await("two queues each", func() bool { return shares[0].Load() == 2 && shares[1].Load() == 2 })
	var bodies []string
	for i := range 4 {
		bodies = append(bodies, strconv.Itoa(i))
		s.send(s.message(bodies[i]))
	}
	await("each member to read its own", func() bool {
		first, second := members[0].bodies(), members[1].bodies()
		both := slices.Compact(slices.Sorted(slices.Values(slices.Concat(first, second))))
		return len(first) >= 2 && len(second) >= 2 && slices.Equal(both, bodies)
	})
	// This client only hangs up.
	check(members[1].Shutdown())
	await("one member to own every queue", func() bool { return shares[0].Load() == 4 })
}

// An orderly consumer is given a message only once it has noted the one before as done.
func offsets(s *stage) {
	s.createTopic()
	s.send(s.message("early"), s.message("marker"))
	first := s.consume(consumer.WithConsumerOrder(true))
	first.await("marker")
	check(first.Shutdown())
	// One for each queue, so that one follows the early message.
	late := []string{"0", "1", "2", "3"}
	for _, body := range late {
		s.send(s.message(body))
	}
	second := s.consume()
	for _, body := range late {
		second.await(body)
	}
	equal(slices.Contains(second.bodies(), "early"), false)
}

func broadcast(s *stage) {
	s.createTopic()
	everything := consumer.WithConsumerModel(consumer.BroadCasting)
	first, second := s.consume(everything), s.consume(everything)
	bodies := []string{"0", "1", "2", "3"}
	for _, body := range bodies {
		s.send(s.message(body))
	}
	first.expect(bodies...)
	second.expect(bodies...)
}

func orderly(s *stage) {
	s.createTopic()
	s.producer = newProducer(producer.WithQueueSelector(producer.NewHashQueueSelector()))
	var bodies []string
	for i := range 10 {
		bodies = append(bodies, strconv.Itoa(i))
		s.send(s.message(bodies[i]).WithShardingKey("order-1"))
	}
	in := s.consume(consumer.WithConsumerOrder(true))
	in.await("9")
	equal(in.bodies(), bodies)
}

func filters(s *stage) {
	s.createTopic()
	for i := range 6 {
		message := s.message(fmt.Sprint("m", i)).WithTag("Tag" + "ABC"[i%3:i%3+1])
		message.WithProperty("a", strconv.Itoa(i))
		s.send(message)
	}
	s.subscribe(consumer.MessageSelector{Type: consumer.TAG, Expression: "TagA || TagC"}, accept).expect("m0", "m2", "m3", "m5")
	s.group = "sql-" + s.group
	s.subscribe(consumer.MessageSelector{Type: consumer.SQL92, Expression: "TAGS = 'TagB' OR a > 4"}, accept).expect("m1", "m4", "m5")
}

func retries(s *stage) {
	s.createTopic()
	sent := s.send(s.message("poison"))
	in := s.subscribe(consumer.MessageSelector{}, func(ctx context.Context, _ *primitive.MessageExt) consumer.ConsumeResult {
		attempt, _ := primitive.GetConcurrentlyCtx(ctx)
		attempt.DelayLevelWhenNextConsume = 1
		return consumer.ConsumeRetryLater
	}, consumer.WithMaxReconsumeTimes(2))
	letters := &stage{topic: "%DLQ%" + s.group, group: "reader-" + s.group}
	awaitRoute(letters.topic)
	equal(letters.consume().await("poison").MsgId, sent.MsgID)
	var attempts []int32
	for _, message := range in.all() {
		equal(message.Topic, s.topic)
		attempts = append(attempts, message.ReconsumeTimes)
	}
	equal(attempts, []int32{0, 1, 2})
}

func delays(s *stage) {
	s.createTopic()
	var early atomic.Bool
	due := time.Now().Truncate(time.Millisecond).Add(time.Second)
	s.send(s.message("in two hours").WithDelayTimeLevel(18))
	s.send(s.message("level").WithDelayTimeLevel(1))
	s.send(s.message("timer").WithDelayTimestamp(due))
	s.subscribe(consumer.MessageSelector{}, func(context.Context, *primitive.MessageExt) consumer.ConsumeResult {
		early.CompareAndSwap(false, time.Now().Before(due))
		return consumer.ConsumeSuccess
	}).expect("level", "timer")
	equal(early.Load(), false)
}

// decisions reads a body as the local transaction's outcome, and then the answer to a check.
type decisions struct{ checked sync.Map }

var states = map[string]primitive.LocalTransactionState{
	"commit": primitive.CommitMessageState, "rollback": primitive.RollbackMessageState, "unknown": primitive.UnkonwnState,
}

func (*decisions) ExecuteLocalTransaction(message *primitive.Message) primitive.LocalTransactionState {
	return states[strings.Fields(string(message.Body))[0]]
}

func (d *decisions) CheckLocalTransaction(message *primitive.MessageExt) primitive.LocalTransactionState {
	answer, isUnknown := strings.CutPrefix(string(message.Body), "unknown ")
	// RocketMQ delivers a message again for each commit.
	if _, wasChecked := d.checked.LoadOrStore(string(message.Body), true); wasChecked || !isUnknown {
		return states["unknown"]
	}
	return states[answer]
}

func transactions(s *stage) {
	s.createTopic()
	in, listener := s.consume(), &decisions{}
	client := must(rocketmq.NewTransactionProducer(listener, producerOptions()...))
	check(client.Start())
	for _, body := range []string{"rollback", "commit", "unknown rollback", "unknown commit"} {
		equal(must(client.SendMessageInTransaction(ctx, s.message(body))).Status, primitive.SendOK)
	}
	await("a check", func() bool {
		_, wasChecked := listener.checked.Load("unknown rollback")
		return wasChecked
	})
	in.expect("commit", "unknown commit")
}

// The user must be denied the topic "forbidden".
func refusals(s *stage) {
	_, err := s.producer.SendSync(ctx, primitive.NewMessage("forbidden", []byte("m")))
	equal(strings.Contains(fmt.Sprint(err), "needs the permission"), true)
	stranger := newProducer(producer.WithCredentials(primitive.Credentials{AccessKey: credentials.AccessKey, SecretKey: "wrong"}))
	_, err = stranger.SendSync(ctx, s.message("m"))
	equal(err != nil, true)
}
