// Runs scenarios with RocketMQ's Go client: NAMESRV [SCENARIO...], by default all. Prints "ok NAME"
// or "FAILED NAME: WHY" for each. With ACCESS_KEY and SECRET_KEY every client signs, and with TLS_CA
// it uses TLS, although this client checks no certificate.
package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
)

// The message whose sending creates a topic. Inboxes ignore it.
const seed = "seed"

var (
	ctx = context.Background()
	// Only ends a scenario that hangs.
	patience    = 40 * time.Second
	nameServers primitive.NsResolver
	routes      admin.Admin
	run         = strconv.FormatInt(time.Now().UnixMilli(), 36)
	clients     atomic.Int32
	credentials = primitive.Credentials{AccessKey: os.Getenv("ACCESS_KEY"), SecretKey: os.Getenv("SECRET_KEY"), SecurityToken: "unsigned"}
	usesTLS     = os.Getenv("TLS_CA") != ""
)

func main() {
	rlog.SetLogLevel("warn")
	if seconds, err := strconv.Atoi(os.Getenv("PATIENCE")); err == nil {
		patience = time.Duration(seconds) * time.Second
	}
	nameServers = primitive.NewPassthroughResolver(strings.Split(os.Args[1], ";"))
	routes = must(admin.NewAdmin(admin.WithResolver(nameServers), admin.WithCredentials(credentials), admin.WithTls(usesTLS)))
	if !credentials.IsEmpty() {
		scenarios["refusals"] = refusals
	}
	names := os.Args[2:]
	if len(names) == 0 {
		names = slices.Collect(maps.Keys(scenarios))
	}
	var all sync.WaitGroup
	var failed atomic.Bool
	for _, name := range names {
		all.Go(func() {
			defer func() {
				if failure := recover(); failure != nil {
					failed.Store(true)
					fmt.Printf("FAILED %s: %v\n", name, failure)
				}
			}()
			topic := "go-" + name + "-" + run
			scenarios[name](&stage{topic, "g-" + topic, newProducer()})
			fmt.Println("ok", name)
		})
	}
	all.Wait()
	if failed.Load() {
		os.Exit(1)
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func equal[T any](found, wanted T) {
	if !reflect.DeepEqual(found, wanted) {
		panic(fmt.Sprintf("found %.200v in place of %.200v", found, wanted))
	}
}

func await(what string, holds func() bool) {
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			panic(fmt.Sprintf("waited in vain for %.80s", what))
		}
	}
}

// instance gives a client its own connections and id.
func instance() string {
	return fmt.Sprint(run, "-", clients.Add(1))
}

func producerOptions() []producer.Option {
	name := instance()
	return []producer.Option{producer.WithNsResolver(nameServers), producer.WithInstanceName(name),
		producer.WithGroupName("p-" + name), producer.WithSendMsgTimeout(patience),
		producer.WithCredentials(credentials), producer.WithTls(usesTLS)}
}

func newProducer(options ...producer.Option) rocketmq.Producer {
	client := must(rocketmq.NewProducer(append(producerOptions(), options...)...))
	check(client.Start())
	return client
}

func consumerOptions(group string) []consumer.Option {
	return []consumer.Option{consumer.WithNsResolver(nameServers), consumer.WithInstance(instance()),
		consumer.WithGroupName(group), consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
		consumer.WithCredentials(credentials), consumer.WithTls(usesTLS)}
}

func awaitRoute(topic string) (queues []*primitive.MessageQueue) {
	await("the route of "+topic, func() bool {
		queues, _ = routes.FetchPublishMessageQueues(ctx, topic)
		return len(queues) > 0
	})
	return queues
}

// stage is one scenario's topic, group and producer.
type stage struct {
	topic, group string
	producer     rocketmq.Producer
}

func (s *stage) message(body string) *primitive.Message {
	return primitive.NewMessage(s.topic, []byte(body))
}

func (s *stage) send(messages ...*primitive.Message) *primitive.SendResult {
	result := must(s.producer.SendSync(ctx, messages...))
	equal(result.Status, primitive.SendOK)
	return result
}

func (s *stage) createTopic() []*primitive.MessageQueue {
	s.send(s.message(seed))
	return awaitRoute(s.topic)
}

// inbox is what a push consumer has been given.
type inbox struct {
	rocketmq.PushConsumer
	lock     sync.Mutex
	messages []*primitive.MessageExt
}

type handler func(context.Context, *primitive.MessageExt) consumer.ConsumeResult

func accept(context.Context, *primitive.MessageExt) consumer.ConsumeResult {
	return consumer.ConsumeSuccess
}

func (s *stage) consume(options ...consumer.Option) *inbox {
	return s.subscribe(consumer.MessageSelector{}, accept, options...)
}

func (s *stage) subscribe(selector consumer.MessageSelector, handle handler, options ...consumer.Option) *inbox {
	in := &inbox{PushConsumer: must(rocketmq.NewPushConsumer(append(consumerOptions(s.group), options...)...))}
	check(in.Subscribe(s.topic, selector, func(ctx context.Context, given ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		if string(given[0].Body) == seed {
			return consumer.ConsumeSuccess, nil
		}
		in.lock.Lock()
		in.messages = append(in.messages, given[0])
		in.lock.Unlock()
		return handle(ctx, given[0]), nil
	}))
	check(in.Start())
	return in
}

func (in *inbox) all() []*primitive.MessageExt {
	in.lock.Lock()
	defer in.lock.Unlock()
	return slices.Clone(in.messages)
}

func (in *inbox) bodies() (bodies []string) {
	for _, message := range in.all() {
		bodies = append(bodies, string(message.Body))
	}
	return bodies
}

func (in *inbox) await(body string) *primitive.MessageExt {
	await("the message "+body, func() bool { return slices.Contains(in.bodies(), body) })
	at := slices.Index(in.bodies(), body)
	return in.all()[at]
}

// expect waits for these, in any order, and checks that nothing else has come.
func (in *inbox) expect(bodies ...string) {
	for _, body := range bodies {
		in.await(body)
	}
	equal(slices.Sorted(slices.Values(in.bodies())), slices.Sorted(slices.Values(bodies)))
}
